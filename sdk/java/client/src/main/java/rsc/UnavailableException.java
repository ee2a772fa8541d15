package rsc;

/** The coordinators or Redis are down or busy. The same call may succeed later. */
public final class UnavailableException extends RscException {
    private static final long serialVersionUID = 1;

    /** Makes one with this cause as its message. */
    public UnavailableException(String message) {
        super(message);
    }
}
