package rsc;

import java.util.Objects;
import org.jspecify.annotations.Nullable;

/** The failed sends between two flushes whose futures nobody has looked at. */
final class UnseenFailures {
    private long notStored;
    private long unknown;
    private @Nullable RscException first;

    synchronized void count(RscException failure, int change) {
        if (failure instanceof OutcomeUnknownException) {
            unknown += change;
        } else {
            notStored += change;
        }
        first = notStored + unknown == 0 ? null : Objects.requireNonNullElse(first, failure);
    }

    synchronized void report() {
        if (first != null) {
            String message = "of the records whose futures nobody looked at, " + notStored + " were not stored and "
                    + unknown + " are unknown: " + first.getMessage();
            throw (FlushException) new FlushException(message, notStored, unknown).initCause(first);
        }
    }
}
