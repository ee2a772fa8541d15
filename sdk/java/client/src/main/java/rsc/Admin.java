package rsc;

import static java.nio.charset.StandardCharsets.UTF_8;

import com.fasterxml.jackson.annotation.JsonSetter;
import com.fasterxml.jackson.annotation.Nulls;
import java.time.Instant;
import java.util.Base64;
import java.util.Collection;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.OptionalLong;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;
import rsc.admin.DeadLetter;
import rsc.admin.DeadLettersResult;
import rsc.admin.GroupDescription;
import rsc.admin.GroupSettings;
import rsc.admin.GroupShards;
import rsc.admin.Health;
import rsc.admin.HeldKey;
import rsc.admin.HeldKeyResult;
import rsc.admin.Position;
import rsc.admin.SeekEstimate;
import rsc.admin.StreamDescription;
import rsc.admin.StreamSettings;
import tools.jackson.databind.DeserializationFeature;
import tools.jackson.databind.JsonNode;
import tools.jackson.databind.MapperFeature;
import tools.jackson.databind.cfg.DateTimeFeature;
import tools.jackson.databind.json.JsonMapper;

/**
 * Manages streams and groups. It is thread-safe, and each call blocks until the coordinator has answered.
 *
 * <p>A change is retried under one request id, so it acts once. After an {@link UnavailableException} it may or may not
 * have been made.
 */
public final class Admin {
    private static final int DEFAULT_LIMIT = 1000;

    /** The API gives times in milliseconds, spells some constants as {@code push-back}, and omits empty lists. */
    private static final JsonMapper REPLIES = JsonMapper.builder()
            .disable(DateTimeFeature.READ_DATE_TIMESTAMPS_AS_NANOSECONDS)
            .disable(DeserializationFeature.FAIL_ON_NULL_FOR_PRIMITIVES)
            .enable(MapperFeature.ACCEPT_CASE_INSENSITIVE_ENUMS)
            .withConfigOverride(List.class, it -> it.setNullHandling(JsonSetter.Value.forValueNulls(Nulls.AS_EMPTY)))
            .build();

    private final Client client;

    Admin(Client client) {
        this.client = client;
    }

    /** Every stream, by name. */
    public List<StreamDescription> streams() {
        return List.of(call("streams", "", "", null, StreamDescription[].class));
    }

    /** Describes a stream. */
    public StreamDescription stream(String stream) {
        return call("stream", stream, "", null, StreamDescription.class);
    }

    /** Creates a stream with the default settings. */
    public StreamDescription createStream(String stream, int shards) {
        return createStream(stream, shards, StreamSettings.of());
    }

    /** Creates a stream, or throws {@link AlreadyExistsException}. */
    public StreamDescription createStream(String stream, int shards, StreamSettings settings) {
        Map<String, Object> body = new HashMap<>(settings.toMap());
        body.put("initialShardCount", shards);
        return call("create_stream", stream, "", body, StreamDescription.class);
    }

    /** Creates a stream with the default settings. One that exists is left as it is. */
    public StreamDescription createStreamIfAbsent(String stream, int shards) {
        return createStreamIfAbsent(stream, shards, StreamSettings.of());
    }

    /**
     * Creates a stream. One that exists is left as it is, whatever its shards and settings.
     *
     * @throws AlreadyExistsException if Redis has its keys, but it has not been adopted
     */
    public StreamDescription createStreamIfAbsent(String stream, int shards, StreamSettings settings) {
        try {
            return createStream(stream, shards, settings);
        } catch (AlreadyExistsException exists) {
            return existing(exists, () -> stream(stream));
        }
    }

    /** Changes the settings given. Running producers and consumers need no restart. */
    public StreamDescription updateStream(String stream, StreamSettings settings) {
        if (settings.toMap().containsKey("keyLayout")) {
            throw new IllegalArgumentException("a stream's key layout can be set only at its creation");
        }
        return call("update_stream", stream, "", settings.toMap(), StreamDescription.class);
    }

    /** Deletes a stream with its groups and records, unless a group has live members. */
    public void deleteStream(String stream) {
        client.adminCall("delete_stream", stream, "", Map.of("force", false));
    }

    /** Deletes a stream with its groups and records, even if they have live members. */
    public void forceDeleteStream(String stream) {
        client.adminCall("delete_stream", stream, "", Map.of("force", true));
    }

    /** Changes the number of shards, and returns once producers use the new ones. */
    public void scale(String stream, int shards) {
        client.adminCall("scale", stream, "", Map.of("shards", shards, "wait", true));
    }

