package rsc;

/** The stream or group exists already. */
public final class AlreadyExistsException extends RefusedException {
    private static final long serialVersionUID = 1;

    /** Makes one with this cause as its message. */
    public AlreadyExistsException(String message) {
        super(message);
    }
}
