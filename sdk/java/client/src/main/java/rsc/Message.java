package rsc;

import static java.nio.charset.StandardCharsets.US_ASCII;
import static java.nio.charset.StandardCharsets.UTF_8;

import java.time.Duration;
import java.util.Arrays;
import org.jspecify.annotations.Nullable;

/**
 * A record, and where it came from. It can be read at any time, also after the handler has returned.
 * {@link TestMessage} builds one by hand.
 */
public sealed class Message extends RecordView permits Delivery {
    // Before the record, its frame has the shard, the id, the attempt and the parts of the sequence.
    private static final int SEQUENCE_BYTES = 6 * Long.BYTES;
    private static final int ATTEMPT_BEFORE = SEQUENCE_BYTES + Integer.BYTES;
    private static final int PLACE_BEFORE = ATTEMPT_BEFORE + Integer.BYTES + 2 * Long.BYTES;

    /** What consecutive messages have in common. The owner is a native worker or trial. */
    record Source(
            String stream,
            Lease lease,
            long owner,
            @Nullable Tracer tracer) {}

    final Source source;
    private final long call;
    private final int index;

    /** Reads the next message, which is at {@code index} in its owner's attempt number {@code call}. */
    Message(Source source, long call, int index, FrameReader reader) {
        super(reader.frame, reader.at += PLACE_BEFORE);
        reader.skipRecord();
        this.source = source;
        this.call = call;
        this.index = index;
    }

    /** The stream that holds it. */
    public final String stream() {
        return source.stream();
    }

    /** The shard that it was stored in. */
    public final int shard() {
        return new FrameReader(frame, start - PLACE_BEFORE).nextInt();
    }

    /** Its id within that shard. The two together identify a record. */
    public final String id() {
        return new FrameReader(frame, start - PLACE_BEFORE).nextPlace().id();
    }

    /**
     * Text that rises from each record of a key to the next, also through reshards, and is the same on every delivery.
     * Store it beside a key's result, and skip a record whose sequence is not above that.
     */
    public final String sequence() {
        return new String(Native.sequence(Arrays.copyOfRange(frame, start - SEQUENCE_BYTES, start)), US_ASCII);
    }

    /** How often it was delivered, from 1. */
    public final int attempt() {
        return new FrameReader(frame, start - ATTEMPT_BEFORE).nextInt();
    }

    /**
     * A number that rises whenever its key gets a new owner. A store that refuses a lower token than it has seen for a
     * key is safe from a deposed owner's late write.
     */
    public final long fencingToken() {
        return lease().fencingToken();
    }

    /** The grant that it was read under. */
    public final Lease lease() {
        return source.lease();
    }

    /**
     * Whether this member is giving up the record's shard, or has lost it. A long handler can then throw early: that
     * counts toward no attempt limit, and the next owner gets the record. It is also true once the attempt is over.
     */
    public final boolean isRevoked() {
        return Native.isRevoked(source.owner(), call, index);
    }

    /**
     * Emits a record to one of the consumer's {@linkplain Consumer.Builder#outputs outputs}. If the handler succeeds,
     * all that it emitted is committed together with its acknowledgement, and then stored exactly once. Otherwise all
     * of it is dropped.
     *
     * @throws ConfigException if the stream is no output, the record is not valid, or the attempt is over
     */
    public final void emit(String stream, ProducerRecord record) {
        Tracer tracer = source.tracer();
        ProducerRecord output = tracer == null ? record : record.tracedAs(tracer.create(stream, record, this));
        Native.emit(source.owner(), call, index, stream.getBytes(UTF_8), output.frame);
    }

    /** See {@link #emit(String, ProducerRecord)}. */
    public final void emit(String stream, @Nullable String key, byte[] payload) {
        emit(stream, ProducerRecord.of(key, payload));
    }

    /** See {@link #emit(String, ProducerRecord)}. */
    public final void emit(String stream, @Nullable String key, String payload) {
        emit(stream, ProducerRecord.of(key, payload));
    }

    /**
     * Gives the record up: once the handler returns, it becomes a dead letter with {@code reason} as its error. After
     * that, this does nothing.
     */
    public void deadLetter(String reason) {
        Native.deadLetter(source.owner(), call, index, reason.getBytes(UTF_8));
    }

    /**
     * Once the handler returns, the record comes again after {@code delay}, of at most 30 days, and no later record of
     * its key comes before. After that, this does nothing.
     */
    public void retryAfter(Duration delay) {
        Native.retryAfter(source.owner(), call, index, Options.millis("the delay", delay));
    }

    /** It shows neither the key nor the payload, which may be secret. */
    @Override
    public final String toString() {
        return "Message[stream=" + stream() + ", shard=" + shard() + ", id=" + id() + ", attempt=" + attempt() + "]";
    }
}
