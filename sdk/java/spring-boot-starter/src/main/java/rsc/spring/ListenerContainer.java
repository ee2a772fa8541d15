package rsc.spring;

import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionException;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;
import rsc.Consumer;

/** Starts and stops one listener, which has at most one consumer at a time, and remembers what killed it. */
final class ListenerContainer {
    private static final Logger LOG = LoggerFactory.getLogger(StreamListeners.class);

    private final ListenerInfo info;
    private final boolean autoStartup;
    private final Supplier<Consumer> starter;
    private volatile @Nullable Consumer consumer;
    private volatile CompletableFuture<Void> ended = CompletableFuture.completedFuture(null);
    private volatile boolean isStopping;
    private volatile @Nullable Throwable failure;

    ListenerContainer(ListenerInfo info, boolean autoStartup, Supplier<Consumer> starter) {
        this.info = info;
        this.autoStartup = autoStartup;
        this.starter = starter;
    }

    ListenerInfo info() {
        return info;
    }

    boolean autoStartup() {
        return autoStartup;
    }

    boolean isRunning() {
        return !ended.isDone();
    }

    boolean isOverdue() {
        Consumer current = consumer;
        return current != null && isRunning() && current.isOverdue();
    }

    @Nullable
    Throwable failure() {
        return failure;
    }

    synchronized void start() {
        if (isRunning() && !isStopping && failure == null) {
            return;
        }
        ended.join();
        Consumer started = starter.get();
        consumer = started;
        isStopping = false;
        failure = null;
        ended = started.ended().exceptionally(this::note);
        LOG.info("The listener {} has joined group {} of stream {}", info.id(), info.group(), info.stream());
    }

    /** The future never fails. */
    synchronized CompletableFuture<Void> stop() {
        isStopping = true;
        Consumer current = consumer;
        if (current != null) {
            current.stop();
        }
        return ended.copy();
    }

    private @Nullable Void note(Throwable error) {
        Throwable cause = error instanceof CompletionException ? error.getCause() : error;
        if (isStopping) {
            LOG.warn("The listener {} did not stop cleanly, so some records may come again", info.id(), cause);
        } else {
            LOG.error("The listener {} has died", info.id(), cause);
            failure = cause;
        }
        return null;
    }
}
