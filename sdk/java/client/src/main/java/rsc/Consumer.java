package rsc;

import java.time.Duration;
import java.util.EnumMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Objects;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Executor;
import java.util.concurrent.atomic.AtomicReference;
import org.jspecify.annotations.Nullable;

/**
 * A running member of a group. Its threads do not keep the JVM from exiting, so a program that only consumes calls
 * {@link #await}.
 *
 * <p>If a shard is lost while a handler has one of its records, that handler's thread is interrupted, and its outcome
 * no longer counts.
 */
public final class Consumer implements AutoCloseable {
    private final String stream;
    private final String group;
    private final long handle;
    private final Workers workers;
    private final Events events;
    private final CompletableFuture<@Nullable Void> ended = new CompletableFuture<>();
    /** What ended it, until it has been thrown. */
    private final AtomicReference<@Nullable RscException> failure = new AtomicReference<>();

    private Consumer(String stream, String group, long handle, Workers workers, Events events) {
        this.stream = stream;
        this.group = group;
        this.handle = handle;
        this.workers = workers;
        this.events = events;
    }

    private void run(Client client) {
        try {
            events.serve();
            Calls.finish(Native.ended(handle));
            workers.checkExecutor();
        } catch (RscException error) {
            Logs.CONSUMER.error("group `{}` of stream `{}` has stopped: {}", group, stream, error.getMessage());
            failure.set(error);
        } finally {
            workers.end();
            Native.release(handle);
            client.consumers.remove(this);
            RscException error = failure.get();
            if (error == null) {
                ended.complete(null);
            } else {
                ended.completeExceptionally(error);
            }
        }
    }

    /**
     * Begins to finish the records in progress, commit them and leave the group. It does not wait. Any thread may call
     * it, also a handler.
     */
    public void stop() {
        Native.stop(handle, false);
    }

    /**
     * Blocks until it has ended, by {@link #stop}, {@link #close} or the JVM's exit.
     *
     * @throws RscException if an error ended it, such as {@link SupersededException}
     */
    public void await() throws InterruptedException {
        if (isCalling()) {
            throw new IllegalStateException("a handler or a callback must not wait for the end of its consumer");
        }
        try {
            ended.get();
        } catch (ExecutionException error) {
            failure.set(null);
            throw (RscException) Objects.requireNonNull(error.getCause());
        }
    }

    /** Completes once it has ended, with the error that ended it if there is one. */
    public CompletableFuture<@Nullable Void> ended() {
        return ended.copy();
    }

    /** Whether it has not ended yet. */
    public boolean isRunning() {
        return !ended.isDone();
    }

    /**
     * Whether it has left its group because a handler took longer than the {@linkplain Builder#processingTimeout
     * processing timeout}. It joins again once a thread is free.
     */
    public boolean isOverdue() {
        return Native.isOverdue(handle);
    }

    /**
     * Stops, and waits until it has left the group, which takes no longer than its shutdown timeout. It takes no notice
     * of interrupts. In its own handler or callback, it only stops.
     *
     * @throws RscException if an error ended it, and that has not been thrown yet
     */
    @Override
    public void close() {
        stop();
        if (!isCalling()) {
            ended.exceptionally(thrown -> null).join();
            RscException error = failure.getAndSet(null);
            if (error != null) {
                throw error;
            }
        }
    }

    /** The stream that it reads. */
    public String stream() {
        return stream;
    }

    /** Its group. */
    public String group() {
        return group;
    }

    boolean isCalling() {
        return workers.threads().contains(Thread.currentThread()) || events.callbackThread() == Thread.currentThread();
    }

    /** A handler that has called {@code System.exit} never returns, so the exit must not wait for it. */
    void awaitAtExit() {
        Thread callbacks = events.callbackThread();
        if (workers.threads().stream().anyMatch(Threads::isExiting)
                || (callbacks != null && Threads.isExiting(callbacks))) {
            Native.stop(handle, true);
        }
        ended.exceptionally(logged -> null).join();
    }

    /** The options of a consumer. It can start any number of them. */
    public static final class Builder {
        private final Client client;
        private final String stream;
        private final String group;
        private final Options options = new Options();
        private final Map<Events.Change, LeaseCallback> callbacks = new EnumMap<>(Events.Change.class);
        private java.util.function.Consumer<DataLossException> onDataLoss = logged -> {};
        private @Nullable Executor executor;
        private int threads;

        Builder(Client client, String stream, String group) {
            this.client = client;
            this.stream = stream;
            this.group = group;
            options.with("stream", stream).with("group", group);
        }

        private Builder with(String name, Object value) {
            options.with(name, value);
            return this;
        }

        /** Unless set, it is {@code POD_IP} or the host name, the process id and a random part. */
        public Builder memberId(String id) {
            return with("member_id", id);
        }

        /** Keeps the member's shards for it while it restarts, until its lease ends. Needs {@link #memberId}. */
        public Builder staticMember(boolean isStatic) {
            return with("static_member", isStatic);
        }

        /** Joins as this many members, and so takes as many shares of the shards. */
        public Builder concurrency(int members) {
            return with("concurrency", members);
        }

