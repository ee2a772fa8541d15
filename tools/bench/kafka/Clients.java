import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Properties;
import java.util.concurrent.CompletableFuture;
import java.util.stream.IntStream;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.consumer.Consumer;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.Callback;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.Producer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/**
 * Kafka's side of rsc-bench: one producer and one member of a group, each on its own thread.
 *
 * <p>Its arguments are a broker's address, a file of records, and the numbers of partitions and of
 * copies. It prints the versions once the brokers are up. Then it runs a round for each codec that
 * is named on standard input, and prints its nanoseconds. Any failure ends the program.
 */
final class Clients {
  private static final Map<String, Object> PRODUCER =
      Map.of(
          "enable.idempotence",
          true,
          "acks",
          "all",
          "batch.size",
          256 << 10,
          "linger.ms",
          20,
          "buffer.memory",
          128 << 20,
          "compression.zstd.level",
          1,
          "send.buffer.bytes",
          -1);

  private static final Map<String, Object> CONSUMER =
      Map.of(
          "auto.offset.reset",
          "earliest",
          "max.poll.records",
          10_000,
          "fetch.min.bytes",
          64 << 10,
          "fetch.max.wait.ms",
          10,
          "max.partition.fetch.bytes",
          4 << 20,
          "receive.buffer.bytes",
          -1);

  /** How long a round may go without progress. */
  private static final Duration STALL = Duration.ofSeconds(60);

  private static final Duration POLL = Duration.ofMillis(100);

  // Each payload begins with {"order": and ten digits, which are the record's number above the
  // first.
  private static final int ORDER_START = 9;
  private static final int ORDER_END = 19;

  private final String broker;
  private final int partitions;
  private final short copies;
  private final List<byte[]> keys = new ArrayList<>();
  private final List<byte[]> payloads = new ArrayList<>();

  private Clients(String[] args) throws IOException {
    broker = args[0];
    partitions = Integer.parseInt(args[2]);
    copies = Short.parseShort(args[3]);
    var seen = new HashSet<String>();
    try (var lines = Files.lines(Path.of(args[1]))) {
      lines.forEach(
          line -> {
            var parts = line.split(" ", 2);
            // The records take the keys in turn.
            if (seen.add(parts[0])) {
              keys.add(parts[0].getBytes(UTF_8));
            }
            payloads.add(parts[1].getBytes(UTF_8));
          });
    }
  }

  public static void main(String[] args) {
    Thread.setDefaultUncaughtExceptionHandler((thread, error) -> fail(error));
    try {
      new Clients(args).serve();
    } catch (Exception error) {
      fail(error);
    }
  }

  private static void fail(Throwable error) {
    error.printStackTrace();
    Runtime.getRuntime().halt(1);
  }

  private static void require(boolean holds, String otherwise) {
    if (!holds) {
      throw new IllegalStateException(otherwise);
    }
  }

  private Map<String, Object> settings(Map<String, Object> common, String name, Object value) {
    var settings = new HashMap<>(common);
    settings.put("bootstrap.servers", broker);
    settings.put(name, value);
    return settings;
  }

  private void serve() throws Exception {
    try (var admin = Admin.create(settings(Map.of(), "reconnect.backoff.max.ms", 100));
        var input = new BufferedReader(new InputStreamReader(System.in, UTF_8))) {
      long deadline = System.nanoTime() + STALL.toNanos();
      while (admin.describeCluster().nodes().get().size() < copies) {
        require(System.nanoTime() < deadline, "a broker did not start");
        Thread.sleep(POLL.toMillis());
      }
      System.out.printf("Kafka %s on Java %d%n", version(), Runtime.version().feature());
      int rounds = 0;
      for (String codec; (codec = input.readLine()) != null; ) {
        var topic = "round-" + rounds++;
        admin.createTopics(List.of(new NewTopic(topic, partitions, copies))).all().get();
        long nanos = round(topic, codec);
        admin.deleteTopics(List.of(topic)).all().get();
        System.out.println(nanos);
      }
    }
  }

  private static String version() throws IOException {
    try (var file = Admin.class.getResourceAsStream("/kafka/kafka-version.properties")) {
      var properties = new Properties();
      properties.load(file);
      return properties.getProperty("version");
    }
  }

  private long round(String topic, String codec) {
    var bytesOut = new ByteArraySerializer();
    var bytesIn = new ByteArrayDeserializer();
    try (var producer =
            new KafkaProducer<>(settings(PRODUCER, "compression.type", codec), bytesOut, bytesOut);
        var consumer =
            new KafkaConsumer<>(settings(CONSUMER, "group.id", topic), bytesIn, bytesIn)) {
      consumer.subscribe(List.of(topic));
      prime(topic, producer, consumer);

      long start = System.nanoTime();
      var sending = CompletableFuture.runAsync(() -> send(topic, producer), Clients::onNewThread);
      receive(consumer);
      sending.join();
      long nanos = System.nanoTime() - start;

      consumer.commitSync();
      var ends = consumer.endOffsets(consumer.assignment()).values();
      long stored = ends.stream().mapToLong(end -> end).sum() - partitions;
      require(stored == payloads.size(), payloads.size() + " were sent and " + stored + " stored");
      return nanos;
    }
  }

  private static void onNewThread(Runnable work) {
    new Thread(work).start();
  }

  /** Passes one record through each partition, so that no set-up is left for the timed part. */
  private void prime(
      String topic, Producer<byte[], byte[]> producer, Consumer<byte[], byte[]> consumer) {
    for (int partition = 0; partition < partitions; partition++) {
      producer.send(new ProducerRecord<>(topic, partition, null, new byte[0]));
    }
    producer.flush();
    long deadline = System.nanoTime() + STALL.toNanos();
    for (int arrived = 0; arrived < partitions; arrived += consumer.poll(POLL).count()) {
      require(System.nanoTime() < deadline, "a partition was not assigned");
    }
  }

  private void send(String topic, Producer<byte[], byte[]> producer) {
    Callback check =
        (receipt, error) -> {
          if (error != null) {
            fail(error);
          }
        };
    for (int number = 0; number < payloads.size(); number++) {
      var key = keys.get(number % keys.size());
      producer.send(new ProducerRecord<>(topic, key, payloads.get(number)), check);
    }
    producer.flush();
  }

  /** Returns once every record has arrived whole, once, and in its key's order. */
  private void receive(Consumer<byte[], byte[]> consumer) {
    long firstOrder = order(payloads.get(0));
    int length = payloads.get(0).length;
    int[] due = IntStream.range(0, keys.size()).toArray();
    long deadline = System.nanoTime() + STALL.toNanos();
    for (int arrived = 0; arrived < payloads.size(); ) {
      var records = consumer.poll(POLL);
      for (var record : records) {
        int number = (int) (order(record.value()) - firstOrder);
        int key = number % due.length;
        if (number != due[key] || record.value().length != length) {
          throw new IllegalStateException(number + " arrived when " + due[key] + " was due");
        }
        due[key] += due.length;
      }
      arrived += records.count();
      if (!records.isEmpty()) {
        deadline = System.nanoTime() + STALL.toNanos();
      }
      require(System.nanoTime() < deadline, "records are missing");
    }
  }

  private static long order(byte[] payload) {
    long order = 0;
    for (int index = ORDER_START; index < ORDER_END; index++) {
      order = order * 10 + payload[index] - '0';
    }
    return order;
  }
}
