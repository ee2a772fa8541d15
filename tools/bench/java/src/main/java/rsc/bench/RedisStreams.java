package rsc.bench;

import static java.nio.charset.StandardCharsets.UTF_8;

import io.lettuce.core.ClientOptions;
import io.lettuce.core.RedisClient;
import io.lettuce.core.RedisURI;
import io.lettuce.core.TimeoutOptions;
import io.lettuce.core.XGroupCreateArgs;
import io.lettuce.core.XReadArgs.StreamOffset;
import io.lettuce.core.api.StatefulRedisConnection;
import io.lettuce.core.api.sync.RedisCommands;
import io.lettuce.core.codec.ByteArrayCodec;
import java.util.Map;
import java.util.stream.IntStream;

/** The plain Redis streams of a round, which Lettuce and Spring Data Redis use alike. */
final class RedisStreams {
    static final byte[] KEY = {'k'};
    static final byte[] PAYLOAD = {'p'};
    static final byte[] GROUP = Side.GROUP.getBytes(UTF_8);
    static final RedisURI URI = RedisURI.create(System.getenv("RSC_REDIS"));
    /** By default, Lettuce sets a timer for each command. */
    static final ClientOptions OPTIONS =
            ClientOptions.builder().timeoutOptions(TimeoutOptions.create()).build();

    static final RedisClient CLIENT = RedisClient.create(URI);

    static {
        CLIENT.setOptions(OPTIONS);
    }

    private static final RedisCommands<byte[], byte[]> REDIS = connect().sync();

    final byte[][] names;
    private final Records records;

    RedisStreams(String prefix, Records records) {
        this.records = records;
        names = IntStream.range(0, Side.SHARDS)
                .mapToObj(shard -> (prefix + ":" + shard).getBytes(UTF_8))
                .toArray(byte[][]::new);
        for (var name : names) {
            REDIS.xgroupCreate(StreamOffset.latest(name), GROUP, XGroupCreateArgs.Builder.mkstream());
        }
    }

    static StatefulRedisConnection<byte[], byte[]> connect() {
        return CLIENT.connect(ByteArrayCodec.INSTANCE);
    }

    /** The stream of a record's key. */
    byte[] nameFor(int number) {
        return names[Math.floorMod(records.key(number).hashCode(), names.length)];
    }

    static byte[] payloadOf(Map<byte[], byte[]> fields) {
        for (var field : fields.entrySet()) {
            if (field.getKey()[0] == PAYLOAD[0]) {
                return field.getValue();
            }
        }
        throw new IllegalStateException("an entry has no payload");
    }

    void checkAndDelete() {
        long stored = 0;
        for (var name : names) {
            stored += REDIS.xlen(name);
            Main.require(REDIS.xpending(name, GROUP).getCount() == 0, "a record was not acknowledged");
        }
        Main.require(stored == records.count(), records.count() + " were sent and " + stored + " stored");
        REDIS.del(names);
    }
}
