package rsc;

/** A send did not succeed. */
public abstract class SendException extends RscException {
    private static final long serialVersionUID = 1;

    SendException(String message) {
        super(message);
    }
}
