package rsc.admin;

import java.time.Instant;
import org.jspecify.annotations.Nullable;

/**
 * A record that a group has given up.
 *
 * @param id the letter's id
 * @param recordId the id that the record had in its shard
 * @param key the start of its key, as text for people
 * @param cause who gave it up
 * @param error the last error, or the reason given
 * @param attempts how often it was tried
 * @param size the bytes in the record
 * @param storedAt when it was given up, by Redis's clock
 */
public record DeadLetter(
        String id,
        String recordId,
        @Nullable String key,
        Cause cause,
        String error,
        int attempts,
        long size,
        Instant storedAt) {
    /** Who gave a record up. */
    public enum Cause {
        /** Its handler. */
        HANDLER,
        /** The consumer, after the last attempt. */
        ATTEMPT_LIMIT,
        /** Somebody who skipped it. */
        OPERATOR
    }
}
