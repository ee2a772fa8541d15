package rsc.admin;

import com.fasterxml.jackson.annotation.JsonAlias;
import java.util.List;
import org.jspecify.annotations.Nullable;

/**
 * A group with its members, and its progress in each shard.
 *
 * @param group the group
 * @param members its members, by id
 * @param shards every shard that Redis still holds, in order
 * @param obstacles why it is not moving, wholly or in part
 * @param totalLag the records that it has not acknowledged, or null if Redis did not tell
 */
public record GroupShards(
        GroupDescription group,
        List<Member> members,
        List<Shard> shards,
        List<Obstacle> obstacles,
        @Nullable Long totalLag) {
    /**
     * A member of the group.
     *
     * @param id its id
     * @param staticMember whether its shards wait for it while it restarts
     */
    public record Member(@JsonAlias("memberId") String id, boolean staticMember) {}

    /**
     * The group in one shard.
     *
     * @param index the shard's number
     * @param owner the id of the member that holds it, if any
     * @param position the group's position in it, as a record's id
     * @param lag the records that the group has not acknowledged, if known
     * @param deadLetters the group's dead letters from it, if known
     */
    public record Shard(
            @JsonAlias("shardIndex") int index,
            @Nullable String owner,
            @Nullable String position,
            @Nullable Long lag,
            @Nullable Long deadLetters) {}

    /**
     * Something that holds the group up.
     *
     * @param message the cause and the next step
     * @param shards the shards that it holds up, or none for all
     */
    public record Obstacle(String message, List<Integer> shards) {}
}
