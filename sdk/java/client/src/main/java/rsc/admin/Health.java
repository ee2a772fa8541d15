package rsc.admin;

import com.fasterxml.jackson.annotation.JsonAlias;
import java.util.List;

/**
 * The health of the coordinators and of Redis.
 *
 * @param status {@code UP} if both are, {@code DOWN} without a leader, and otherwise {@code DEGRADED}
 * @param coordinator the health of the leader's work
 * @param redis the health of Redis's primaries
 * @param coordinatorId the node that answered
 * @param lossCount how often Redis was found to have lost data
 * @param problems what is wrong or unsafe, in words
 */
public record Health(
        Status status,
        @JsonAlias("loop") Status coordinator,
        Status redis,
        String coordinatorId,
        long lossCount,
        List<String> problems) {
    /** The health of one part. */
    public enum Status {
        /** It works. */
        UP,
        /** Some of it does not work. */
        DEGRADED,
        /** It does not work. */
        DOWN
    }
}
