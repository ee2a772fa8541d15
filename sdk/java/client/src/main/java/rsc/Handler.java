package rsc;

/** Handles one record at a time. */
@FunctionalInterface
public interface Handler {
    /**
     * Returning acknowledges the record. After an exception it comes again, and no later record of its key comes
     * before it has succeeded.
     */
    void handle(Message message) throws Exception;
}
