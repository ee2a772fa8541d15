package rsc;

/** The record is not stored and never will be. Sending it again cannot duplicate it. */
public final class NotStoredException extends SendException {
    private static final long serialVersionUID = 1;

    /** Makes one with this cause as its message. */
    public NotStoredException(String message) {
        super(message);
    }
}
