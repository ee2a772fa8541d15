package rsc;

import java.util.Arrays;
import java.util.Objects;
import java.util.concurrent.CompletableFuture;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/**
 * One producer's futures, and the thread that completes them. Each has a number until the native library gives that
 * back with a result.
 */
final class Sends {
    final Thread completer;
    /** Completes once the producer is closed and every future is complete. */
    final CompletableFuture<@Nullable Void> ended = new CompletableFuture<>();

    final UnseenFailures unseen = new UnseenFailures();

    private final long limit;
    private @Nullable SendFuture[] futures = {};
    /** Those from {@link #used} on are free. */
    private int[] numbers = {};

    private int used;
    private boolean isClosed;

    Sends(long producer, String stream, long limit) {
        this.limit = limit;
        completer = Threads.create("producer-" + stream, () -> complete(producer));
    }

    /** Returns the future's number, or -1 if the producer is closed. It waits while callbacks are far behind. */
    synchronized int add(SendFuture future) {
        while (used >= limit && !isClosed && Thread.currentThread() != completer) {
            try {
                wait();
            } catch (InterruptedException interrupt) {
                throw Failures.interrupted();
            }
        }
        return addAtOnce(future, false);
    }

    /** The same without waiting. */
    synchronized int addAtOnce(SendFuture future, boolean isLast) {
        if (isClosed) {
            return -1;
        }
        isClosed = isLast;
        if (used == numbers.length) {
            futures = Arrays.copyOf(futures, 2 * used + 1);
            numbers = new int[futures.length];
            Arrays.setAll(numbers, number -> number);
        }
        int number = numbers[used++];
        futures[number] = future;
        return number;
    }

    private synchronized SendFuture[] remove(FrameReader reader) {
        SendFuture[] removed = new SendFuture[reader.nextInt()];
        for (int index = 0; index < removed.length; index++) {
            int number = reader.nextInt();
            removed[index] = Objects.requireNonNull(futures[number]);
            futures[number] = null;
            numbers[--used] = number;
        }
        notifyAll();
        return removed;
    }

    private synchronized boolean expectsMore() {
        return !isClosed || used > 0;
    }

    private void complete(long producer) {
        SendFuture[] batch = {};
        try {
            while (expectsMore()) {
                FrameReader reader = new FrameReader(Native.results(producer), 0);
                batch = remove(reader);
                for (SendFuture future : batch) {
                    switch (reader.nextInt()) {
                        case 0 -> future.succeed(reader.nextPlace());
                        case 1 -> future.complete(null);
                        default -> future.fail(Failures.of(reader.nextBytes()), unseen);
                    }
                }
            }
        } catch (Throwable error) {
            abort(batch, error);
        } finally {
            Native.release(producer);
            ended.complete(null);
        }
    }

    /** For when the thread itself has failed, such as for lack of memory. No future is left waiting. */
    private void abort(@Nullable SendFuture[] batch, Throwable cause) {
        @Nullable SendFuture[] waiting;
        synchronized (this) {
            isClosed = true;
            notifyAll();
            waiting = futures;
        }
        RscException failure = new OutcomeUnknownException("the producer has stopped: " + cause);
        Stream.of(batch, waiting)
                .flatMap(Arrays::stream)
                .filter(future -> future != null && !future.isDone())
                .forEach(future -> Objects.requireNonNull(future).fail(failure, unseen));
        Logs.PRODUCER.error("a producer has stopped", cause);
    }
}
