package rsc;

/** The coordinator or Redis refused the call. Trying again will not help. */
public class RefusedException extends RscException {
    private static final long serialVersionUID = 1;

    /** Makes one with this cause as its message. */
    public RefusedException(String message) {
        super(message);
    }
}