        /**
         * The most records of one shard in progress at once, each with another key: 1, or 1,024 for
         * {@link #startManual}.
         */
        public Builder parallelism(int records) {
            return with("parallelism", records);
        }

        /**
         * The most calls of the handler at once. Unless set, it is the concurrency times the parallelism, up to 256, or
         * the concurrency for {@link #startManual}. So by default a handler is called for one record at a time.
         */
        public Builder threads(int threads) {
            if (threads < 1) {
                throw new ConfigException("threads is " + threads + "; it must be at least 1");
            }
            this.threads = threads;
            return this;
        }

        /**
         * Runs the handler on this executor, in at most {@link #threads} tasks at once, in place of the consumer's own
         * threads. A task takes a record only once it runs, and gives its thread back after 10 ms.
         */
        public Builder executor(Executor executor) {
            this.executor = Objects.requireNonNull(executor);
            return this;
        }

        /** The most records in one read, and in one call of a batch handler: 500. */
        public Builder batchSize(int records) {
            return with("batch_size", records);
        }

        /** The first and the longest pause before a failed record comes again: 100 ms and 10 s. */
        public Builder retryBackoff(Duration first, Duration longest) {
            return with(
                    "retry_backoff_ms",
                    List.of(Options.millis("the first pause", first), Options.millis("the longest pause", longest)));
        }

        /** Makes a record a dead letter once it has failed this often. Unless set, it is retried without end. */
        public Builder maxAttempts(int attempts) {
            return with("max_attempts", attempts);
        }

        /** Makes it a stage, whose handler can {@link Message#emit} records to these streams, exactly once. */
        public Builder outputs(String... streams) {
            return with("outputs", List.of(streams));
        }

        /** How long a handler or a callback may take before the shards go to other members: 5 minutes. */
        public Builder processingTimeout(Duration timeout) {
            return with("processing_timeout_ms", Options.millis("processingTimeout", timeout));
        }

        /** The longest that leaving the group takes: 25 s. */
        public Builder shutdownTimeout(Duration timeout) {
            return with("shutdown_timeout_ms", Options.millis("shutdownTimeout", timeout));
        }

        /** Runs before a grant's first record. If it throws, the shard is granted anew. */
        public Builder onAssigned(LeaseCallback callback) {
            return on(Events.Change.ASSIGNED, callback);
        }

        /** Runs after a grant's last commit, and before any other member gets the shard. */
        public Builder onRevoked(LeaseCallback callback) {
            return on(Events.Change.REVOKED, callback);
        }

        /** Runs when a grant has ended without a handover. Another member may already own the shard. */
        public Builder onLost(LeaseCallback callback) {
            return on(Events.Change.LOST, callback);
        }

        private Builder on(Events.Change change, LeaseCallback callback) {
            callbacks.put(change, Objects.requireNonNull(callback));
            return this;
        }

        /** Runs when Redis turns out to have lost records. That is also logged. */
        public Builder onDataLoss(java.util.function.Consumer<DataLossException> callback) {
            onDataLoss = Objects.requireNonNull(callback);
            return this;
        }

        /** Joins the group, and calls {@code handler} for each record. */
        public Consumer start(Handler handler) {
            return start(options.copy(), threadsFor(options), calls().each(Objects.requireNonNull(handler)));
        }

        /** Joins the group, and calls {@code handler} for each batch. A batch never waits to fill. */
        public Consumer startBatch(BatchHandler handler) {
            Options batches = options.copy().with("batches", true);
            return start(batches, threadsFor(options), calls().batches(Objects.requireNonNull(handler)));
        }

        /** Joins the group, and gives {@code handler} each record to settle by hand. */
        public Consumer startManual(DeliveryHandler handler) {
            int parallelism = options.number("parallelism", Limits.MANUAL_PARALLELISM);
            Turns.Turn turn = calls().manual(Objects.requireNonNull(handler), parallelism);
            return start(options.copy().with("parallelism", parallelism), options.number("concurrency", 1), turn);
        }

        private Turns calls() {
            return new Turns(stream, group, client.tracer);
        }

        private static int threadsFor(Options options) {
            long all = (long) options.number("concurrency", 1) * options.number("parallelism", 1);
            return (int) Math.min(all, Limits.DEFAULT_THREADS);
        }

        private Consumer start(Options chosen, int defaultThreads, Turns.Turn turn) {
            // A loss is always needed, to interrupt handlers.
            Map<Events.Change, LeaseCallback> wanted = new EnumMap<>(callbacks);
            wanted.putIfAbsent(Events.Change.LOST, lease -> {});
            chosen.with(
                    "events",
                    wanted.keySet().stream()
                            .map(it -> it.name().toLowerCase(Locale.ROOT))
                            .toList());
            return client.whileOpen(connection -> {
                long handle = Calls.open(Native.openConsumer(connection, chosen.json()));
                Workers workers = new Workers(handle, group, threads > 0 ? threads : defaultThreads, executor, turn);
                Events events = new Events(handle, group, wanted, onDataLoss, workers::interruptLost);
                Consumer consumer = new Consumer(stream, group, handle, workers, events);
                client.consumers.add(consumer);
                workers.start();
                Threads.start(group + "-events", () -> consumer.run(client));
                return consumer;
            });
        }
    }
}
