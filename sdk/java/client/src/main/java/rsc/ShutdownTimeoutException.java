package rsc;

/** A consumer stopped at its deadline. What was not committed will be delivered again. */
public final class ShutdownTimeoutException extends RscException {
    private static final long serialVersionUID = 1;

    /** Makes one with this cause as its message. */
    public ShutdownTimeoutException(String message) {
        super(message);
    }
}
