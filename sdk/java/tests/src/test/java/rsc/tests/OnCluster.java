package rsc.tests;

import java.time.Duration;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.concurrent.Callable;
import java.util.concurrent.CompletableFuture;
import org.awaitility.Awaitility;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.extension.ExtendWith;
import rsc.Admin;
import rsc.Client;
import rsc.Consumer;
import rsc.Peek;
import rsc.Producer;
import rsc.admin.GroupShards;
import rsc.junit.RscExtension;

/** Gives each test a client, the stream {@code orders} of one shard, and its group {@code billing}. */
@ExtendWith({JniCheck.class, RscExtension.class})
abstract class OnCluster {
    static final Duration PATIENCE = Duration.ofSeconds(60);

    Client client;
    Admin admin;

    @BeforeEach
    void createStreamAndGroup(Client client) {
        this.client = client;
        admin = client.admin();
        admin.createStream("orders", 1);
        admin.createGroup("orders", "billing");
    }

    Consumer.Builder billing() {
        return client.consumer("orders", "billing").retryBackoff(Duration.ofMillis(1), Duration.ofMillis(1));
    }

    /** Sends records whose first letter is their key. */
    void fill(String... records) {
        try (Producer orders = client.producer("orders")) {
            Arrays.stream(records)
                    .map(it -> orders.send(it.substring(0, 1), it))
                    .toList()
                    .forEach(CompletableFuture::join);
        }
    }

    List<String> stored(String stream) {
        return texts(client.peek(stream));
    }

    long lag() {
        return admin.lag("orders", "billing").orElseThrow();
    }

    List<GroupShards.Member> members() {
        return admin.groupShards("orders", "billing").members();
    }

    static List<String> texts(Peek.Builder builder) {
        try (Peek peek = builder.start()) {
            List<String> texts = new ArrayList<>();
            peek.forEach(record -> texts.add(record.text()));
            return texts;
        }
    }

    static void until(Callable<Boolean> condition) {
        Awaitility.await()
                .atMost(PATIENCE)
                .pollInterval(Duration.ofMillis(10))
                .pollInSameThread()
                .until(condition);
    }

    /** Lets a consumer run until the condition holds, and closes it. */
    static void runUntil(Consumer consumer, Callable<Boolean> condition) {
        try (consumer) {
            until(condition);
        }
    }
}
