package rsc.admin;

/**
 * What moving a group changes.
 *
 * @param replayed acknowledged records that the group would get again
 * @param skipped unacknowledged records that it would never get
 * @param uncountedShards shards that were not counted to the end in time; if there are any, the numbers are too low
 */
public record SeekEstimate(long replayed, long skipped, int uncountedShards) {}
