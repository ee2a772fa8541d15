package rsc;

import java.util.List;

/** Handles consecutive records of one shard, which succeed or fail together. */
@FunctionalInterface
public interface BatchHandler {
    /** The batch holds what has arrived, and is never empty. Returning acknowledges all of it. */
    void handle(List<Message> messages) throws Exception;
}
