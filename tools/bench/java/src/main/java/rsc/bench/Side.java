package rsc.bench;

import java.time.Duration;
import java.util.concurrent.Future;

/** Empty streams with one group, on one side of a comparison. Times are those of {@link System#nanoTime}. */
interface Side {
    int SHARDS = 12;
    String GROUP = "bench";
    /** The longest wait for anything. */
    Duration STALL = Duration.ofSeconds(120);
    /** The longest that a baseline's read blocks, so that its consumer can be stopped. */
    Duration POLL = Duration.ofMillis(100);

    /** Sends every record, as fast as it can, and returns once all are stored. */
    void sendAll() throws Exception;

    /** Sends one record at once. */
    Future<?> send(int number);

    /** Starts the group's one member. Once it has every shard, this returns when it could first read. */
    long consume(Arrivals arrivals) throws Exception;

    /** Stops the clients. A baseline also checks that its server holds every record, and removes them. */
    void finish() throws Exception;
}
