package rsc.admin;

/** How a stream stores its records. */
public enum StreamFormat {
    /** One Redis entry for each record, which any Redis client can read. */
    PLAIN,
    /** Many records in one entry, which is faster and smaller. */
    PACKED
}