    /** Starts a change of the number of shards, and does not wait for it. */
    public void startScaling(String stream, int shards) {
        client.adminCall("scale", stream, "", Map.of("shards", shards, "wait", false));
    }

    /** A stream's groups, by name. */
    public List<GroupDescription> groups(String stream) {
        return List.of(call("groups", stream, "", null, GroupDescription[].class));
    }

    /** Describes a group. */
    public GroupDescription group(String stream, String group) {
        return call("group", stream, group, null, GroupDescription.class);
    }

    /** A group with its members, and the owner, position and lag of each shard. */
    public GroupShards groupShards(String stream, String group) {
        return call("group_shards", stream, group, null, GroupShards.class);
    }

    /** The number of records that a group has not acknowledged. It is empty if Redis did not tell. */
    public OptionalLong lag(String stream, String group) {
        Long lag = groupShards(stream, group).totalLag();
        return lag == null ? OptionalLong.empty() : OptionalLong.of(lag);
    }

    /** Creates a group that starts at the earliest record, and its stream too if that is new. */
    public GroupDescription createGroup(String stream, String group) {
        return createGroup(stream, group, GroupSettings.of());
    }

    /**
     * Creates a group, and its stream too if that is new, or throws {@link AlreadyExistsException}.
     *
     * <p>A Redis group of that name that was never adopted is taken over and <b>moved</b> to
     * {@link GroupSettings#startFrom}, by default the earliest record, even while another program reads from it.
     */
    public GroupDescription createGroup(String stream, String group, GroupSettings settings) {
        Map<String, Object> body = new HashMap<>(settings.toMap());
        body.putIfAbsent("startFrom", "earliest");
        return call("create_group", stream, group, body, GroupDescription.class);
    }

    /** Creates a group that starts at the earliest record, as {@link #createGroupIfAbsent(String, String, GroupSettings)} does. */
    public GroupDescription createGroupIfAbsent(String stream, String group) {
        return createGroupIfAbsent(stream, group, GroupSettings.of());
    }

    /**
     * Creates a group. One that the coordinator knows is left as it is, whatever its settings.
     *
     * <p>A Redis group that was never adopted counts as absent. It is <b>moved</b> to {@link GroupSettings#startFrom},
     * by default the earliest record, so its records come again. Adopt it first to keep its position.
     */
    public GroupDescription createGroupIfAbsent(String stream, String group, GroupSettings settings) {
        try {
            return createGroup(stream, group, settings);
        } catch (AlreadyExistsException exists) {
            return existing(exists, () -> group(stream, group));
        }
    }

    /** Changes the settings given, also while the group runs. */
    public GroupDescription updateGroup(String stream, String group, GroupSettings settings) {
        if (settings.toMap().containsKey("startFrom")) {
            throw new IllegalArgumentException("startFrom can be set only at a group's creation; move it with seek");
        }
        return call("update_group", stream, group, settings.toMap(), GroupDescription.class);
    }

    /** Deletes a group, unless it has live members. */
    public void deleteGroup(String stream, String group) {
        client.adminCall("delete_group", stream, group, Map.of("force", false));
    }

    /** Deletes a group, even if it has live members. */
    public void forceDeleteGroup(String stream, String group) {
        client.adminCall("delete_group", stream, group, Map.of("force", true));
    }

    /** Moves a group to an end of its stream, also while it runs. */
    public void seek(String stream, String group, Position to) {
        client.adminCall("seek", stream, group, Map.of("to", to.name()));
    }

    /** Moves a group to the first record stored at a time or later, by Redis's clock. */
    public void seek(String stream, String group, Instant to) {
        client.adminCall("seek", stream, group, Map.of("to", "TIME", "time", to.toString()));
    }

    /** Counts what {@link #seek(String, String, Position)} would replay and skip, and changes nothing. */
    public SeekEstimate estimateSeek(String stream, String group, Position to) {
        return estimate(stream, group, Map.of("to", to.name(), "dryRun", true));
    }

    /** Counts what {@link #seek(String, String, Instant)} would replay and skip, and changes nothing. */
    public SeekEstimate estimateSeek(String stream, String group, Instant to) {
        return estimate(stream, group, Map.of("to", "TIME", "time", to.toString(), "dryRun", true));
    }

    /** Revokes all of a group's shards until {@link #resume}. */
    public void pause(String stream, String group) {
        client.adminCall("pause", stream, group, null);
    }

    /** Lets a paused group read again. */
    public void resume(String stream, String group) {
        client.adminCall("resume", stream, group, null);
    }

