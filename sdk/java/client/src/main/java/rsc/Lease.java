package rsc;

/**
 * One member's grant of one shard, or of some of its keys.
 *
 * @param member who holds it
 * @param shard the shard
 * @param firstKeyHash the first of its key hashes, of 0 to 65535; only members of a group ordered by key get less than
 *     all
 * @param lastKeyHash the last of them
 * @param generation the generation of the stream that it is for; after a reshard every shard is granted anew
 * @param fencingToken see {@link Message#fencingToken}
 */
public record Lease(String member, int shard, int firstKeyHash, int lastKeyHash, long generation, long fencingToken) {}
