package rsc.admin;

/** Which of a group's records are handled in order. */
public enum GroupOrder {
    /** Those of a shard. A record that fails holds its shard up. */
    SHARD,
    /** Those of a key. A record that fails holds only its key up. */
    KEY
}
