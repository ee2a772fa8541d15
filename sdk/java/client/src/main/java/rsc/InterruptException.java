package rsc;

/**
 * The thread was interrupted while it waited, and is still marked as interrupted. What it had asked for may have
 * happened.
 */
public final class InterruptException extends RscException {
    private static final long serialVersionUID = 1;

    /** Makes one with this cause as its message. */
    public InterruptException(String message) {
        super(message);
    }
}
