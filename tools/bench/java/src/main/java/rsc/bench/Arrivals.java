package rsc.bench;

import java.util.concurrent.Semaphore;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.atomic.AtomicIntegerArray;

/** Every side's handler. It checks that each record arrives whole, once and in its key's order, as Rust's does. */
final class Arrivals {
    /** When each record arrived, if they are timed. */
    final long[] times;

    private final Records records;
    /** For each key, the number of the record that must come next. */
    private final AtomicIntegerArray due;
    /** Keys with records to come. Counting records would make every handler write to one cache line. */
    private final AtomicInteger openKeys = new AtomicInteger();

    private final Semaphore complete = new Semaphore(0);
    private volatile long completedAt;

    Arrivals(Records records, boolean isTimed) {
        this.records = records;
        times = new long[isTimed ? records.count() : 0];
        due = new AtomicIntegerArray(records.keyCount());
        expectAll();
    }

    /** Expects the records from the first. None may be on its way. */
    void expectAll() {
        for (int key = 0; key < due.length(); key++) {
            due.set(key, key);
        }
        openKeys.set(due.length());
    }

    void take(byte[] payload) {
        int keys = due.length();
        int number = records.numberIn(payload);
        int expected = due.getAndAdd(Math.floorMod(number, keys), keys);
        if (number != expected) {
            // A thrown exception would only make the consumer try again.
            Main.fail(new IllegalStateException("record " + number + " arrived when " + expected + " was due"));
        }
        if (times.length > 0) {
            times[number] = System.nanoTime();
        }
        if (number + keys >= records.count() && openKeys.decrementAndGet() == 0) {
            completedAt = System.nanoTime();
            complete.release();
        }
    }

    /** Waits for the last record, and returns when it arrived. */
    long awaitAll() throws InterruptedException {
        Main.require(complete.tryAcquire(Side.STALL.toSeconds(), TimeUnit.SECONDS), "records are missing");
        return completedAt;
    }
}
