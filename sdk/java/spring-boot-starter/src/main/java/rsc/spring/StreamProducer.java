package rsc.spring;

import java.util.Objects;
import java.util.concurrent.CompletableFuture;
import org.jspecify.annotations.Nullable;
import rsc.Producer;
import rsc.ProducerRecord;
import rsc.Receipt;

/**
 * Sends values to one stream: bytes and text as they are, and anything else as JSON, with the application's mapper.
 * Threads may share it. Declare one as a bean with {@link StreamProducerFactory}, and Spring closes it.
 *
 * @param <T> the type of the values
 */
public final class StreamProducer<T> implements AutoCloseable {
    private final Producer producer;
    private final Payloads payloads;

    StreamProducer(Producer producer, Payloads payloads) {
        this.producer = producer;
        this.payloads = payloads;
    }

    /**
     * Fixes the value's place in its key's order, and returns without waiting, unless the buffer is full. The future
     * completes once Redis has stored it, or fails with an {@link rsc.SendException}.
     */
    public CompletableFuture<Receipt> send(@Nullable String key, T value) {
        return send(record(key, value));
    }

    /** Sends a record as it is. */
    public CompletableFuture<Receipt> send(ProducerRecord record) {
        return producer.send(record);
    }

    /** The record that a value would be sent as, to which you can add fields. */
    public ProducerRecord record(@Nullable String key, T value) {
        return ProducerRecord.of(key, payloads.write(Objects.requireNonNull(value, "the value is null")));
    }

    /**
     * Waits for every earlier send.
     *
     * @throws rsc.FlushException for failed sends whose futures nobody looked at
     */
    public void flush() {
        producer.flush();
    }

    /** The stream's name. */
    public String stream() {
        return producer.stream();
    }

    /** Refuses new sends, and then does as {@link #flush}. */
    @Override
    public void close() {
        producer.close();
    }
}
