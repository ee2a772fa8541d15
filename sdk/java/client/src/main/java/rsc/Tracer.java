package rsc;

import java.util.List;
import org.jspecify.annotations.Nullable;

/**
 * Connects a client to a library for traces. The Spring Boot starter has one for Micrometer.
 *
 * <p>The W3C trace context travels in the fields {@code traceparent} and {@code tracestate}, as it does from the other
 * languages. A record that they would take past a size limit is sent as it was.
 */
public interface Tracer {
    /** Runs on the sender's thread, before the record is enqueued. */
    Send send(String stream, ProducerRecord record);

    /** Returns what to store for a named producer's record, or for a stage's output of {@code input}. */
    ProducerRecord create(String stream, ProducerRecord record, @Nullable Message input);

    /** Must run {@code handler} once, on this thread, and throw what that throws. */
    void process(String group, List<? extends Message> messages, boolean isBatch, Invocation handler) throws Exception;

    /** A send that has no outcome yet. */
    interface Send {
        /** What to store, with the fields of the trace context. */
        ProducerRecord record();

        /** Gets one of the two, on any thread. */
        void end(@Nullable Receipt receipt, @Nullable Throwable failure);
    }

    /** A call of the application's handler. */
    @FunctionalInterface
    interface Invocation {
        /** Makes the call. */
        void run() throws Exception;
    }
}
