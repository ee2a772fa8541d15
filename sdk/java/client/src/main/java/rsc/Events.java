package rsc;

import java.util.Locale;
import java.util.Map;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import org.jspecify.annotations.Nullable;

/** Takes a consumer's events. Callbacks run on another thread, so that a slow one delays no interrupt. */
final class Events {
    /** In the order of the native library's numbers. The next number is for lost data. */
    enum Change {
        ASSIGNED,
        REVOKED,
        LOST
    }

    private final long consumer;
    private final Map<Change, LeaseCallback> callbacks;
    private final java.util.function.Consumer<DataLossException> onDataLoss;
    private final Runnable interruptLost;
    private final ExecutorService executor;
    private volatile @Nullable Thread callbackThread;

    Events(
            long consumer,
            String group,
            Map<Change, LeaseCallback> callbacks,
            java.util.function.Consumer<DataLossException> onDataLoss,
            Runnable interruptLost) {
        this.consumer = consumer;
        this.callbacks = callbacks;
        this.onDataLoss = onDataLoss;
        this.interruptLost = interruptLost;
        executor =
                Executors.newSingleThreadExecutor(task -> callbackThread = Threads.create(group + "-callbacks", task));
    }

    @Nullable
    Thread callbackThread() {
        return callbackThread;
    }

    /** Returns once the consumer has ended. */
    void serve() {
        try {
            for (byte[] event; (event = Native.nextEvent(consumer)) != null; ) {
                FrameReader reader = new FrameReader(event, 0);
                int kind = reader.nextInt();
                Lease lease = reader.nextLease();
                if (kind == Change.values().length) {
                    DataLossException loss = new DataLossException(reader.nextText(), lease.shard());
                    executor.execute(() -> Callbacks.run("onDataLoss", () -> onDataLoss.accept(loss)));
                } else {
                    announce(Change.values()[kind], lease, reader.nextLong());
                }
            }
        } finally {
            executor.shutdown();
        }
    }

    private void announce(Change heard, Lease lease, long event) {
        if (heard == Change.LOST) {
            interruptLost.run();
        }
        executor.execute(() -> {
            // A handover that has not waited for this thread is a loss: another member may have the shard.
            Change change = heard == Change.REVOKED && !Native.isAwaited(event) ? Change.LOST : heard;
            String name = "the callback for a shard that was " + change.name().toLowerCase(Locale.ROOT);
            LeaseCallback callback = callbacks.getOrDefault(change, unwanted -> {});
            Native.answer(event, Callbacks.run(name, () -> callback.accept(lease)));
            Native.release(event);
        });
    }
}
