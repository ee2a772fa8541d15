package rsc;

import java.util.Objects;
import org.jspecify.annotations.Nullable;

/** The failed sends since the last flush whose futures nobody has looked at. */
final class UnseenFailures {
    private long flushes;
    private long notStored;
    private long unknown;
    private @Nullable RscException first;

    /** Returns what to run if the failure is seen after all. */
    synchronized Runnable add(RscException failure) {
        long flush = flushes;
        count(flush, failure, 1);
        return () -> count(flush, failure, -1);
    }

    private synchronized void count(long flush, RscException failure, int change) {
        if (flush != flushes) {
            return;
        }
        if (failure instanceof OutcomeUnknownException) {
            unknown += change;
        } else {
            notStored += change;
        }
        first = notStored + unknown == 0 ? null : Objects.requireNonNullElse(first, failure);
    }

    /** Throws if there are any, and keeps them. */
    synchronized void check() {
        if (first != null) {
            String message = "of the records whose futures nobody looked at, " + notStored + " were not stored and "
                    + unknown + " are unknown: " + first.getMessage();
            throw (FlushException) new FlushException(message, notStored, unknown).initCause(first);
        }
    }

    /** Throws if there are any, and forgets them. */
    synchronized void report() {
        try {
            check();
        } finally {
            flushes++;
            notStored = 0;
            unknown = 0;
            first = null;
        }
    }
}
