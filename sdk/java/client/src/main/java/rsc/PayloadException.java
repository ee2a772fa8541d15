package rsc;

/** A payload is not JSON, or does not fit the type. */
public final class PayloadException extends RscException {
    private static final long serialVersionUID = 1;

    /** Makes one with this cause as its message. */
    public PayloadException(String message) {
        super(message);
    }
}
