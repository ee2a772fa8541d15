package rsc;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.lang.invoke.MethodHandles;
import java.lang.invoke.VarHandle;
import java.nio.ByteOrder;
import java.util.Arrays;
import org.jspecify.annotations.Nullable;

/** Reads what the native library sends. Its module {@code frame} describes the form. */
final class FrameReader {
    static final VarHandle INT = MethodHandles.byteArrayViewVarHandle(int[].class, ByteOrder.LITTLE_ENDIAN);
    private static final VarHandle LONG = MethodHandles.byteArrayViewVarHandle(long[].class, ByteOrder.LITTLE_ENDIAN);

    final byte[] frame;
    int at;

    FrameReader(byte[] frame, int at) {
        this.frame = frame;
        this.at = at;
    }

    boolean hasMore() {
        return at < frame.length;
    }

    int nextInt() {
        at += Integer.BYTES;
        return (int) INT.get(frame, at - Integer.BYTES);
    }

    long nextLong() {
        at += Long.BYTES;
        return (long) LONG.get(frame, at - Long.BYTES);
    }

    /** Passes over bytes, and returns their length, or -1 for none. */
    int skipBytes() {
        int length = nextInt();
        at += Math.max(length, 0);
        return length;
    }

    byte @Nullable [] optionalBytes() {
        int length = skipBytes();
        return length < 0 ? null : Arrays.copyOfRange(frame, at - length, at);
    }

    byte[] nextBytes() {
        int length = skipBytes();
        return Arrays.copyOfRange(frame, at - length, at);
    }

    @Nullable
    String optionalText() {
        int length = skipBytes();
        return length < 0 ? null : new String(frame, at - length, length, UTF_8);
    }

    String nextText() {
        int length = skipBytes();
        return new String(frame, at - length, length, UTF_8);
    }

    void skipRecord() {
        skipBytes();
        for (int parts = 2 * nextInt(); parts > 0; parts--) {
            skipBytes();
        }
    }

    Receipt nextPlace() {
        return new Receipt(nextInt(), nextLong(), nextLong());
    }

    Lease nextLease() {
        return new Lease(nextText(), nextInt(), nextInt(), nextInt(), nextLong(), nextLong());
    }
}
