package rsc;

/** A newer consumer has joined with this member id, or a newer producer has taken this name. */
public final class SupersededException extends RscException {
    private static final long serialVersionUID = 1;

    /** Makes one with this cause as its message. */
    public SupersededException(String message) {
        super(message);
    }
}
