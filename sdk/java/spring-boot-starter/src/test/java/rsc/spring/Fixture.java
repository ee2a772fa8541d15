package rsc.spring;

import static org.assertj.core.api.Assertions.assertThat;

import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicInteger;
import org.awaitility.Awaitility;
import org.awaitility.core.ThrowingRunnable;
import org.junit.jupiter.api.BeforeEach;
import org.springframework.boot.autoconfigure.AutoConfigurations;
import org.springframework.boot.jackson.autoconfigure.JacksonAutoConfiguration;
import org.springframework.boot.test.context.runner.ApplicationContextRunner;
import rsc.Admin;
import rsc.Client;
import rsc.PeekedRecord;
import rsc.Producer;
import rsc.admin.DeadLetter;
import rsc.junit.Cluster;

/** Gives each test the stream {@code ${in}}, with one shard and the group {@code g}, and an application to run. */
abstract class Fixture {
    static final Cluster CLUSTER = Cluster.shared();
    static final Client CLIENT = CLUSTER.client();
    static final Admin ADMIN = CLIENT.admin();
    static final Duration PATIENCE = Duration.ofSeconds(60);
    private static final AtomicInteger STREAMS = new AtomicInteger();

    record Order(String customer, long totalCents) {}

    /** A listener's bean, which notes what it is called with. */
    @StreamConfiguration(streamPrefix = "${in}", groupId = "g", backoff = "1ms")
    abstract static class Probe {
        private final BlockingQueue<Object> seen = new LinkedBlockingQueue<>();

        void see(Object value) {
            seen.add(value);
        }

        List<Object> take(int count) throws InterruptedException {
            List<Object> values = new ArrayList<>();
            while (values.size() < count) {
                Object value = seen.poll(PATIENCE.toSeconds(), TimeUnit.SECONDS);
                assertThat(value).as("the call after %s", values).isNotNull();
                values.add(value);
            }
            return values;
        }
    }

    final String in = "in-" + STREAMS.incrementAndGet();
    final String out = in + "-out";

    @BeforeEach
    void createStream() {
        ADMIN.createStream(in, 1);
        ADMIN.createGroup(in, "g");
    }

    ApplicationContextRunner unconnected(Class<?>... beans) {
        return new ApplicationContextRunner()
                .withConfiguration(AutoConfigurations.of(RscAutoConfiguration.class, JacksonAutoConfiguration.class))
                .withPropertyValues("in=" + in, "out=" + out)
                .withUserConfiguration(beans);
    }

    ApplicationContextRunner application(Class<?>... beans) {
        return unconnected(beans)
                .withPropertyValues(
                        "rsc.url=" + CLUSTER.url(), "rsc.token=" + CLUSTER.token(), "rsc.redis=" + CLUSTER.redis());
    }

    /** Sends payloads under the key {@code k}. */
    @SuppressWarnings("FutureReturnValueIgnored") // Closing reports a failure.
    void send(String... payloads) {
        try (Producer producer = CLIENT.producer(in)) {
            List.of(payloads).forEach(payload -> producer.send("k", payload));
        }
    }

    static String order(long cents) {
        return "{\"customer\":\"ada\",\"totalCents\":" + cents + "}";
    }

    static List<PeekedRecord> records(String stream) {
        try (var peek = CLIENT.peek(stream).start()) {
            List<PeekedRecord> records = new ArrayList<>();
            peek.forEach(records::add);
            return records;
        }
    }

    /** Each record as {@code key=payload}. */
    static List<String> contents(String stream) {
        return records(stream).stream().map(it -> it.key() + "=" + it.text()).toList();
    }

    List<String> deadLetters() {
        return ADMIN.deadLetters(in, "g").stream().map(DeadLetter::error).toList();
    }

    void awaitNoLag() {
        eventually(() -> assertThat(ADMIN.lag(in, "g")).hasValue(0));
    }

    static void eventually(ThrowingRunnable assertion) {
        Awaitility.await()
                .atMost(PATIENCE)
                .pollDelay(Duration.ZERO)
                .pollInterval(Duration.ofMillis(30))
                .untilAsserted(assertion);
    }
}
