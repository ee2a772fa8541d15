package rsc;

/** A shard was lost before an acknowledgement was committed. The record may come again. */
public final class NotCommittedException extends RscException {
    private static final long serialVersionUID = 1;

    /** Makes one with this cause as its message. */
    public NotCommittedException(String message) {
        super(message);
    }
}
