package rsc;

/** Records failed, and nobody had asked for their outcomes before a flush or a close. The first is the cause. */
public final class FlushException extends SendException {
    private static final long serialVersionUID = 1;

    private final long notStored;
    private final long unknown;

    FlushException(String message, long notStored, long unknown) {
        super(message);
        this.notStored = notStored;
        this.unknown = unknown;
    }

    /** How many are certainly not stored. */
    public long notStored() {
        return notStored;
    }

    /** How many may be stored. */
    public long unknown() {
        return unknown;
    }
}
