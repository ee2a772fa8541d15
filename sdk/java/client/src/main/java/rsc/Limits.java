package rsc;

import java.time.Duration;

/** The bounds and timings of the Java layer. The crate {@code rsc-bindings} has those of every language. */
final class Limits {
    /** How soon a thread that waits in the native library notices an interrupt. */
    static final Duration WAIT_SLICE = Duration.ofMillis(20);
    /** How long a consumer's own thread waits for records before it ends. */
    static final Duration IDLE_THREAD = Duration.ofMinutes(1);
    /** How long a task may keep taking records on the application's executor. */
    static final Duration EXECUTOR_TURN = Duration.ofMillis(10);
    /** How long a task may take to start before the executor is given another. That doubles each time. */
    static final Duration FIRST_RESUBMIT = Duration.ofMillis(20);
    /** The most that it grows to. */
    static final Duration LAST_RESUBMIT = Duration.ofSeconds(5);
    /** The most bytes of a record that crosses without an allocation by the native library. */
    static final int SMALL_FRAME = 1024;
    /** The most calls of a handler at once, unless set. */
    static final int DEFAULT_THREADS = 256;
    /** The most unsettled deliveries of one shard, unless set. */
    static final int MANUAL_PARALLELISM = 1024;
    /** The most futures that wait for their callbacks, beyond those of the records in a producer's buffer. */
    static final int UNCOMPLETED_FUTURES = 65_536;
    /** The least time between two stack traces of one handler with one class of exception. */
    static final Duration STACK_TRACE_INTERVAL = Duration.ofMinutes(1);
    /** How soon a change of a logger's level reaches the native library. */
    static final Duration LOG_LEVEL_INTERVAL = Duration.ofSeconds(5);
    /** How long an exiting JVM waits for its producers' records to be stored. */
    static final Duration EXIT_FLUSH = Duration.ofSeconds(15);

    private Limits() {}
}
