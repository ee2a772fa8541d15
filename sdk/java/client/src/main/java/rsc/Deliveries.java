package rsc;

import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;

/** One consumer's unsettled deliveries. Each has a native worker of its own. */
final class Deliveries {
    private final Set<Long> workers = ConcurrentHashMap.newKeySet();
    /** Those in the handler. */
    final Set<Thread> threads = ConcurrentHashMap.newKeySet();

    private final boolean isParallel;

    Deliveries(int parallelism) {
        isParallel = parallelism > 1;
    }

    void add(long worker) {
        workers.add(worker);
    }

    void release(long worker) {
        workers.remove(worker);
        Native.release(worker);
    }

    /** The application need not settle these, as that would have no effect. */
    void releaseLost() {
        workers.stream().filter(Native::isLost).forEach(this::release);
    }

    void checkMayWait() {
        if (isParallel && threads.contains(Thread.currentThread())) {
            throw new IllegalStateException("commit waits for earlier records, whose retries need this handler's"
                    + " thread; call ack, or commit on another thread, or set the parallelism to 1");
        }
    }
}
