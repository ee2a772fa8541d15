package rsc.spring;

import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import org.jspecify.annotations.Nullable;
import org.springframework.beans.factory.SmartInitializingSingleton;
import org.springframework.context.SmartLifecycle;
import org.springframework.util.Assert;

/**
 * The bean that runs the application's {@link StreamListener} methods. They start and stop in the phase
 * {@link #PHASE}. At a stop, each finishes the calls in progress, commits, and leaves its group.
 */
public final class StreamListeners implements SmartLifecycle, SmartInitializingSingleton {
    /** The lifecycle phase of the listeners, above those of web servers and executors, and below the default. */
    public static final int PHASE = Integer.MAX_VALUE - 100;

    private final ListenerScanner scanner;
    private volatile Map<String, ListenerContainer> listeners = Map.of();
    private volatile boolean isRunning;
    private @Nullable KeepAlive keepAlive;

    StreamListeners(ListenerScanner scanner) {
        this.scanner = scanner;
    }

    /** Every listener, whether or not it runs. */
    public List<ListenerInfo> all() {
        return listeners.values().stream().map(ListenerContainer::info).toList();
    }

    /**
     * Starts a listener that has not started, was stopped or has died, and returns once it has joined its group.
     *
     * @throws rsc.RscException if it cannot join, as when the group does not exist
     * @throws IllegalStateException if the application has not started its listeners yet, or is shutting down
     */
    public synchronized void start(String id) {
        Assert.state(isRunning, "a listener can start only while the application runs");
        listener(id).start();
        if (keepAlive == null) {
            keepAlive = new KeepAlive(() -> listeners.values().stream().anyMatch(it -> it.failure() != null));
            keepAlive.start();
        }
    }

    /** Begins to stop a listener. The future completes once it has left its group, so its own method must not wait. */
    public CompletableFuture<Void> stop(String id) {
        return listener(id).stop();
    }

    /** Whether a listener has started, and has yet to end. */
    public boolean isRunning(String id) {
        return listener(id).isRunning();
    }

    /** Whether a listener is out of its group because a call has outlasted its processing timeout. */
    public boolean isOverdue(String id) {
        return listener(id).isOverdue();
    }

    /** The error that a listener died of, such as its group's deletion. Starting it again clears that. */
    public @Nullable Throwable failure(String id) {
        return listener(id).failure();
    }

    @Override
    public void afterSingletonsInstantiated() {
        listeners = scanner.scan();
    }

    @Override
    public synchronized void start() {
        isRunning = true;
        for (ListenerContainer listener : listeners.values()) {
            try {
                if (listener.autoStartup()) {
                    start(listener.info().id());
                }
            } catch (RuntimeException error) {
                stop();
                throw new IllegalStateException(
                        "the listener " + listener.info().id() + " cannot start: " + error.getMessage(), error);
            }
        }
    }

    @Override
    public void stop() {
        stopAll().join();
    }

    @Override
    @SuppressWarnings("FutureReturnValueIgnored") // It cannot fail.
    public void stop(Runnable callback) {
        stopAll().thenRun(callback);
    }

    @Override
    public boolean isRunning() {
        return isRunning;
    }

    @Override
    public int getPhase() {
        return PHASE;
    }

    private synchronized CompletableFuture<Void> stopAll() {
        isRunning = false;
        KeepAlive thread = keepAlive;
        keepAlive = null;
        CompletableFuture<Void> ended = CompletableFuture.allOf(
                listeners.values().stream().map(ListenerContainer::stop).toArray(CompletableFuture<?>[]::new));
        return thread == null ? ended : ended.thenRun(thread::interrupt);
    }

    private ListenerContainer listener(String id) {
        ListenerContainer listener = listeners.get(id);
        if (listener == null) {
            throw new IllegalArgumentException("no listener has the id " + id + "; there are " + listeners.keySet());
        }
        return listener;
    }
}
