package rsc;

/** The object is closed, or the delivery is already settled. */
public final class ClosedException extends RscException {
    private static final long serialVersionUID = 1;

    /** Makes one with this cause as its message. */
    public ClosedException(String message) {
        super(message);
    }
}
