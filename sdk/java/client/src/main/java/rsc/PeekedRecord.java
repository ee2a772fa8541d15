package rsc;

/** A record that was read without a group. */
public final class PeekedRecord extends RecordView {
    private final Receipt place;

    PeekedRecord(Receipt place, byte[] frame, int start) {
        super(frame, start);
        this.place = place;
    }

    /** The shard that holds it. */
    public int shard() {
        return place.shard();
    }

    /** Its id within that shard. */
    public String id() {
        return place.id();
    }

    @Override
    public String toString() {
        return "PeekedRecord[shard=" + shard() + ", id=" + id() + "]";
    }
}
