package rsc;

import java.util.Objects;
import java.util.function.BooleanSupplier;

/** Waits for calls of the native library. Each method releases its call, which cancels one that has not ended. */
final class Calls {
    private Calls() {}

    /** Throws {@link InterruptException} if the thread is interrupted first. */
    static byte[] await(long call) {
        return await(call, () -> false);
    }

    /** The same, and throws {@link ClosedException} if its object is closed first. */
    static byte[] await(long call, BooleanSupplier isClosed) {
        try {
            for (long nanos = 0; ; nanos = Limits.WAIT_SLICE.toNanos()) {
                byte[] result = Native.poll(call, nanos);
                if (result != null) {
                    return result;
                }
                if (Thread.currentThread().isInterrupted()) {
                    throw Failures.interrupted();
                }
                if (isClosed.getAsBoolean()) {
                    throw new ClosedException("the client is closed");
                }
            }
        } finally {
            Native.release(call);
        }
    }

    /** For a call that makes an object. Returns that one's handle. */
    static long open(long call) {
        return new FrameReader(await(call), 0).nextLong();
    }

    /** Takes no notice of interrupts. */
    static byte[] finish(long call) {
        try {
            return Objects.requireNonNull(Native.poll(call, -1));
        } finally {
            Native.release(call);
        }
    }
}