    /** Removes and fences a member, without waiting for its lease. One that is alive joins again. */
    public void evict(String stream, String group, String member) {
        client.adminCall("evict", stream, group, member);
    }

    /** Makes a record a dead letter, so that the group goes on without it. */
    public void skip(String stream, String group, int shard, String recordId, String reason) {
        client.adminCall("skip", stream, group, Map.of("shardIndex", shard, "recordId", recordId, "reason", reason));
    }

    /** Up to 1,000 of a group's dead letters, without their records. */
    public List<DeadLetter> deadLetters(String stream, String group) {
        return deadLetters(stream, group, DEFAULT_LIMIT);
    }

    /** Up to {@code limit} of a group's dead letters, without their records. */
    public List<DeadLetter> deadLetters(String stream, String group, int limit) {
        return List.of(call("dead_letters", stream, group, Map.of("limit", limit), DeadLetter[].class));
    }

    /** One dead letter, with its record. */
    public OpenedDeadLetter deadLetter(String stream, String group, String id) {
        JsonNode opened = client.adminCall("dead_letter", stream, group, id);
        Map<String, byte[]> fields = new LinkedHashMap<>();
        for (JsonNode field : opened.path("fields")) {
            fields.putIfAbsent(new String(decode(field.path("name")), UTF_8), decode(field.path("value")));
        }
        byte[] payload = fields.remove("payload");
        ProducerRecord record = ProducerRecord.of(null, payload == null ? new byte[0] : payload)
                .withKey(opened.hasNonNull("key") ? decode(opened.path("key")) : null);
        for (Map.Entry<String, byte[]> field : fields.entrySet()) {
            record = record.withField(field.getKey(), field.getValue());
        }
        return new OpenedDeadLetter(REPLIES.treeToValue(opened.path("letter"), DeadLetter.class), record);
    }

    /** Sends dead letters to their group again. */
    public DeadLettersResult redrive(String stream, String group, Collection<String> ids) {
        return call("redrive", stream, group, ids, DeadLettersResult.class);
    }

    /** Deletes dead letters for good. */
    public DeadLettersResult purge(String stream, String group, Collection<String> ids) {
        return call("purge", stream, group, ids, DeadLettersResult.class);
    }

    /** Up to 1,000 of the keys that a group has set aside while they fail or wait. */
    public List<HeldKey> heldKeys(String stream, String group) {
        return heldKeys(stream, group, DEFAULT_LIMIT);
    }

    /** Up to {@code limit} of the keys that a group has set aside while they fail or wait. */
    public List<HeldKey> heldKeys(String stream, String group, int limit) {
        return List.of(call("held_keys", stream, group, Map.of("limit", limit), HeldKey[].class));
    }

    /** Has a held key's first record tried now. */
    public void retryHeldKey(String stream, String group, String key) {
        retryHeldKey(stream, group, key.getBytes(UTF_8));
    }

    /** Has a held key's first record tried now. */
    public void retryHeldKey(String stream, String group, byte[] key) {
        client.adminCall("retry_held_key", stream, group, Map.of("keyBase64", encode(key)));
    }

    /** Makes a held key's first record a dead letter or, with {@code all}, every record that it has now. */
    public HeldKeyResult skipHeldKey(String stream, String group, String key, boolean all) {
        return skipHeldKey(stream, group, key.getBytes(UTF_8), all);
    }

    /** Makes a held key's first record a dead letter or, with {@code all}, every record that it has now. */
    public HeldKeyResult skipHeldKey(String stream, String group, byte[] key, boolean all) {
        return call("skip_held_key", stream, group, Map.of("keyBase64", encode(key), "all", all), HeldKeyResult.class);
    }

    /** The health of the coordinators and of Redis. */
    public Health health() {
        return call("health", "", "", null, Health.class);
    }

    /** What is in the way may be only in Redis, and then the first error says so. */
    private static <T> T existing(AlreadyExistsException exists, Supplier<T> lookup) {
        try {
            return lookup.get();
        } catch (NotFoundException absent) {
            throw exists;
        }
    }

    private <T> T call(String method, String stream, String group, @Nullable Object body, Class<T> reply) {
        return REPLIES.treeToValue(client.adminCall(method, stream, group, body), reply);
    }

    private SeekEstimate estimate(String stream, String group, Map<String, Object> body) {
        return REPLIES.treeToValue(client.adminCall("seek", stream, group, body).path("estimate"), SeekEstimate.class);
    }

    private static String encode(byte[] bytes) {
        return Base64.getEncoder().encodeToString(bytes);
    }

    private static byte[] decode(JsonNode text) {
        return Base64.getDecoder().decode(text.asString());
    }
}
