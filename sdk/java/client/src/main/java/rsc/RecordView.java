package rsc;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.util.Arrays;
import java.util.LinkedHashMap;
import java.util.Map;
import java.util.stream.Collectors;
import org.jspecify.annotations.Nullable;
import tools.jackson.core.JacksonException;

/** A record: an optional key, and fields, of which one is the payload. Each method returns a copy. */
public abstract class RecordView {
    static final byte[] PAYLOAD = "payload".getBytes(UTF_8);

    final byte[] frame;
    final int start;

    RecordView(byte[] frame, int start) {
        this.frame = frame;
        this.start = start;
    }

    /** The key, as UTF-8 text, or null if it has none. */
    public final @Nullable String key() {
        return new FrameReader(frame, start).optionalText();
    }

    /** The key, or null if it has none. */
    public final byte @Nullable [] keyBytes() {
        return new FrameReader(frame, start).optionalBytes();
    }

    /** The field {@code payload}, or no bytes if it has none. */
    public final byte[] payload() {
        byte[] payload = field(PAYLOAD);
        return payload == null ? new byte[0] : payload;
    }

    /** The payload, as UTF-8 text. */
    public final String text() {
        return new String(payload(), UTF_8);
    }

    /**
     * The payload, parsed as JSON by Jackson.
     *
     * @throws PayloadException if it is not JSON, does not fit the type, or is {@code null}
     */
    public final <T> T json(Class<T> type) {
        String problem = "the payload is no JSON for " + type.getSimpleName();
        try {
            T value = Json.MAPPER.readValue(payload(), type);
            if (value == null) {
                throw new PayloadException(problem + ": it is null");
            }
            return value;
        } catch (JacksonException cause) {
            // Jackson's own message quotes the payload, which may be secret. So may the keys of a map.
            String path = cause.getPath().stream()
                    .map(it -> it.from() instanceof Map || it.getPropertyName() == null ? "*" : it.getPropertyName())
                    .collect(Collectors.joining("/", cause.getPath().isEmpty() ? "" : " at /", ""));
            throw new PayloadException(problem + ": " + cause.getClass().getSimpleName() + path);
        }
    }

    /** The first field of this name, or null. */
    public final byte @Nullable [] field(String name) {
        return field(name.getBytes(UTF_8));
    }

    private byte @Nullable [] field(byte[] name) {
        FrameReader reader = new FrameReader(frame, start);
        reader.skipBytes();
        for (int left = reader.nextInt(); left > 0; left--) {
            int length = reader.skipBytes();
            if (Arrays.equals(frame, reader.at - length, reader.at, name, 0, name.length)) {
                return reader.nextBytes();
            }
            reader.skipBytes();
        }
        return null;
    }

    /** Every field in the order sent, {@code payload} too. Of two with one name, it has the first. */
    public final Map<String, byte[]> fields() {
        Map<String, byte[]> fields = new LinkedHashMap<>();
        FrameReader reader = new FrameReader(frame, start);
        reader.skipBytes();
        for (int left = reader.nextInt(); left > 0; left--) {
            fields.putIfAbsent(reader.nextText(), reader.nextBytes());
        }
        return fields;
    }
}
