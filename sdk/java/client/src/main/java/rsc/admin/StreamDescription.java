package rsc.admin;

import com.fasterxml.jackson.annotation.JsonAlias;
import java.time.Duration;
import java.util.List;

/**
 * A stream.
 *
 * @param name its name
 * @param shardCount the shards that producers write to
 * @param generation the number of its shard layout, which rises with each reshard
 * @param keyLayout how its shards are named
 * @param groups the names of its groups
 * @param settings its settings
 */
public record StreamDescription(
        @JsonAlias("streamPrefix") String name,
        int shardCount,
        long generation,
        KeyLayout keyLayout,
        @JsonAlias("consumerGroups") List<String> groups,
        Settings settings) {
    /**
     * The settings in force. {@link StreamSettings} explains each.
     *
     * @param format how new records are stored
     * @param keep the read records that a shard keeps
     * @param maxLen the unread records that a shard may hold
     * @param retention how long read records are kept
     * @param overflow what happens at {@code maxLen}
     * @param minReplicas the Redis replicas that must have a record before its send succeeds
     * @param minReplicasAuto whether that number follows Redis
     * @param autoscale {@code off}, or the range of shard counts, such as {@code 4..32}
     * @param targetRate the records a second that the autoscaler allows one shard
     */
    public record Settings(
            StreamFormat format,
            long keep,
            long maxLen,
            @JsonAlias("retentionMs") Duration retention,
            Overflow overflow,
            int minReplicas,
            boolean minReplicasAuto,
            String autoscale,
            long targetRate) {}
}
