package rsc;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.lang.ref.Cleaner;
import java.time.Instant;
import java.util.Base64;
import java.util.Iterator;
import java.util.NoSuchElementException;
import java.util.Spliterator;
import java.util.Spliterators;
import java.util.stream.Stream;
import java.util.stream.StreamSupport;

/**
 * Reads a stream without a group, once, on one thread. Another thread may close it, which ends the iteration.
 *
 * <p>If records were trimmed before it could read them, {@code hasNext} throws {@link DataLossException}, and can then
 * go on.
 */
public final class Peek implements Iterable<PeekedRecord>, AutoCloseable {
    private final Client client;
    private final long handle;
    private final Cleaner.Cleanable release;
    private FrameReader reader = new FrameReader(new byte[0], 0);
    private volatile boolean isClosed;

    private Peek(Client client, long handle) {
        this.client = client;
        this.handle = handle;
        release = Threads.CLEANER.register(this, () -> Native.release(handle));
    }

    @Override
    public Iterator<PeekedRecord> iterator() {
        return new Iterator<>() {
            @Override
            public boolean hasNext() {
                return reader.hasMore() || fetch();
            }

            @Override
            public PeekedRecord next() {
                if (!hasNext()) {
                    throw new NoSuchElementException();
                }
                PeekedRecord record = new PeekedRecord(reader.nextPlace(), reader.frame, reader.at);
                reader.skipRecord();
                return record;
            }
        };
    }

    private boolean fetch() {
        try {
            reader = new FrameReader(Calls.await(Native.peekNext(handle), () -> isClosed || client.isClosed()), 0);
        } catch (ClosedException closed) {
            if (!isClosed) {
                throw closed;
            }
        }
        if (!reader.hasMore()) {
            close();
        }
        return reader.hasMore();
    }

    /** The records that are left. Closing the stream closes this. */
    public Stream<PeekedRecord> stream() {
        return StreamSupport.stream(Spliterators.spliteratorUnknownSize(iterator(), Spliterator.ORDERED), false)
                .onClose(this::close);
    }

    @Override
    public void close() {
        isClosed = true;
        release.clean();
    }

    /** The options of a peek. */
    public static final class Builder {
        private final Client client;
        private final Options options = new Options();

        Builder(Client client, String stream) {
            this.client = client;
            options.with("stream", stream);
        }

        /** Reads only this key's records, in their order. */
        public Builder key(byte[] key) {
            options.with("key", Base64.getEncoder().encodeToString(key));
            return this;
        }

        /** The same for a key that is UTF-8 text. */
        public Builder key(String key) {
            return key(key.getBytes(UTF_8));
        }

        /** Begins with the records stored at this time. */
        public Builder since(Instant time) {
            options.with("since_ms", millis(time));
            return this;
        }

        /** Ends at this time. */
        public Builder until(Instant time) {
            options.with("until_ms", millis(time));
            return this;
        }

        private static long millis(Instant time) {
            return Math.max(0, Math.min(time.getEpochSecond(), 1L << 40) * 1000 + time.getNano() / 1_000_000);
        }

        /** Waits for new records in place of ending. */
        public Builder follow(boolean follows) {
            options.with("follow", follows);
            return this;
        }

        /** Starts to read. */
        public Peek start() {
            return client.whileOpen(handle -> new Peek(client, Calls.open(Native.openPeek(handle, options.json()))));
        }
    }
}
