package rsc;

import org.jspecify.annotations.Nullable;

/** The outcome of one send. Its failure counts as unseen until the application waits for it or attaches a stage. */
final class SendFuture extends GuardedFuture<@Nullable Receipt> {
    private final Tracer.@Nullable Send span;
    private boolean isSeen;
    private @Nullable Runnable uncount;

    SendFuture(Thread completer, Tracer.@Nullable Send span) {
        super(completer);
        this.span = span;
    }

    @Override
    synchronized void onLook() {
        isSeen = true;
        if (uncount != null) {
            uncount.run();
            uncount = null;
        }
    }

    /** The record is on its way, and its future must not say otherwise. */
    @Override
    public boolean cancel(boolean mayInterruptIfRunning) {
        return false;
    }

    void succeed(Receipt receipt) {
        endSpan(receipt, null);
        complete(receipt);
    }

    void fail(RscException failure, UnseenFailures unseen) {
        synchronized (this) {
            if (isDone()) {
                // It has timed out, so nobody can see this failure.
                unseen.add(failure);
            } else if (!isSeen && getNumberOfDependents() == 0) {
                uncount = unseen.add(failure);
            }
        }
        endSpan(null, failure);
        completeExceptionally(failure);
    }

    void endSpan(@Nullable Receipt receipt, @Nullable Throwable failure) {
        try {
            if (span != null) {
                span.end(receipt, failure);
            }
        } catch (Throwable error) {
            Logs.PRODUCER.warn("the tracer threw", error);
        }
    }
}
