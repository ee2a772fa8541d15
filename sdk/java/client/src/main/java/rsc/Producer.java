package rsc;

import java.util.Objects;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutionException;
import org.jspecify.annotations.Nullable;

/**
 * Sends records to one stream. Any number of threads may share it.
 *
 * <p>Each record is stored once, however often it is retried, and records with equal keys are stored in the order of
 * the calls of {@code send}.
 */
public final class Producer implements AutoCloseable {
    private final Client client;
    private final String stream;
    private final long handle;
    private final Sends sends;

    private Producer(Client client, String stream, long handle, int bufferRecords) {
        this.client = client;
        this.stream = stream;
        this.handle = handle;
        sends = new Sends(handle, stream, (long) bufferRecords + Limits.UNCOMPLETED_FUTURES);
    }

    /**
     * Fixes the record's place in the order, and returns. It blocks while the buffer is full, or callbacks are far behind.
     *
     * <p>The future fails with {@link NotStoredException} or {@link OutcomeUnknownException}. If you neither wait for
     * it nor attach a stage to it, the next {@link #flush} or {@link #close} reports its failure. Futures complete on
     * one thread, each key's in order, so a slow callback delays the others. They cannot be cancelled.
     *
     * @throws ClosedException if the producer is closed
     * @throws InterruptException if it was interrupted while the buffer was full; the record is then not sent
     */
    public CompletableFuture<Receipt> send(ProducerRecord record) {
        Tracer.Send span = client.tracer == null ? null : client.tracer.send(stream, record);
        byte[] frame = (span == null ? record : record.tracedAs(span.record())).frame;
        SendFuture future = new SendFuture(sends.completer, span);
        int number = -1;
        try {
            number = sends.add(future);
            if (number < 0) {
                throw new ClosedException("the producer is closed");
            }
            long full = Native.send(handle, number, frame);
            if (full != 0) {
                Calls.await(full);
            }
            number = -1;
        } catch (SendException failure) {
            future.fail(failure, sends.unseen);
        } catch (RuntimeException failure) {
            future.endSpan(null, failure);
            throw failure;
        } finally {
            if (number >= 0) {
                Native.giveBack(handle, number);
            }
        }
        return future;
    }

    /** See {@link #send(ProducerRecord)}. */
    public CompletableFuture<Receipt> send(@Nullable String key, byte[] payload) {
        return send(ProducerRecord.of(key, payload));
    }

    /** See {@link #send(ProducerRecord)}. */
    public CompletableFuture<Receipt> send(@Nullable String key, String payload) {
        return send(ProducerRecord.of(key, payload));
    }

    /**
     * Waits until the future of every earlier send is complete.
     *
     * @throws FlushException if a send has failed since the last flush, and nobody has looked at its future
     */
    public void flush() {
        GuardedFuture.checkNot(sends.completer, "flush");
        try {
            startFlush(false).get();
        } catch (InterruptedException interrupt) {
            throw Failures.interrupted();
        } catch (ExecutionException stopped) {
            throw (RscException) Objects.requireNonNull(stopped.getCause());
        }
        sends.unseen.report();
    }

    private CompletableFuture<?> startFlush(boolean closes) {
        SendFuture flushed = new SendFuture(sends.completer, null);
        int number = sends.addAtOnce(flushed, closes);
        if (number >= 0) {
            Native.flush(handle, number, closes);
        }
        return number < 0 || closes ? sends.ended : flushed;
    }

    /**
     * Leaves the failures for the application's own hook. The first flush stores the records, and needs no thread that a
     * callback may be blocking. The second waits for the futures, unless one of their callbacks is what exits.
     */
    void flushAtExit() {
        try {
            Calls.finish(Native.flushCall(handle));
        } catch (ClosedException closed) {
            // Every record has its outcome.
        }
        if (!Threads.isExiting(sends.completer)) {
            startFlush(false).join();
        }
        sends.unseen.check();
    }

    void checkMayClose() {
        GuardedFuture.checkNot(sends.completer, "close its producer or its client");
    }

    /**
     * Refuses further records, and then does as {@link #flush}. It takes no notice of interrupts, and returns at most
     * 2 s after the last record's timeout.
     */
    @Override
    public void close() {
        checkMayClose();
        startFlush(true).join();
        client.producers.remove(this);
        sends.unseen.report();
    }

    /** The stream that it sends to. */
    public String stream() {
        return stream;
    }

    /** The stream's shard count, as the producer last heard it. */
    public int shardCount() {
        return Native.shardCount(handle);
    }

    private void reportLosses(java.util.function.Consumer<DataLossException> callback) {
        try {
            while (true) {
                byte[] loss = Calls.finish(Native.nextLoss(handle));
                if (loss.length == 0) {
                    return;
                }
                FrameReader reader = new FrameReader(loss, 0);
                int shard = reader.nextInt();
                Callbacks.run("onDataLoss", () -> callback.accept(new DataLossException(reader.nextText(), shard)));
            }
        } catch (ClosedException closed) {
            // Any further loss is still logged.
        }
    }

    /** The options of a producer. */
    public static final class Builder extends SendingBuilder<Builder> {
        private java.util.function.@Nullable Consumer<DataLossException> onDataLoss;

        Builder(Client client, String stream) {
            super(client, stream);
        }

        @Override
        Builder self() {
            return this;
        }

        /** Starts no record after one has failed, so that no key has a hole in its records. */
        public Builder stopOnFailure(boolean stops) {
            options.with("stop_on_failure", stops);
            return this;
        }

        /** Runs when a shard turns out to have lost writes, on a thread of its own. That is also logged. */
        public Builder onDataLoss(java.util.function.Consumer<DataLossException> callback) {
            onDataLoss = Objects.requireNonNull(callback);
            return this;
        }

        /**
         * Starts the producer.
         *
         * @throws NotFoundException if the stream does not exist
         */
        public Producer start() {
            return client.whileOpen(handle -> {
                long opened = Calls.open(Native.openProducer(handle, options.json()));
                int buffered = options.number("buffer_records", Limits.UNCOMPLETED_FUTURES);
                Producer producer = new Producer(client, stream, opened, buffered);
                client.producers.add(producer);
                producer.sends.completer.start();
                var callback = onDataLoss;
                if (callback != null) {
                    Threads.start("losses-" + stream, () -> producer.reportLosses(callback));
                }
                return producer;
            });
        }
    }
}
