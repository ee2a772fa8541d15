package rsc;

import java.util.List;

/** Handles consecutive records of one shard. */
@FunctionalInterface
public interface BatchHandler {
    /**
     * The batch holds what has arrived, and is never empty. Returning acknowledges it, and an exception fails it, except
     * for what {@link Message#deadLetter} and {@link Message#retryAfter} have said.
     */
    void handle(List<Message> messages) throws Exception;
}
