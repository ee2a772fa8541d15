package rsc;

import java.util.Arrays;
import java.util.Objects;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicReference;
import org.jspecify.annotations.Nullable;

/**
 * One producer's futures, and the thread that completes them. Each has a number until the native library gives that
 * back with a result.
 */
final class Sends {
    final Thread completer;
    /** Completes once the producer is closed and every future is complete. */
    final CompletableFuture<@Nullable Void> ended = new CompletableFuture<>();
    /** Since the last flush. */
    final AtomicReference<UnseenFailures> unseen = new AtomicReference<>(new UnseenFailures());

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
        try {
            while (expectsMore()) {
                FrameReader reader = new FrameReader(Native.results(producer), 0);
                for (SendFuture future : remove(reader)) {
                    switch (reader.nextInt()) {
                        case 0 -> future.succeed(reader.nextPlace());
                        case 1 -> future.complete(null);
                        default -> future.fail(Failures.of(reader.nextBytes()), unseen.get());
                    }
                }
            }
        } finally {
            Native.release(producer);
            ended.complete(null);
        }
    }
}
