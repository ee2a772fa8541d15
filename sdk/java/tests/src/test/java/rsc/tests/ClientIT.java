package rsc.tests;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatExceptionOfType;

import java.io.IOException;
import java.time.Duration;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.logging.Level;
import java.util.logging.LogRecord;
import java.util.logging.Logger;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;
import rsc.AuthException;
import rsc.Client;
import rsc.ClosedException;
import rsc.ConfigException;
import rsc.Consumer;
import rsc.Metric;
import rsc.NamedProducer;
import rsc.NotFoundException;
import rsc.Producer;
import rsc.ProducerRecord;
import rsc.Receipt;
import rsc.RscException;
import rsc.junit.Cluster;

class ClientIT extends OnCluster {
    @Test
    void badInputNamesItsCause(Cluster cluster) {
        fails(NotFoundException.class, "rscctl stream create absent", () -> client.producer("absent"));
        fails(ConfigException.class, "no spaces", () -> client.producer("no spaces"));
        fails(
                ConfigException.class,
                "batch",
                () -> client.producerBuilder("orders").batchRecords(-1).start());
        fails(
                ConfigException.class,
                "timeout",
                () -> client.producerBuilder("orders")
                        .timeout(Duration.ofSeconds(-1))
                        .start());
        fails(ConfigException.class, "payload", () -> ProducerRecord.of("a", "").withField("payload", ""));
        fails(
                NotFoundException.class,
                "rscctl group create",
                () -> client.consumer("orders", "absent").start(message -> {}));
        fails(
                ConfigException.class,
                "parallelism",
                () -> billing().parallelism(0).start(message -> {}));
        fails(ConfigException.class, "threads", () -> billing().threads(0).start(message -> {}));
        fails(ConfigException.class, "initialShardCount", () -> admin.createStream("bills", -1));
        fails(AuthException.class, "not signed in", () -> {
            try (Client stranger = Client.builder()
                    .url(cluster.url())
                    .redis(cluster.redis())
                    .token("wrong")
                    .connect()) {
                stranger.admin().streams();
            }
        });
    }

    private static void fails(Class<? extends RscException> type, String cause, Runnable call) {
        assertThatExceptionOfType(type).isThrownBy(call::run).withMessageContaining(cause);
    }

    @Test
    void closingAClientClosesAllThatItMade() {
        Producer producer = client.producer("orders");
        NamedProducer named = client.namedProducer("orders", "import");
        Consumer consumer = billing().start(message -> {});
        CompletableFuture<Receipt> sent = producer.send("a", "in time");
        client.close();
        client.close();

        assertThat(sent).isCompleted();
        assertThat(consumer.isRunning()).isFalse();
        Stream.<Runnable>of(
                        () -> producer.send("a", "late").join(),
                        () -> client.admin().streams(),
                        () -> named.send(1, "a", "late"),
                        () -> client.producer("orders"),
                        () -> client.namedProducer("orders", "late"),
                        () -> client.peek("orders").start(),
                        () -> billing().start(message -> {}))
                .forEach(call -> fails(ClosedException.class, "closed", call));
        Stream.<Runnable>of(producer::close, named::close, consumer::stop, consumer::close)
                .forEach(Runnable::run);
    }

    @Test
    void aFailureIsLoggedWithItsExceptionAndSoAreRustsLines() {
        List<LogRecord> lines = new CopyOnWriteArrayList<>();
        Logger logger = Logger.getLogger("rsc");
        java.util.logging.Handler capture = new java.util.logging.StreamHandler() {
            @Override
            public synchronized void publish(LogRecord line) {
                lines.add(line);
            }
        };
        logger.addHandler(capture);
        try {
            IOException failure = new IOException("no such customer");
            fill("a1");
            runUntil(
                    billing().maxAttempts(4).start(message -> {
                        throw failure;
                    }),
                    () -> lag() == 0);
            assertThat(lines)
                    .filteredOn(line -> failure.equals(line.getThrown()))
                    .hasSize(1);
            until(() -> lines.stream()
                    .anyMatch(line -> line.getThrown() == null
                            && line.getLevel().equals(Level.WARNING)
                            && line.getLoggerName().equals("rsc.consumer")
                            && line.getMessage().contains("no such customer")));
        } finally {
            logger.removeHandler(capture);
        }
    }

    @Test
    void theMetricsCountRecords() {
        admin.createStream("measured", 1);
        try (Producer measured = client.producer("measured")) {
            Stream.of(measured.send("a", "1"), measured.send("a", "2")).forEach(CompletableFuture::join);
            List<Metric> metrics = Client.metrics().stream()
                    .filter(it -> it.labels().containsValue("measured"))
                    .toList();
            assertThat(metrics).anyMatch(it -> it.type() == Metric.Type.COUNTER && it.value() == 2);
            assertThat(metrics)
                    .filteredOn(it -> it.type() == Metric.Type.HISTOGRAM)
                    .isNotEmpty()
                    .allSatisfy(histogram -> assertThat(
                                    List.copyOf(histogram.buckets().values()))
                            .isSorted()
                            .endsWith(histogram.count()));
        }
    }
}
