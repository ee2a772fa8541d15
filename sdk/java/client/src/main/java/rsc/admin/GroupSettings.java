package rsc.admin;

import java.time.Duration;
import java.util.Collections;
import java.util.LinkedHashMap;
import java.util.Locale;
import java.util.Map;

/** Settings to create or change a group with. They are immutable: each method returns a copy with one more set. */
public final class GroupSettings {
    private final Map<String, Object> values;

    private GroupSettings(Map<String, Object> values) {
        this.values = Collections.unmodifiableMap(values);
    }

    /** Settings with nothing set. */
    public static GroupSettings of() {
        return new GroupSettings(Map.of());
    }

    /** Where a new group starts: at the earliest record by default. It can be set only at creation. */
    public GroupSettings startFrom(Position position) {
        return with("startFrom", position.name().toLowerCase(Locale.ROOT));
    }

    /** Which records are handled in order: by default, those of a shard. */
    public GroupSettings order(GroupOrder order) {
        return with("order", order.name().toLowerCase(Locale.ROOT));
    }

    /** How long a silent member keeps its shards: at least 2 seconds, and 15 by default. */
    public GroupSettings memberLease(Duration lease) {
        return with("memberLeaseMs", lease.toMillis());
    }

    /** How long a member may take to give a shard up: 60 seconds by default. */
    public GroupSettings rebalanceTimeout(Duration timeout) {
        return with("rebalanceTimeoutMs", timeout.toMillis());
    }

    /** What is set, as the HTTP API names it. */
    public Map<String, Object> toMap() {
        return values;
    }

    @Override
    public String toString() {
        return "GroupSettings" + values;
    }

    private GroupSettings with(String name, Object value) {
        Map<String, Object> more = new LinkedHashMap<>(values);
        more.put(name, value);
        return new GroupSettings(more);
    }
}
