package rsc.bench;

import static rsc.bench.RedisStreams.KEY;
import static rsc.bench.RedisStreams.PAYLOAD;

import io.lettuce.core.Consumer;
import io.lettuce.core.StreamMessage;
import io.lettuce.core.XReadArgs;
import io.lettuce.core.XReadArgs.StreamOffset;
import io.lettuce.core.api.StatefulRedisConnection;
import io.lettuce.core.api.async.RedisAsyncCommands;
import java.util.ArrayDeque;
import java.util.Arrays;
import java.util.List;
import java.util.concurrent.Future;

/** Lettuce, pipelined by hand: commands are written in batches, and Redis never waits for the client's next one. */
final class Lettuce implements Side {
    private static final int BATCHES_IN_FLIGHT = 4;

    private final Records records;
    private final RedisStreams streams;
    private final StatefulRedisConnection<byte[], byte[]> writer = connect();
    private final StatefulRedisConnection<byte[], byte[]> reader = connect();
    private final PollLoop loop = new PollLoop();

    Lettuce(Request request, Records records) {
        this.records = records;
        streams = new RedisStreams(request.stream(), records);
    }

    private static StatefulRedisConnection<byte[], byte[]> connect() {
        var connection = RedisStreams.connect();
        connection.setAutoFlushCommands(false);
        return connection;
    }

    @Override
    public void sendAll() throws Exception {
        int batch = records.batchSize();
        var inFlight = new ArrayDeque<Future<?>>();
        for (int number = 0; number < records.count(); ) {
            for (int end = Math.min(number + batch, records.count()); number < end; number++) {
                inFlight.add(add(number));
            }
            writer.flushCommands();
            if (inFlight.size() >= BATCHES_IN_FLIGHT * batch) {
                awaitOldest(inFlight, batch);
            }
        }
        awaitOldest(inFlight, inFlight.size());
    }

    /** Replies come in order, so waiting for the last one first parks this thread only once. */
    private static void awaitOldest(ArrayDeque<Future<?>> inFlight, int count) throws Exception {
        var oldest = new Future<?>[count];
        Arrays.setAll(oldest, index -> inFlight.remove());
        for (int index = count - 1; index >= 0; index--) {
            oldest[index].get();
        }
    }

    @Override
    public Future<?> send(int number) {
        var reply = add(number);
        writer.flushCommands();
        return reply;
    }

    private Future<?> add(int number) {
        return writer.async()
                .xadd(streams.nameFor(number), KEY, records.keyBytes(number), PAYLOAD, records.payload(number));
    }

    /** Each read is asked for before the last one's entries are handled, and carries the acknowledgements so far. */
    @Override
    public long consume(Arrivals arrivals) {
        long since = System.nanoTime();
        loop.start(() -> {
            var redis = reader.async();
            var next = read(redis);
            while (!loop.isStopping()) {
                var entries = next.get();
                next = read(redis);
                handle(redis, entries, arrivals);
            }
            handle(redis, next.get(), arrivals);
            var afterAcknowledgements = redis.ping();
            reader.flushCommands();
            return afterAcknowledgements.get();
        });
        return since;
    }

    // Java cannot make an array of a generic type.
    @SuppressWarnings("unchecked")
    private Future<List<StreamMessage<byte[], byte[]>>> read(RedisAsyncCommands<byte[], byte[]> redis) {
        StreamOffset<byte[]>[] offsets =
                Arrays.stream(streams.names).map(StreamOffset::lastConsumed).toArray(StreamOffset[]::new);
        var options = XReadArgs.Builder.count(records.batchSize()).block(POLL);
        var reply = redis.xreadgroup(Consumer.from(RedisStreams.GROUP, RedisStreams.GROUP), options, offsets);
        reader.flushCommands();
        return reply;
    }

    /** A reply has each stream's entries together, so each run of them gets one {@code XACK}. */
    private static void handle(
            RedisAsyncCommands<byte[], byte[]> redis, List<StreamMessage<byte[], byte[]>> entries, Arrivals arrivals) {
        var ids = new String[entries.size()];
        for (int first = 0, index = 0; index < ids.length; index++) {
            var entry = entries.get(index);
            arrivals.take(RedisStreams.payloadOf(entry.getBody()));
            ids[index] = entry.getId();
            int next = index + 1;
            if (next == ids.length
                    || !Arrays.equals(entry.getStream(), entries.get(next).getStream())) {
                redis.xack(entry.getStream(), RedisStreams.GROUP, Arrays.copyOfRange(ids, first, next));
                first = next;
            }
        }
    }

    @Override
    public void finish() throws InterruptedException {
        loop.stop();
        writer.close();
        reader.close();
        streams.checkAndDelete();
    }
}
