package rsc;

import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.Executor;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Semaphore;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicInteger;
import org.jspecify.annotations.Nullable;

/**
 * Starts a task whenever records wait and no task is idle.
 *
 * <p>A task takes a record only once it runs. So no record waits in an executor's queue, where it would outlive its
 * grant or hold up a handover.
 */
final class Workers {
    private final long consumer;
    private final String group;
    private final Turns.Turn turn;
    private final Executor executor;
    /** Its own threads wait for more records. Those of the application's executor are given back. */
    private final boolean ownsThreads;

    private final Semaphore free;
    private final Thread dispatcher;
    /** The threads in a turn, with their workers. Its lock keeps an interrupt from reaching a later turn. */
    private final Map<Thread, Long> busy = new HashMap<>();

    private volatile boolean hasLostExecutor;

    Workers(long consumer, String group, int threads, @Nullable Executor executor, Turns.Turn turn) {
        this.consumer = consumer;
        this.group = group;
        this.turn = turn;
        AtomicInteger started = new AtomicInteger();
        ownsThreads = executor == null;
        this.executor =
                executor != null ? executor : task -> Threads.start(group + "-" + started.incrementAndGet(), task);
        free = new Semaphore(threads);
        dispatcher = Threads.create(group + "-dispatcher", this::dispatch);
    }

    void start() {
        dispatcher.start();
    }

    /** The consumer has ended, so every handler that still runs has lost its shard. */
    void end() {
        interruptLost();
        dispatcher.interrupt();
    }

    void checkExecutor() {
        if (hasLostExecutor) {
            throw new ClosedException("the consumer's executor was shut down while records waited for it");
        }
    }

    List<Thread> threads() {
        synchronized (busy) {
            return List.copyOf(busy.keySet());
        }
    }

    void interruptLost() {
        synchronized (busy) {
            busy.forEach((thread, worker) -> {
                if (Native.isLost(worker)) {
                    thread.interrupt();
                }
            });
        }
        turn.afterLoss();
    }

    private void dispatch() {
        try {
            do {
                free.acquire();
                free.release();
            } while (Native.awaitUnserved(consumer) && startTask());
        } catch (InterruptedException ended) {
            // Nothing is left to do.
        }
    }

    /**
     * Returns true once a task runs. An executor may refuse one or drop it, so another follows after a while. If none
     * runs within the processing timeout, the consumer leaves its group.
     */
    private boolean startTask() throws InterruptedException {
        CountDownLatch asked = new CountDownLatch(1);
        for (long pause = Limits.FIRST_RESUBMIT.toMillis();
                ;
                pause = Math.min(2 * pause, Limits.LAST_RESUBMIT.toMillis())) {
            try {
                executor.execute(() -> work(asked));
            } catch (RuntimeException | OutOfMemoryError refusal) {
                if (pause == Limits.LAST_RESUBMIT.toMillis()) {
                    Logs.CONSUMER.warn(
                            "the executor of group `{}` keeps refusing tasks: {}", group, refusal.toString());
                }
            }
            if (asked.await(pause, TimeUnit.MILLISECONDS)) {
                return true;
            }
            if (executor instanceof ExecutorService service && service.isShutdown()) {
                hasLostExecutor = true;
                Native.stop(consumer, false);
                return false;
            }
        }
    }

    private void work(CountDownLatch asked) {
        if (!free.tryAcquire()) {
            asked.countDown();
            return;
        }
        long worker = Native.openWorker(consumer);
        long until = System.nanoTime() + Limits.EXECUTOR_TURN.toNanos();
        try {
            byte[] frame = worker == 0 ? null : Native.take(worker, 0);
            asked.countDown();
            do {
                if (frame != null && !runTurn(worker, frame)) {
                    worker = Native.openWorker(consumer);
                }
                if (worker == 0 || (!ownsThreads && System.nanoTime() - until > 0)) {
                    break;
                }
                frame = Native.take(worker, ownsThreads ? Limits.IDLE_THREAD.toNanos() : 0);
            } while (frame != null);
        } finally {
            Native.release(worker);
            free.release();
            asked.countDown();
        }
    }

    private boolean runTurn(long worker, byte[] frame) {
        Thread thread = Thread.currentThread();
        synchronized (busy) {
            busy.put(thread, worker);
            if (Native.isLost(worker)) {
                thread.interrupt();
            }
        }
        try {
            return turn.run(worker, frame);
        } finally {
            synchronized (busy) {
                busy.remove(thread);
                Thread.interrupted();
            }
        }
    }
}
