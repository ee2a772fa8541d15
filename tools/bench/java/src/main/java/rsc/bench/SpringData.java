package rsc.bench;

import static rsc.bench.RedisStreams.KEY;
import static rsc.bench.RedisStreams.PAYLOAD;

import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.TimeUnit;
import org.springframework.data.redis.connection.RedisConnection;
import org.springframework.data.redis.connection.lettuce.LettuceConnection.PipeliningFlushPolicy;
import org.springframework.data.redis.connection.lettuce.LettuceConnectionFactory;
import org.springframework.data.redis.connection.lettuce.LettucePoolingClientConfiguration;
import org.springframework.data.redis.connection.stream.Consumer;
import org.springframework.data.redis.connection.stream.MapRecord;
import org.springframework.data.redis.connection.stream.ReadOffset;
import org.springframework.data.redis.connection.stream.RecordId;
import org.springframework.data.redis.connection.stream.StreamOffset;
import org.springframework.data.redis.connection.stream.StreamRecords;
import org.springframework.data.redis.serializer.RedisSerializer;
import org.springframework.data.redis.stream.StreamListener;
import org.springframework.data.redis.stream.StreamMessageListenerContainer;
import org.springframework.data.redis.stream.StreamMessageListenerContainer.StreamMessageListenerContainerOptions;

/** Spring Data Redis on Lettuce: pipelines to send, and its listener container, with acknowledgements in batches. */
final class SpringData implements Side {
    /** Closing a pipeline waits for all of its replies, so a long one waits less often. */
    private static final int BATCHES_IN_PIPELINE = 10;
    /** One connection for each subscription, one for pipelines, and the shared one, which is never given back. */
    private static final int POOL_SIZE = SHARDS + 2;

    private final Records records;
    private final RedisStreams streams;
    private final LettuceConnectionFactory connections;
    private final ExecutorService threads = Executors.newCachedThreadPool();
    private final StreamMessageListenerContainer<byte[], MapRecord<byte[], byte[], byte[]>> container;
    private final List<Listener> listeners = new ArrayList<>();

    SpringData(Request request, Records records) {
        this.records = records;
        streams = new RedisStreams(request.stream(), records);
        // Without a pool, each read and each pipeline opens a connection.
        var client = LettucePoolingClientConfiguration.builder()
                .clientResources(RedisStreams.CLIENT.getResources())
                .clientOptions(RedisStreams.OPTIONS)
                .build();
        client.getPoolConfig().setMaxTotal(POOL_SIZE);
        client.getPoolConfig().setMaxIdle(POOL_SIZE);
        connections = new LettuceConnectionFactory(
                LettuceConnectionFactory.createRedisConfiguration(RedisStreams.URI), client);
        connections.setPipeliningFlushPolicy(PipeliningFlushPolicy.buffered(records.batchSize()));
        connections.setEagerInitialization(true);
        connections.start();
        fillPool();
        var options = StreamMessageListenerContainerOptions.builder()
                .serializer(RedisSerializer.byteArray())
                .batchSize(records.batchSize())
                .pollTimeout(POLL)
                .executor(threads)
                .errorHandler(Main::fail)
                .build();
        container = StreamMessageListenerContainer.create(connections, options);
    }

    /** Opens the pool's connections, so that no set-up is left for the timed part. */
    private void fillPool() {
        var borrowed = new ArrayList<RedisConnection>();
        while (borrowed.size() < POOL_SIZE - 1) {
            var connection = connections.getConnection();
            connection.openPipeline();
            connection.closePipeline();
            borrowed.add(connection);
        }
        borrowed.forEach(RedisConnection::close);
    }

    @Override
    public void sendAll() {
        int length = BATCHES_IN_PIPELINE * records.batchSize();
        try (var connection = connections.getConnection()) {
            for (int number = 0; number < records.count(); ) {
                connection.openPipeline();
                for (int end = Math.min(number + length, records.count()); number < end; number++) {
                    add(connection, number);
                }
                connection.closePipeline();
            }
        }
    }

    @Override
    public Future<?> send(int number) {
        try (var connection = connections.getConnection()) {
            add(connection, number);
        }
        return CompletableFuture.completedFuture(number);
    }

    private void add(RedisConnection connection, int number) {
        var fields = Map.of(KEY, records.keyBytes(number), PAYLOAD, records.payload(number));
        connection.streamCommands().xAdd(StreamRecords.rawBytes(fields).withStreamKey(streams.nameFor(number)));
    }

    @Override
    public long consume(Arrivals arrivals) {
        for (var name : streams.names) {
            var listener = new Listener(name, arrivals);
            listeners.add(listener);
            container.receive(
                    Consumer.from(GROUP, GROUP), StreamOffset.create(name, ReadOffset.lastConsumed()), listener);
        }
        long since = System.nanoTime();
        container.start();
        return since;
    }

    @Override
    public void finish() throws InterruptedException {
        container.stop();
        threads.shutdown();
        Main.require(threads.awaitTermination(STALL.toSeconds(), TimeUnit.SECONDS), "a listener did not stop");
        listeners.forEach(Listener::acknowledge);
        connections.destroy();
        streams.checkAndDelete();
    }

    /** One stream's. The container's own acknowledgement is {@code NOACK}, which loses records in a crash. */
    private final class Listener implements StreamListener<byte[], MapRecord<byte[], byte[], byte[]>> {
        private final byte[] stream;
        private final Arrivals arrivals;
        private final int batchSize = records.batchSize();
        private final List<RecordId> handled = new ArrayList<>();

        Listener(byte[] stream, Arrivals arrivals) {
            this.stream = stream;
            this.arrivals = arrivals;
        }

        @Override
        public void onMessage(MapRecord<byte[], byte[], byte[]> entry) {
            arrivals.take(RedisStreams.payloadOf(entry.getValue()));
            handled.add(entry.getId());
            if (handled.size() == batchSize) {
                acknowledge();
            }
        }

        void acknowledge() {
            if (!handled.isEmpty()) {
                try (var connection = connections.getConnection()) {
                    connection.streamCommands().xAck(stream, GROUP, handled.toArray(RecordId[]::new));
                }
                handled.clear();
            }
        }
    }
}
