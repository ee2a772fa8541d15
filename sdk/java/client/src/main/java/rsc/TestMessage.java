package rsc;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.lang.ref.Reference;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;

/**
 * Tests a handler with no server: build a {@link Message}, run the handler on it, and look at the {@link Outcome}.
 *
 * <pre>{@code
 * Message order = TestMessage.of("five").key("customer-42").build();
 * assertEquals(Outcome.Kind.DEAD_LETTER, TestMessage.run(billing::charge, order).kind());
 * }</pre>
 */
public final class TestMessage {
    private final Options options = new Options()
            .with("stream", "test")
            .with("shard", 0)
            .with("attempt", 1)
            .with("fencing_token", 1)
            .with("revoked", false)
            .with("outputs", List.of());
    private ProducerRecord record;

    private TestMessage(ProducerRecord record) {
        this.record = record;
    }

    /** Starts a message from a record, such as one that the code under test would send. */
    public static TestMessage of(ProducerRecord record) {
        return new TestMessage(record);
    }

    /** Starts a message with this payload and no key. */
    public static TestMessage of(byte[] payload) {
        return of(ProducerRecord.of(null, payload));
    }

    /** The same, with the payload as UTF-8. */
    public static TestMessage of(String payload) {
        return of(ProducerRecord.of(null, payload));
    }

    /** Sets the key. */
    public TestMessage key(byte[] key) {
        record = record.withKey(key);
        return this;
    }

    /** The same, as UTF-8. */
    public TestMessage key(String key) {
        return key(key.getBytes(UTF_8));
    }

    /** Adds a field. */
    public TestMessage field(String name, byte[] value) {
        record = record.withField(name, value);
        return this;
    }

    /** The same, as UTF-8. */
    public TestMessage field(String name, String value) {
        return field(name, value.getBytes(UTF_8));
    }

    private TestMessage with(String name, Object value) {
        options.with(name, value);
        return this;
    }

    /** The stream: {@code test} unless set. */
    public TestMessage stream(String stream) {
        return with("stream", stream);
    }

    /** The shard: 0 unless set. */
    public TestMessage shard(int shard) {
        return with("shard", shard);
    }

    /** The id, like {@code 1700000000000-0}. Unless set, it and the sequence are above those of every earlier one. */
    public TestMessage id(String id) {
        return with("id", id);
    }

    /** The attempt: 1 unless set. */
    public TestMessage attempt(int attempt) {
        return with("attempt", attempt);
    }

    /** The fencing token: 1 unless set. */
    public TestMessage fencingToken(long token) {
        return with("fencing_token", token);
    }

    /** What {@link Message#isRevoked} says. */
    public TestMessage revoked(boolean isRevoked) {
        return with("revoked", isRevoked);
    }

    /** The streams that the handler may emit to. */
    public TestMessage outputs(String... streams) {
        return with("outputs", List.of(streams));
    }

    /** The message. */
    public Message build() {
        NativeLibrary.load();
        return read(Native.openTrial(options.json(), record.frame), (String) options.values.getOrDefault("stream", ""));
    }

    private static Message read(long trial, String stream) {
        FrameReader reader = new FrameReader(Native.trialMessage(trial), 0);
        Message.Source source = new Message.Source(stream, reader.nextLease(), trial, null);
        Threads.CLEANER.register(source, () -> Native.release(trial));
        reader.nextInt();
        return new Message(source, 0, 0, reader);
    }

    /** Calls a handler once, as a consumer would. An {@link Error}, such as a failed assertion, is thrown. */
    public static Outcome run(Handler handler, Message message) {
        return runBatch(batch -> handler.handle(batch.get(0)), List.of(message)).get(0);
    }

    /** The same for a batch. It returns each message's outcome. */
    public static List<Outcome> runBatch(BatchHandler handler, List<Message> messages) {
        List<Message> batch = messages.stream().map(TestMessage::copy).toList();
        byte[] error = null;
        try {
            handler.handle(batch);
        } catch (Exception failure) {
            error = Failures.describe(failure).getBytes(UTF_8);
        }
        List<Outcome> outcomes = new ArrayList<>();
        try {
            for (Message message : batch) {
                outcomes.add(outcome(new FrameReader(Native.finishTrial(message.source.owner(), error), 0)));
            }
        } finally {
            Reference.reachabilityFence(batch);
        }
        return outcomes;
    }

    private static Message copy(Message message) {
        try {
            return read(Native.copyTrial(message.source.owner()), message.stream());
        } finally {
            Reference.reachabilityFence(message);
        }
    }

    @SuppressWarnings("EnumOrdinal") // The native library numbers the kinds in the order of their declaration.
    private static Outcome outcome(FrameReader reader) {
        Outcome.Kind kind = Outcome.Kind.values()[reader.nextInt()];
        String error = reader.optionalText();
        Duration delay = Duration.ofMillis(reader.nextLong());
        List<Outcome.Output> outputs = new ArrayList<>();
        while (reader.hasMore()) {
            String stream = reader.nextText();
            int start = reader.at;
            reader.skipRecord();
            outputs.add(
                    new Outcome.Output(stream, new ProducerRecord(Arrays.copyOfRange(reader.frame, start, reader.at))));
        }
        return new Outcome(kind, error, kind == Outcome.Kind.RETRY_AFTER ? delay : null, List.copyOf(outputs));
    }
}
