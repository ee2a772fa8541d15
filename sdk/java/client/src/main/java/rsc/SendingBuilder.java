package rsc;

import java.time.Duration;

/**
 * The options that both kinds of producer have.
 *
 * @param <B> the builder's own class
 */
public abstract class SendingBuilder<B> {
    final Client client;
    final String stream;
    final Options options = new Options();

    SendingBuilder(Client client, String stream) {
        this.client = client;
        this.stream = stream;
        options.with("stream", stream);
    }

    abstract B self();

    private B with(String name, Object value) {
        options.with(name, value);
        return self();
    }

    /** How long one record may take, with all retries: 2 minutes. */
    public final B timeout(Duration timeout) {
        return with("timeout_ms", Options.millis("timeout", timeout));
    }

    /** The most records in one batch: 500. A batch never waits to fill. */
    public final B batchRecords(int records) {
        return with("batch_records", records);
    }

    /** The most bytes in one batch: 512 KiB. */
    public final B batchBytes(long bytes) {
        return with("batch_bytes", bytes);
    }

    /** The most records without an outcome: 32,768. Beyond that, sending waits. */
    public final B bufferRecords(int records) {
        return with("buffer_records", records);
    }

    /** The most bytes in those: 32 MiB. */
    public final B bufferBytes(long bytes) {
        return with("buffer_bytes", bytes);
    }
}
