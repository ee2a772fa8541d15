package rsc;

import org.jspecify.annotations.Nullable;

/**
 * A producer that can start again, and then stores only what is missing.
 *
 * <p>Its records carry your own numbers, which start at 1 and rise. Sending other records than an earlier run stored
 * throws {@link ConflictException}. The first failure stops a run, and every later call throws it.
 */
public final class NamedProducer implements AutoCloseable {
    private final Client client;
    private final String stream;
    private final String name;
    private final long handle;
    private volatile boolean isClosed;
    private volatile boolean isAbandoned;

    private NamedProducer(Client client, String stream, String name, long handle) {
        this.client = client;
        this.stream = stream;
        this.name = name;
        this.handle = handle;
    }

    /** Takes the record with this number, and blocks only while the buffer is full. {@link #flush} waits for it. */
    public void send(long number, ProducerRecord record) {
        if (number < 1) {
            throw new ConfigException("a record's number is " + number + "; numbers start at 1");
        }
        checkNotAbandoned();
        if (isClosed) {
            throw new ClosedException("the producer is closed");
        }
        Tracer tracer = client.tracer;
        ProducerRecord traced = tracer == null ? record : record.tracedAs(tracer.create(stream, record, null));
        long full = Native.sendNumbered(handle, number, traced.frame);
        if (full != 0) {
            Calls.await(full);
        }
    }

    /** See {@link #send(long, ProducerRecord)}. */
    public void send(long number, @Nullable String key, byte[] payload) {
        send(number, ProducerRecord.of(key, payload));
    }

    /** See {@link #send(long, ProducerRecord)}. */
    public void send(long number, @Nullable String key, String payload) {
        send(number, ProducerRecord.of(key, payload));
    }

    /** Waits until every record before is stored. */
    public void flush() {
        checkNotAbandoned();
        Calls.await(Native.flushNamed(handle, false));
    }

    /**
     * Refuses further records, and waits until all are stored and Redis knows where the run has ended. It takes no
     * notice of interrupts.
     */
    @Override
    public void close() {
        if (client.namedProducers.contains(this)) {
            isClosed = true;
            try {
                Calls.finish(Native.flushNamed(handle, true));
            } finally {
                client.namedProducers.remove(this);
            }
        }
    }

    /** Ends a run whose input has broken off, without waiting. Another run stores what is missing. */
    public void abandon() {
        if (!isClosed && client.namedProducers.remove(this)) {
            isAbandoned = true;
            Native.abandonNamed(handle);
            Native.release(handle);
        }
    }

    private void checkNotAbandoned() {
        if (isAbandoned) {
            throw new ClosedException("this run was abandoned; start another");
        }
    }

    /** Every record through this number is stored, so a run can resume after it. It is 0 for a new name. */
    public long storedThrough() {
        checkNotAbandoned();
        return Native.storedThrough(handle);
    }

    /** How many of this run's records an earlier run had stored. */
    public long skipped() {
        checkNotAbandoned();
        return Native.skipped(handle);
    }

    /** The stream that it sends to. */
    public String stream() {
        return stream;
    }

    /** Its name. */
    public String name() {
        return name;
    }

    /** The options of a named producer. */
    public static final class Builder extends SendingBuilder<Builder> {
        private final String name;
        private final Options named = new Options();

        Builder(Client client, String stream, String name) {
            super(client, stream);
            this.name = name;
            named.with("name", name).with("producer", options.values);
        }

        @Override
        Builder self() {
            return this;
        }

        /** Says that every run sends its input from the start, so that one that begins later is an error. */
        public Builder wholeInput(boolean isWhole) {
            named.with("whole_input", isWhole);
            return this;
        }

        /** Compares only numbers and keys with earlier runs, for records whose fields differ each time. */
        public Builder compareKeysOnly(boolean keysOnly) {
            named.with("compare_keys_only", keysOnly);
            return this;
        }

        /** Starts the producer, which takes the name from any earlier one. */
        public NamedProducer start() {
            return client.whileOpen(handle -> {
                long opened = Calls.open(Native.openNamedProducer(handle, named.json()));
                NamedProducer producer = new NamedProducer(client, stream, name, opened);
                // Its counts can be read after it is closed.
                Threads.CLEANER.register(producer, () -> Native.release(opened));
                client.namedProducers.add(producer);
                return producer;
            });
        }
    }
}
