package rsc;

import java.time.Duration;
import java.util.List;
import org.jspecify.annotations.Nullable;

/**
 * What a consumer would do with a {@link TestMessage}.
 *
 * @param kind what becomes of it
 * @param error the exception of a retry, or the reason for a dead letter
 * @param delay the delay that the handler asked for
 * @param outputs what a stage would store, which is nothing unless the message is acknowledged
 */
public record Outcome(
        Kind kind, @Nullable String error, @Nullable Duration delay, List<Output> outputs) {

    /** The ways in which an attempt ends. */
    public enum Kind {
        /** It is done with. */
        ACKNOWLEDGED,
        /** It failed, and comes again. */
        RETRY,
        /** It comes again after a delay. */
        RETRY_AFTER,
        /** It becomes a dead letter. */
        DEAD_LETTER
    }

    /**
     * A record that a stage would store.
     *
     * @param stream where
     * @param record what
     */
    public record Output(String stream, ProducerRecord record) {}
}
