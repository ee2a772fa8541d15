package rsc.bench;

import java.util.Collection;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.Future;
import java.util.concurrent.TimeUnit;
import java.util.stream.IntStream;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.consumer.ConsumerRebalanceListener;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/** Kafka's clients, set as in {@code kafka/Clients.java}: an idempotent producer, and automatic commits. */
final class Kafka implements Side {
    private static final Map<String, Object> PRODUCER = Map.of(
            "enable.idempotence",
            "true",
            "acks",
            "all",
            "buffer.memory",
            128 << 20,
            "compression.zstd.level",
            1,
            "send.buffer.bytes",
            -1);
    private static final Map<String, Object> CONSUMER = Map.of(
            "auto.offset.reset",
            "earliest",
            "max.poll.records",
            10_000,
            "max.partition.fetch.bytes",
            4 << 20,
            "receive.buffer.bytes",
            -1);

    private final String topic;
    private final Records records;
    private final Admin admin;
    private final KafkaProducer<byte[], byte[]> producer;
    private final KafkaConsumer<byte[], byte[]> consumer;
    private final PollLoop loop = new PollLoop();
    private volatile long assignedAt;

    Kafka(Request request, Records records) throws Exception {
        this.records = records;
        topic = request.stream();
        Map<String, Object> broker = Map.of("bootstrap.servers", Objects.requireNonNull(request.broker()));
        // In the first round, this waits for the broker to start.
        admin = Admin.create(merged(broker, Map.of("default.api.timeout.ms", (int) STALL.toMillis())));
        admin.createTopics(List.of(new NewTopic(topic, SHARDS, (short) 1)))
                .all()
                .get();

        var sends = merged(broker, PRODUCER, Map.of("compression.type", request.variant(), "linger.ms", 0));
        var reads = merged(broker, CONSUMER, Map.of("group.id", topic));
        if (!request.isOneAtATime()) {
            sends.putAll(Map.of("batch.size", 256 << 10, "linger.ms", 20));
            reads.putAll(Map.of("fetch.min.bytes", 64 << 10, "fetch.max.wait.ms", 10));
        }
        producer = new KafkaProducer<>(sends, new ByteArraySerializer(), new ByteArraySerializer());
        consumer = new KafkaConsumer<>(reads, new ByteArrayDeserializer(), new ByteArrayDeserializer());
        // An empty record in each partition, so that no set-up is left for the timed part.
        for (int partition = 0; partition < SHARDS; partition++) {
            producer.send(new ProducerRecord<>(topic, partition, null, new byte[0]));
        }
        producer.flush();
    }

    @SafeVarargs
    private static Map<String, Object> merged(Map<String, Object>... parts) {
        var settings = new HashMap<String, Object>();
        for (var part : parts) {
            settings.putAll(part);
        }
        return settings;
    }

    @Override
    public void sendAll() {
        for (int number = 0; number < records.count(); number++) {
            send(number);
        }
        producer.flush();
    }

    @Override
    public Future<?> send(int number) {
        return producer.send(new ProducerRecord<>(topic, records.keyBytes(number), records.payload(number)));
    }

    @Override
    public long consume(Arrivals arrivals) throws InterruptedException {
        consumer.subscribe(List.of(topic), new ConsumerRebalanceListener() {
            @Override
            public void onPartitionsAssigned(Collection<TopicPartition> partitions) {
                assignedAt = System.nanoTime();
            }

            @Override
            public void onPartitionsRevoked(Collection<TopicPartition> partitions) {}
        });
        var unread = new CountDownLatch(SHARDS);
        loop.start(() -> {
            while (!loop.isStopping()) {
                for (var record : consumer.poll(POLL)) {
                    if (record.value().length == 0) {
                        unread.countDown();
                    } else {
                        arrivals.take(record.value());
                    }
                }
            }
            return null;
        });
        Main.require(unread.await(STALL.toSeconds(), TimeUnit.SECONDS), "a partition was not assigned");
        return assignedAt;
    }

    @Override
    public void finish() throws Exception {
        loop.stop();
        producer.close();
        var partitions = IntStream.range(0, SHARDS).mapToObj(partition -> new TopicPartition(topic, partition));
        var ends = consumer.endOffsets(partitions.toList()).values();
        long stored = ends.stream().mapToLong(end -> end).sum() - SHARDS;
        Main.require(stored == records.count(), records.count() + " were sent and " + stored + " stored");
        consumer.close();
        admin.deleteTopics(List.of(topic)).all().get();
        admin.close();
    }
}
