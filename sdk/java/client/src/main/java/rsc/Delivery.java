package rsc;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.time.Duration;
import org.jspecify.annotations.Nullable;

/**
 * A message that waits to be settled, on any thread, by exactly one of {@link #ack}, {@link #commit}, {@link #retry},
 * {@link #retryAfter} and {@link #deadLetter}. A second throws {@link ClosedException}.
 *
 * <p>Its key's next record comes only after that, and a handover or a close waits for it. Once its shard is lost,
 * settling it has no effect, and the record comes again.
 */
public final class Delivery extends Message {
    private final Deliveries deliveries;

    private boolean isSettled;

    Delivery(Source source, long call, FrameReader reader, Deliveries deliveries) {
        super(source, call, 0, reader);
        this.deliveries = deliveries;
    }

    /** Acknowledges the record. That is committed in the background, with others. */
    public synchronized void ack() {
        settle(null);
    }

    /**
     * Acknowledges the record, and blocks until Redis has that, for which every earlier record of the shard must be
     * acknowledged too.
     *
     * @throws NotCommittedException if the shard is lost first
     * @throws IllegalStateException on the handler's own thread, unless the parallelism is 1, because an earlier record
     *     may need that thread for its retry
     */
    public void commit() {
        deliveries.checkMayWait();
        long call;
        synchronized (this) {
            checkUnsettled();
            call = Native.commit(source.owner());
            release();
        }
        if (call == 0) {
            throw new NotCommittedException("the shard was lost before " + this + " was committed");
        }
        Calls.await(call);
    }

    /** Says that the record failed. It comes again after a pause, before any later record of its key. */
    public synchronized void retry(String error) {
        settle(error.getBytes(UTF_8));
    }

    /** Has the record come again after {@code delay}, which is no failure. */
    @Override
    public synchronized void retryAfter(Duration delay) {
        super.retryAfter(delay);
        settle(null);
    }

    /** Gives the record up. It becomes a dead letter in the background, and only then does its key go on. */
    @Override
    public synchronized void deadLetter(String reason) {
        super.deadLetter(reason);
        settle(null);
    }

    /** Whether one of the methods that settle it has been called. */
    public synchronized boolean isSettled() {
        return isSettled;
    }

    synchronized void retryUnlessSettled(String error) {
        if (!isSettled) {
            retry(error);
        }
    }

    private void settle(byte @Nullable [] error) {
        checkUnsettled();
        Native.settle(source.owner(), error);
        release();
    }

    private void checkUnsettled() {
        if (isSettled) {
            throw new ClosedException("the delivery is already settled");
        }
    }

    private void release() {
        isSettled = true;
        deliveries.release(source.owner());
    }
}
