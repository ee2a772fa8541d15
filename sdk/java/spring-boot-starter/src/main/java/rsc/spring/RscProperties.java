package rsc.spring;

import java.nio.file.Path;
import java.time.Duration;
import org.jspecify.annotations.Nullable;
import org.springframework.boot.context.properties.ConfigurationProperties;
import org.springframework.boot.context.properties.bind.DefaultValue;
import org.springframework.util.unit.DataSize;

/**
 * The {@code rsc.*} properties. They are named so that Spring binds the SDK's variables to them, as
 * {@code RSC_REDIS_CA} to {@code rsc.redis-ca}. One that is unset or blank leaves the SDK's default.
 *
 * @param url URLs of the coordinators, separated by commas. One reachable node is enough.
 * @param token Bearer token. If it is set, the username and password are not used.
 * @param username User to sign in as.
 * @param password Password of that user.
 * @param caFile File of PEM certificates to trust for the coordinators, in place of the system's.
 * @param redis URLs of the coordinators' Redis, separated by commas.
 * @param redisCa File of PEM certificates to trust for Redis, in place of the system's.
 * @param redisPasswordFile File with Redis's password, which is read for each new connection.
 * @param timeout Deadline of each call to the coordinators, retries included. 15s unless set.
 * @param seedsOnly Whether to use only the URLs given, and never the addresses that the nodes advertise.
 * @param listener Defaults of every listener.
 * @param producer Defaults of every producer.
 */
@ConfigurationProperties("rsc")
public record RscProperties(
        @Nullable String url,
        @Nullable String token,
        @Nullable String username,
        @Nullable String password,
        @Nullable Path caFile,
        @Nullable String redis,
        @Nullable Path redisCa,
        @Nullable Path redisPasswordFile,
        @Nullable Duration timeout,
        @DefaultValue("false") boolean seedsOnly,
        @DefaultValue Listener listener,
        @DefaultValue Producer producer) {

    /** Leaves out the connection, since any of its URLs may hold a password. */
    @Override
    public String toString() {
        return "RscProperties[listener=" + listener + ", producer=" + producer + "]";
    }

    /**
     * What a listener has unless its annotations say otherwise.
     *
     * @param autoStartup Whether listeners start with the application.
     * @param memberId Id of this process in its groups. Unless set, POD_IP or the host name, the process id and a
     *     random part. If set, a group can have only one listener in the application.
     * @param staticMember Whether a member keeps its shards while it restarts. Needs a member id.
     * @param concurrency Members that a listener joins its group as. 1 unless set.
     * @param parallelism Records of one shard that are handled at once, each with another key. Unless set, 1,
     *     or 1024 for a listener that takes a Delivery.
     * @param threads Most calls of one listener at once. Unless set, concurrency times parallelism up to 256, or
     *     concurrency for a listener that takes a Delivery.
     * @param pollBatchSize Most records in one read, and in one batch. 500 unless set.
     * @param maxAttempts Attempts before a record becomes a dead letter. Unless set, it is retried without end.
     * @param backoff Pause before the first retry, which then doubles. 100ms unless set.
     * @param maxBackoff Longest pause before a retry. 10s unless set.
     * @param processingTimeout Time that a call may take before the shards go to other members. 5m unless set.
     * @param shutdownTimeout Longest that leaving a group takes. 25s unless set.
     */
    public record Listener(
            @DefaultValue("true") boolean autoStartup,
            @Nullable String memberId,
            @DefaultValue("false") boolean staticMember,
            @Nullable Integer concurrency,
            @Nullable Integer parallelism,
            @Nullable Integer threads,
            @Nullable Integer pollBatchSize,
            @Nullable Integer maxAttempts,
            @Nullable Duration backoff,
            @Nullable Duration maxBackoff,
            @Nullable Duration processingTimeout,
            @Nullable Duration shutdownTimeout) {}

    /**
     * What a {@link StreamProducer} has unless its bean says otherwise.
     *
     * @param timeout Deadline of one record, buffering and retries included. 2m unless set.
     * @param batchRecords Most records in a batch. 500 unless set.
     * @param batchBytes Largest batch. 512KB unless set.
     * @param bufferRecords Most records that may await their outcome. 32768 unless set.
     * @param bufferBytes Most bytes that may await their outcome. 32MB unless set.
     * @param stopOnFailure Whether a producer sends nothing after a failure, so that a key's records have no gap.
     */
    public record Producer(
            @Nullable Duration timeout,
            @Nullable Integer batchRecords,
            @Nullable DataSize batchBytes,
            @Nullable Integer bufferRecords,
            @Nullable DataSize bufferBytes,
            @DefaultValue("false") boolean stopOnFailure) {}
}
