package rsc.admin;

import com.fasterxml.jackson.annotation.JsonAlias;
import java.time.Duration;
import org.jspecify.annotations.Nullable;

/**
 * A consumer group.
 *
 * @param stream its stream
 * @param name its name
 * @param state whether its members hold the shards that they should
 * @param paused whether it is paused
 * @param order which of its records are in order
 * @param memberLease how long a silent member keeps its shards
 * @param rebalanceTimeout how long a member may take to give a shard up; null in the reply to a creation
 */
public record GroupDescription(
        @JsonAlias("streamPrefix") String stream,
        @JsonAlias("consumerGroup") String name,
        State state,
        boolean paused,
        GroupOrder order,
        @JsonAlias("memberLeaseMs") Duration memberLease,
        @JsonAlias("rebalanceTimeoutMs") @Nullable Duration rebalanceTimeout) {
    /** How far a group's assignment has got. */
    public enum State {
        /** It has no members. */
        EMPTY,
        /** A new assignment is being computed. */
        ASSIGNING,
        /** Shards are moving between members. */
        RECONCILING,
        /** Every member holds what it should. */
        STABLE
    }
}
