package rsc;

/** The record may be stored. Sending it again may duplicate it. */
public final class OutcomeUnknownException extends SendException {
    private static final long serialVersionUID = 1;

    /** Makes one with this cause as its message. */
    public OutcomeUnknownException(String message) {
        super(message);
    }
}
