package rsc;

/** A named producer's input differs from what an earlier run stored. */
public final class ConflictException extends RefusedException {
    private static final long serialVersionUID = 1;

    /** Makes one with this cause as its message. */
    public ConflictException(String message) {
        super(message);
    }
}
