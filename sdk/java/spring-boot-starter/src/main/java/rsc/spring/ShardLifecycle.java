package rsc.spring;

import rsc.DataLossException;
import rsc.Lease;

/**
 * A bean that hears when listeners gain and lose shards, for instance to load and save state.
 *
 * <p>A bean with {@link StreamListener} methods hears only of those. Any other hears of every listener. Each grant of a
 * shard begins with {@link #onAssigned}, and ends with exactly one of {@link #onRevoked} and {@link #onLost}. Calls for
 * different shards may run at once.
 */
public interface ShardLifecycle {
    /** Runs before the shard's first record. If it throws, the shard is handed back and granted again. */
    default void onAssigned(ListenerInfo listener, Lease lease) throws Exception {}

    /** Runs after the shard's last commit, and before another member gets it. */
    default void onRevoked(ListenerInfo listener, Lease lease) throws Exception {}

    /** Runs when a grant has ended without a handover. Another member may already own the shard. */
    default void onLost(ListenerInfo listener, Lease lease) throws Exception {}

    /** Runs when Redis turns out to have lost records, which is also logged. It must not block. */
    default void onDataLoss(ListenerInfo listener, DataLossException loss) {}
}
