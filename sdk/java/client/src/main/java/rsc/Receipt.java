package rsc;

/**
 * Where a record is stored.
 *
 * @param shard its shard
 * @param idMillis the first part of its id: the time by Redis's clock at which it was stored
 * @param idSequence the second part
 */
public record Receipt(int shard, long idMillis, long idSequence) {
    /** Its id within the shard, as Redis writes it. */
    public String id() {
        return Long.toUnsignedString(idMillis) + "-" + Long.toUnsignedString(idSequence);
    }
}
