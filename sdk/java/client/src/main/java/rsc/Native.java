package rsc;

import org.jspecify.annotations.Nullable;

/**
 * The native library. {@link NativeLibrary#load} must come first.
 *
 * <p>Its objects are known by handles, each of which needs a {@link #release}. A method that would wait for the
 * network returns the handle of a <i>call</i> instead, for {@link Calls}. Text is UTF-8, options are JSON, and records
 * are frames, for {@link FrameReader}. A negative time is no limit.
 */
final class Native {
    private Native() {}

    static native byte[] version();

    /** Drops an object, which cancels a call. Doing so twice does nothing. */
    static native void release(long handle);

    /** A call's result, or null if it has none after this time. */
    static native byte @Nullable [] poll(long call, long nanos);

    static native long connect(byte[] options);

    static native long openProducer(long client, byte[] options);

    static native long openNamedProducer(long client, byte[] options);

    static native long openConsumer(long client, byte[] options);

    static native long openPeek(long client, byte[] options);

    static native long admin(long client, byte[] method, byte[] arguments);

    static native long closeClient(long client);

    /** The call gives places and records, or nothing at the end. */
    static native long peekNext(long peek);

    static native void awaitLogs(long nanos);

    /** Also sets the lowest level to keep from now on. */
    static native byte[] takeLogs(int level);

    static native byte[] metrics();

    /** Returns 0, or a call that waits for room in the buffer. The outcome is one of the {@link #results}. */
    static native long send(long producer, int number, byte[] record);

    /** Whether a producer may send this record. */
    static native boolean isValid(byte[] record);

    /** Its result comes after those of the sends before it. */
    static native void flush(long producer, int number, boolean closes);

    /** A flush that does not come through the results. */
    static native long flushCall(long producer);

    /** For a number that was not sent. Its result is that of a flush, at once. */
    static native void giveBack(long producer, int number);

    /** Waits for some. After their count and their numbers, each is 0 with a place, 1 for a flush, or 2 with an error. */
    static native byte[] results(long producer);

    /** The call gives a shard and a report, or nothing at the end. */
    static native long nextLoss(long producer);

    static native int shardCount(long producer);

    /** Returns 0, or a call that waits for room in the buffer. */
    static native long sendNumbered(long producer, long number, byte[] record);

    static native long flushNamed(long producer, boolean closes);

    static native void abandonNamed(long producer);

    static native long storedThrough(long producer);

    static native long skipped(long producer);

    /** Waits until there are records and no idle worker. It is false once the consumer has ended. */
    static native boolean awaitUnserved(long consumer);

    /**
     * Waits for one, and is null at the end. An event is its kind, a lease, and then a handle for {@link #answer}, or
     * a report of lost data.
     */
    static native byte @Nullable [] nextEvent(long consumer);

    /** Whether the grant still waits for the answer. */
    static native boolean isAwaited(long event);

    static native void answer(long event, boolean succeeded);

    /** If it {@code abandons}, it waits for no handler. */
    static native void stop(long consumer, boolean abandons);

    static native boolean isOverdue(long consumer);

    static native long ended(long consumer);

    /** Returns 0 once the consumer is released. */
    static native long openWorker(long consumer);

    static native boolean isLost(long worker);

    /** The worker's attempt, a lease and messages, or null after this time or at the end. */
    static native byte @Nullable [] take(long worker, long nanos);

    /**
     * Acknowledges the records in hand, and takes their shard's next. Returns 0 if it is time to {@link #take} again,
     * or else the length of such a frame without a lease. That is in {@code into} if it fits, or else in {@link #frame}.
     */
    static native int advance(long worker, byte[] into, int room);

    static native byte[] frame(long worker);

    /** Acknowledges the records in hand, or fails them with an error. */
    static native void settle(long worker, byte @Nullable [] error);

    /** Returns 0 once the worker is released. */
    static native long commit(long worker);

    static native void emit(long owner, long attempt, int index, byte[] stream, byte[] record);

    static native void deadLetter(long owner, long attempt, int index, byte[] reason);

    static native void retryAfter(long owner, long attempt, int index, long millis);

    static native boolean isRevoked(long owner, long attempt, int index);

    static native byte[] sequence(byte[] parts);

    static native long openTrial(byte[] options, byte[] record);

    static native long copyTrial(long trial);

    /** A lease and one message. */
    static native byte[] trialMessage(long trial);

    /** The kind of outcome, its error, its delay, and then streams with records. */
    static native byte[] finishTrial(long trial, byte @Nullable [] error);
}
