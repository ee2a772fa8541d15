package rsc.bench;

import java.util.concurrent.Callable;
import org.jspecify.annotations.Nullable;

/** The thread of a consumer that polls. */
final class PollLoop {
    private volatile boolean isStopping;
    private @Nullable Thread thread;

    /** The work must return soon after {@link #isStopping} holds. */
    void start(Callable<?> work) {
        thread = new Thread(() -> {
            try {
                work.call();
            } catch (Exception error) {
                Main.fail(error);
            }
        });
        thread.start();
    }

    boolean isStopping() {
        return isStopping;
    }

    void stop() throws InterruptedException {
        isStopping = true;
        if (thread != null) {
            thread.join();
        }
    }
}
