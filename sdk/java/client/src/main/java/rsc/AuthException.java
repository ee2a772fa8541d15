package rsc;

/** The token or password is missing, wrong or expired, or its roles do not allow the call. */
public final class AuthException extends RefusedException {
    private static final long serialVersionUID = 1;

    /** Makes one with this cause as its message. */
    public AuthException(String message) {
        super(message);
    }
}
