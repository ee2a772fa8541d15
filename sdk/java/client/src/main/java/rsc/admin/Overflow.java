package rsc.admin;

import com.fasterxml.jackson.annotation.JsonAlias;

/** What happens when a shard holds as many unread records as it may. */
public enum Overflow {
    /** Producers wait for room. */
    @JsonAlias("push-back")
    PUSH_BACK,
    /** The oldest records are removed, though unread. */
    @JsonAlias("drop-oldest")
    DROP_OLDEST
}
