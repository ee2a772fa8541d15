package rsc.admin;

import java.time.Duration;
import java.util.Collections;
import java.util.LinkedHashMap;
import java.util.Locale;
import java.util.Map;

/** Settings to create or change a stream with. They are immutable: each method returns a copy with one more set. */
public final class StreamSettings {
    private final Map<String, Object> values;

    private StreamSettings(Map<String, Object> values) {
        this.values = Collections.unmodifiableMap(values);
    }

    /** Settings with nothing set. */
    public static StreamSettings of() {
        return new StreamSettings(Map.of());
    }

    /** How new records are stored. */
    public StreamSettings format(StreamFormat format) {
        return with("format", format.name().toLowerCase(Locale.ROOT));
    }

    /** How the shards are named. It can be set only at creation. */
    public StreamSettings keyLayout(KeyLayout layout) {
        return with("keyLayout", layout.name().toLowerCase(Locale.ROOT));
    }

    /** The read records that each shard keeps: 100,000 by default. */
    public StreamSettings keep(long records) {
        return with("keep", records);
    }

    /** How long read records are kept: 24 hours by default. */
    public StreamSettings retention(Duration retention) {
        return with("retentionMs", retention.toMillis());
    }

    /** The unread records that a shard may hold: 1,000,000 by default. */
    public StreamSettings maxLen(long records) {
        return with("maxLen", records);
    }

    /** What happens at {@link #maxLen}: by default, producers wait. */
    public StreamSettings overflow(Overflow overflow) {
        return with("overflow", overflow.name().toLowerCase(Locale.ROOT).replace('_', '-'));
    }

    /** The Redis replicas that must have a record before its send succeeds. */
    public StreamSettings minReplicas(int replicas) {
        return with("minReplicas", replicas);
    }

    /** Whether that number follows Redis, as it does unless {@link #minReplicas} is set. */
    public StreamSettings minReplicasAuto(boolean follows) {
        return with("minReplicasAuto", follows);
    }

    /** Lets the shard count follow the write rate, within a range. */
    public StreamSettings autoscale(int minShards, int maxShards) {
        return with("autoscale", minShards + ".." + maxShards);
    }

    /** Keeps the shard count as it is, which is the default. */
    public StreamSettings autoscaleOff() {
        return with("autoscale", "off");
    }

    /** The records a second that the autoscaler allows one shard: 10,000 by default. */
    public StreamSettings targetRate(long recordsPerSecond) {
        return with("targetRate", recordsPerSecond);
    }

    /** What is set, as the HTTP API names it. */
    public Map<String, Object> toMap() {
        return values;
    }

    @Override
    public String toString() {
        return "StreamSettings" + values;
    }

    private StreamSettings with(String name, Object value) {
        Map<String, Object> more = new LinkedHashMap<>(values);
        more.put(name, value);
        return new StreamSettings(more);
    }
}
