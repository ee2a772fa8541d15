package rsc;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.util.Arrays;
import org.jspecify.annotations.Nullable;

/** A record to send. It is immutable, and copies what it is given. */
public final class ProducerRecord extends RecordView {
    ProducerRecord(byte[] frame) {
        super(frame, 0);
    }

    /** Records with equal keys are handled in the order sent. Those with none are spread evenly. */
    public static ProducerRecord of(@Nullable String key, byte[] payload) {
        byte[] keyBytes = key == null ? null : key.getBytes(UTF_8);
        byte[] frame = new byte[size(keyBytes) + Integer.BYTES + size(PAYLOAD) + Integer.BYTES + payload.length];
        int at = put(frame, 0, keyBytes);
        FrameReader.INT.set(frame, at, 1);
        put(frame, put(frame, at + Integer.BYTES, PAYLOAD), payload);
        return new ProducerRecord(frame);
    }

    /** The same, with the payload as UTF-8. */
    public static ProducerRecord of(@Nullable String key, String payload) {
        return of(key, payload.getBytes(UTF_8));
    }

    /** A copy with this key, or with none. */
    public ProducerRecord withKey(byte @Nullable [] key) {
        int fields = fieldsAt();
        byte[] copy = new byte[size(key) + frame.length - fields];
        System.arraycopy(frame, fields, copy, put(copy, 0, key), frame.length - fields);
        return new ProducerRecord(copy);
    }

    /** A copy with one more field. */
    public ProducerRecord withField(String name, byte[] value) {
        byte[] nameBytes = name.getBytes(UTF_8);
        if (Arrays.equals(nameBytes, PAYLOAD)) {
            throw new ConfigException("`payload` is the payload's own field; give the field another name");
        }
        byte[] copy = Arrays.copyOf(frame, frame.length + size(nameBytes) + Integer.BYTES + value.length);
        put(copy, put(copy, frame.length, nameBytes), value);
        int count = fieldsAt();
        FrameReader.INT.set(copy, count, new FrameReader(frame, count).nextInt() + 1);
        return new ProducerRecord(copy);
    }

    /** The same, with the value as UTF-8. */
    public ProducerRecord withField(String name, String value) {
        return withField(name, value.getBytes(UTF_8));
    }

    /** A tracer's copy of this record, unless that is past a limit, since traces must never make a send fail. */
    ProducerRecord tracedAs(ProducerRecord traced) {
        return Native.isValid(traced.frame) ? traced : this;
    }

    private int fieldsAt() {
        FrameReader reader = new FrameReader(frame, 0);
        reader.skipBytes();
        return reader.at;
    }

    private static int size(byte @Nullable [] bytes) {
        return Integer.BYTES + (bytes == null ? 0 : bytes.length);
    }

    private static int put(byte[] frame, int at, byte @Nullable [] bytes) {
        FrameReader.INT.set(frame, at, bytes == null ? -1 : bytes.length);
        if (bytes != null) {
            System.arraycopy(bytes, 0, frame, at + Integer.BYTES, bytes.length);
        }
        return at + size(bytes);
    }

    @Override
    public boolean equals(@Nullable Object other) {
        return other instanceof ProducerRecord record && Arrays.equals(frame, record.frame);
    }

    @Override
    public int hashCode() {
        return Arrays.hashCode(frame);
    }

    /** It shows neither the key nor a value, which may be secret. */
    @Override
    public String toString() {
        return "ProducerRecord[fields=" + fields().keySet() + ", payload=" + payload().length + " bytes]";
    }
}
