package rsc;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Objects;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.locks.ReadWriteLock;
import java.util.concurrent.locks.ReentrantReadWriteLock;
import java.util.function.LongFunction;
import org.jspecify.annotations.Nullable;
import tools.jackson.databind.JsonNode;

/**
 * A connection to the coordinators and to Redis. A program needs one, which any number of threads may share.
 *
 * <p>If it is still open when the JVM exits, such as on SIGTERM, its consumers leave their groups gracefully and its
 * producers are flushed.
 */
public final class Client implements AutoCloseable {
    final @Nullable Tracer tracer;
    final Set<Producer> producers = ConcurrentHashMap.newKeySet();
    final Set<NamedProducer> namedProducers = ConcurrentHashMap.newKeySet();
    final Set<Consumer> consumers = ConcurrentHashMap.newKeySet();

    private final long handle;
    /** Keeps a close from missing what is being started. */
    private final ReadWriteLock starting = new ReentrantReadWriteLock();

    private final ExitHook exitHook = new ExitHook(consumers, producers, namedProducers);
    private volatile boolean isClosed;

    private Client(long handle, @Nullable Tracer tracer) {
        this.handle = handle;
        this.tracer = tracer;
    }

    /** Connects as the {@code RSC_*} variables say: {@code RSC_URL}, {@code RSC_TOKEN}, {@code RSC_REDIS} and others. */
    public static Client fromEnv() {
        return builder().connect();
    }

    /** For a client with options. */
    public static Builder builder() {
        return new Builder();
    }

    /** The present value of every metric of this JVM's clients, in order of name. */
    public static List<Metric> metrics() {
        NativeLibrary.load();
        return Metric.read();
    }

    /** Starts a producer with the default options. */
    public Producer producer(String stream) {
        return producerBuilder(stream).start();
    }

    /** For a producer with options. */
    public Producer.Builder producerBuilder(String stream) {
        return new Producer.Builder(this, stream);
    }

    /** Starts a named producer with the default options. It takes the name from any earlier one. */
    public NamedProducer namedProducer(String stream, String name) {
        return namedProducerBuilder(stream, name).start();
    }

    /** For a named producer with options. */
    public NamedProducer.Builder namedProducerBuilder(String stream, String name) {
        return new NamedProducer.Builder(this, stream, name);
    }

    /** For a member of a group. */
    public Consumer.Builder consumer(String stream, String group) {
        return new Consumer.Builder(this, stream, group);
    }

    /** For reading a stream without a group. */
    public Peek.Builder peek(String stream) {
        return new Peek.Builder(this, stream);
    }

    /** Manages streams and groups. */
    public Admin admin() {
        return new Admin(this);
    }

    JsonNode adminCall(String method, String stream, String group, @Nullable Object body) {
        Options arguments = new Options().with("stream", stream).with("group", group);
        byte[] json = (body == null ? arguments : arguments.with("body", body)).json();
        long call = whileOpen(client -> Native.admin(client, method.getBytes(UTF_8), json));
        return Json.MAPPER.readTree(Calls.await(call));
    }

    <T> T whileOpen(LongFunction<T> start) {
        starting.readLock().lock();
        try {
            if (isClosed) {
                throw new ClosedException("the client is closed");
            }
            return start.apply(handle);
        } finally {
            starting.readLock().unlock();
        }
    }

    boolean isClosed() {
        return isClosed;
    }

    /**
     * Closes its consumers, and then its producers. It takes no notice of interrupts.
     *
     * @throws RscException the first that one of them threw, with the others suppressed
     * @throws IllegalStateException in a handler or a callback, which it would wait for
     */
    @Override
    public void close() {
        if (consumers.stream().anyMatch(Consumer::isCalling)) {
            throw new IllegalStateException("a handler or a callback must not close its client; use Consumer.stop");
        }
        producers.forEach(Producer::checkMayClose);
        List<RscException> failures = new ArrayList<>();
        // Their handlers may still start producers and make admin calls.
        closeConsumers(failures);
        boolean wasClosed;
        starting.writeLock().lock();
        try {
            wasClosed = isClosed;
            isClosed = true;
        } finally {
            starting.writeLock().unlock();
        }
        closeConsumers(failures);
        producers.forEach(producer -> attempt(producer::close, failures));
        namedProducers.forEach(producer -> attempt(producer::close, failures));
        if (!wasClosed) {
            attempt(() -> Calls.finish(Native.closeClient(handle)), failures);
            Native.release(handle);
            exitHook.remove();
        }
        Logs.pass();
        if (!failures.isEmpty()) {
            failures.stream().skip(1).forEach(failures.get(0)::addSuppressed);
            throw failures.get(0);
        }
    }

    private void closeConsumers(List<RscException> failures) {
        List<Consumer> running = List.copyOf(consumers);
        running.forEach(Consumer::stop);
        running.forEach(consumer -> attempt(consumer::close, failures));
    }

    private static void attempt(Runnable close, List<RscException> failures) {
        try {
            close.run();
        } catch (RscException failure) {
            failures.add(failure);
        }
    }

    /** The options of a client. Without {@link #url}, it starts from the {@code RSC_*} variables, and they override those. */
    public static final class Builder {
        private final Options options = new Options();
        private @Nullable Tracer tracer;

        private Builder() {}

        private Builder with(String name, Object value) {
            options.with(name, value);
            return this;
        }

        /** The coordinators' URLs, separated by commas. */
        public Builder url(String urls) {
            return with("url", urls);
        }

        /** A bearer token. Calls fail once it has expired. */
        public Builder token(String token) {
            return with("token", token);
        }

        /** Signs in, and does so again whenever the token has expired. */
        public Builder credentials(String username, String password) {
            return with("username", username).with("password", password);
        }

        /** PEM certificates to trust for {@code https://} coordinators, in place of the system's. */
        public Builder caFile(Path file) {
            return with("ca_file", file.toString());
        }

        /** The URLs of the coordinator's Redis, separated by commas. */
        public Builder redis(String urls) {
            return with("redis", urls);
        }

        /** PEM certificates to trust for {@code rediss://}. */
        public Builder redisCa(Path file) {
            return with("redis_ca", file.toString());
        }

        /** A file with Redis's password, which is read for each new connection. */
        public Builder redisPasswordFile(Path file) {
            return with("redis_password_file", file.toString());
        }

        /** The deadline of each call to the coordinators: 15 s. */
        public Builder timeout(Duration timeout) {
            return with("timeout_ms", Options.millis("timeout", timeout));
        }

        /** Uses only the URLs given, never the addresses that the nodes advertise. */
        public Builder seedsOnly(boolean seedsOnly) {
            return with("seeds_only", seedsOnly);
        }

        /** Makes spans for sends and for calls of handlers. */
        public Builder tracer(Tracer tracer) {
            this.tracer = Objects.requireNonNull(tracer);
            return this;
        }

        /**
         * Reaches one node and signs in.
         *
         * @throws ConfigException if an option is missing or not valid, or the jar lacks this platform
         */
        public Client connect() {
            NativeLibrary.load();
            Logs.pass();
            Client client = new Client(Calls.open(Native.connect(options.json())), tracer);
            client.exitHook.add();
            return client;
        }
    }
}
