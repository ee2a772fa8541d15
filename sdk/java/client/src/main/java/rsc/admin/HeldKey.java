package rsc.admin;

import com.fasterxml.jackson.annotation.JsonAlias;
import java.time.Duration;
import org.jspecify.annotations.Nullable;

/**
 * A key that a group has set aside while its first record fails or waits.
 *
 * @param key the start of the key, as text for people; null for the records without a key
 * @param state why it is held
 * @param shard the shard that holds it
 * @param recordId the id of its first record
 * @param records how many of its records wait, with the first
 * @param attempts how often the first was delivered
 * @param error the last error
 * @param heldFor the time since it became held
 * @param retryIn the time until the next attempt
 */
public record HeldKey(
        @Nullable String key,
        State state,
        @JsonAlias("shardIndex") int shard,
        String recordId,
        long records,
        int attempts,
        @Nullable String error,
        @JsonAlias("forMs") Duration heldFor,
        @JsonAlias("retryInMs") Duration retryIn) {
    /** Why a key is held. */
    public enum State {
        /** Its first record failed. */
        FAILING,
        /** Its handler asked for a delay. */
        DELAYED,
        /** Its records wait for their turn. */
        PENDING
    }
}
