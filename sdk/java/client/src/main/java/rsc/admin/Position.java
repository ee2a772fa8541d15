package rsc.admin;

/** An end of a stream. */
public enum Position {
    /** The oldest record that is still stored. */
    EARLIEST,
    /** The next record that is sent. */
    LATEST
}
