package rsc;

/** Records are gone or damaged. */
public final class DataLossException extends RscException {
    private static final long serialVersionUID = 1;

    private final int shard;

    /** Makes one for this shard, or for -1. */
    public DataLossException(String message, int shard) {
        super(message);
        this.shard = shard;
    }

    /** The shard, for an {@code onDataLoss} callback. Otherwise it is -1. */
    public int shard() {
        return shard;
    }
}
