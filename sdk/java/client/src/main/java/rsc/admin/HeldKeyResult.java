package rsc.admin;

/**
 * The result of skipping records of a held key.
 *
 * @param skipped how many became dead letters
 * @param remaining how many the key still has
 */
public record HeldKeyResult(long skipped, long remaining) {}
