package rsc;

import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.TimeoutException;

/** A future that refuses a wait by the thread which is to complete it, as its dependent stages do. */
class GuardedFuture<T> extends CompletableFuture<T> {
    private final Thread completer;

    GuardedFuture(Thread completer) {
        this.completer = completer;
    }

    static void checkNot(Thread completer, String action) {
        if (Thread.currentThread() == completer) {
            throw new IllegalStateException("a callback of a send must not " + action
                    + ", as its thread completes the sends; use a method such as thenRunAsync");
        }
    }

    /** The application has got the result, or has attached a stage that will. */
    void onLook() {}

    private void beforeWait() {
        if (!isDone()) {
            checkNot(completer, "wait for a send");
        }
    }

    @Override
    public final <U> CompletableFuture<U> newIncompleteFuture() {
        onLook();
        return new GuardedFuture<>(completer);
    }

    @Override
    public final T join() {
        beforeWait();
        onLook();
        return super.join();
    }

    @Override
    public final T get() throws InterruptedException, ExecutionException {
        beforeWait();
        try {
            return super.get();
        } catch (ExecutionException failure) {
            onLook();
            throw failure;
        }
    }

    @Override
    public final T get(long timeout, TimeUnit unit) throws InterruptedException, ExecutionException, TimeoutException {
        beforeWait();
        try {
            return super.get(timeout, unit);
        } catch (ExecutionException failure) {
            onLook();
            throw failure;
        }
    }
}
