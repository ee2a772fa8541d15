package rsc;

/** No such stream, group or other object. */
public final class NotFoundException extends RefusedException {
    private static final long serialVersionUID = 1;

    /** Makes one with this cause as its message. */
    public NotFoundException(String message) {
        super(message);
    }
}
