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
import java.util.concurrent.locks.LockSupport;
import java.util.function.IntConsumer;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import java.util.stream.LongStream;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.consumer.Consumer;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.apache.kafka.clients.producer.Callback;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.Producer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/**
 * Kafka's side of rsc-bench: one producer and one member of a group, each on its own thread, with
 * or without a transactional stage between them.
 *
 * <p>Its arguments are a broker's address, a file of records, and the numbers of partitions and of
 * copies. It prints the versions once the brokers are up. Then it runs a round for each line of
 * standard input, and prints its nanoseconds. A line is a codec, a codec and "in transactions" for
 * a backlog through a stage, or "latency" for each record's time through a stage. Any failure ends
 * the program.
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

  private static final Map<String, Object> TRANSACTIONAL_PRODUCER = Map.of("retry.backoff.ms", 5);

  private static final Map<String, Object> TRANSACTIONAL_CONSUMER =
      Map.of("isolation.level", "read_committed", "enable.auto.commit", false);

  private static final Map<String, Object> PROMPT_PRODUCER =
      Map.of("linger.ms", 0, "batch.size", 16 << 10);

  private static final Map<String, Object> PROMPT_CONSUMER =
      Map.of("fetch.min.bytes", 1, "fetch.max.wait.ms", 500);

  private static final Duration COMMIT_INTERVAL = Duration.ofMillis(100);

  /** The time between two sends when each record is timed. */
  private static final Duration GAP = Duration.ofMillis(1);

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
      for (String line; (line = input.readLine()) != null; ) {
        var topic = "round-" + rounds++;
        boolean latency = line.equals("latency");
        boolean staged = latency || line.endsWith(" in transactions");
        var codec = latency ? "none" : line.split(" ")[0];
        var topics = staged ? List.of(topic, topic + "-output") : List.of(topic);
        admin
            .createTopics(
                topics.stream().map(name -> new NewTopic(name, partitions, copies)).toList())
            .all()
            .get();
        long[] nanos =
            staged
                ? stageRound(topic, topics.get(1), codec, latency)
                : new long[] {round(topic, codec)};
        admin.deleteTopics(topics).all().get();
        System.out.println(
            LongStream.of(nanos).mapToObj(Long::toString).collect(Collectors.joining(" ")));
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
      prime(topic, producer);
      awaitPrimed(consumer);

      long start = System.nanoTime();
      var sending =
          CompletableFuture.runAsync(
              () -> send(topic, producer, number -> {}), Clients::onNewThread);
      receive(consumer, number -> {});
      sending.join();
      long nanos = System.nanoTime() - start;

      consumer.commitSync();
      var ends = consumer.endOffsets(consumer.assignment()).values();
      long stored = ends.stream().mapToLong(end -> end).sum() - partitions;
      require(stored == payloads.size(), payloads.size() + " were sent and " + stored + " stored");
      return nanos;
    }
  }

  /**
   * Returns the time of a backlog until its last commit or, for latency, that of each record until
   * it is read.
   */
  private long[] stageRound(String input, String output, String codec, boolean latency) {
    var sends = settings(PRODUCER, "compression.type", codec);
    var reads = new HashMap<>(CONSUMER);
    reads.putAll(TRANSACTIONAL_CONSUMER);
    if (latency) {
      sends.putAll(PROMPT_PRODUCER);
      reads.putAll(PROMPT_CONSUMER);
    }
    var emits = settings(sends, "transactional.id", input);
    emits.putAll(TRANSACTIONAL_PRODUCER);
    var bytesOut = new ByteArraySerializer();
    var bytesIn = new ByteArrayDeserializer();
    try (var source = new KafkaProducer<>(sends, bytesOut, bytesOut);
        var stageIn = new KafkaConsumer<>(settings(reads, "group.id", input), bytesIn, bytesIn);
        var stageOut = new KafkaProducer<>(emits, bytesOut, bytesOut);
        var reader = new KafkaConsumer<>(settings(reads, "group.id", output), bytesIn, bytesIn)) {
      stageIn.subscribe(List.of(input));
      reader.subscribe(List.of(output));
      prime(input, source);
      stageOut.initTransactions();
      stageOut.beginTransaction();
      prime(output, stageOut);
      stageOut.commitTransaction();
      awaitPrimed(stageIn);
      awaitPrimed(reader);

      Runnable stage = () -> copy(stageIn, stageOut, output);
      long[] nanos;
      if (latency) {
        nanos = timeEach(input, source, stage, reader);
      } else {
        send(input, source, number -> {});
        long start = System.nanoTime();
        stage.run();
        nanos = new long[] {System.nanoTime() - start};
        receive(reader, number -> {});
      }
      requireNoMore(reader);
      return nanos;
    }
  }

  /** Sends on a schedule, and times each record from when it was due. */
  private long[] timeEach(
      String input,
      Producer<byte[], byte[]> source,
      Runnable stage,
      Consumer<byte[], byte[]> reader) {
    long start = System.nanoTime();
    long[] due =
        LongStream.rangeClosed(1, payloads.size())
            .map(turn -> start + turn * GAP.toNanos())
            .toArray();
    IntConsumer untilDue =
        number -> {
          for (long left; (left = due[number] - System.nanoTime()) > 0; ) {
            LockSupport.parkNanos(left);
          }
        };
    var staging = CompletableFuture.runAsync(stage, Clients::onNewThread);
    var sending =
        CompletableFuture.runAsync(() -> send(input, source, untilDue), Clients::onNewThread);
    long[] nanos = new long[due.length];
    receive(reader, number -> nanos[number] = System.nanoTime() - due[number]);
    sending.join();
    staging.join();
    return nanos;
  }

  /**
   * The consume-transform-produce loop. It commits at each interval, and at once after the last
   * record.
   */
  private void copy(
      Consumer<byte[], byte[]> consumer, Producer<byte[], byte[]> producer, String output) {
    long deadline = System.nanoTime() + STALL.toNanos();
    for (int copied = 0; copied < payloads.size(); ) {
      var offsets = new HashMap<TopicPartition, OffsetAndMetadata>();
      long commitAt = System.nanoTime() + COMMIT_INTERVAL.toNanos();
      producer.beginTransaction();
      for (long left;
          copied < payloads.size() && (left = (commitAt - System.nanoTime()) / 1_000_000) > 0; ) {
        var records = consumer.poll(Duration.ofMillis(left));
        for (var record : records) {
          producer.send(new ProducerRecord<>(output, record.key(), record.value()));
        }
        offsets.putAll(records.nextOffsets());
        copied += records.count();
      }
      if (!offsets.isEmpty()) {
        producer.sendOffsetsToTransaction(offsets, consumer.groupMetadata());
        deadline = System.nanoTime() + STALL.toNanos();
      }
      // This fails if any of the sends did.
      producer.commitTransaction();
      require(System.nanoTime() < deadline, "inputs are missing");
    }
  }

  /** Reads to the end, as transactions' markers take offsets and so hide the number of records. */
  private static void requireNoMore(Consumer<byte[], byte[]> consumer) {
    long deadline = System.nanoTime() + STALL.toNanos();
    for (var end : consumer.endOffsets(consumer.assignment()).entrySet()) {
      while (consumer.position(end.getKey()) < end.getValue()) {
        require(consumer.poll(POLL).isEmpty(), "a record was stored twice");
        require(System.nanoTime() < deadline, "the output has no end");
      }
    }
  }

  private static void onNewThread(Runnable work) {
    new Thread(work).start();
  }

  /** Sends one record to each partition, so that no set-up is left for the timed part. */
  private void prime(String topic, Producer<byte[], byte[]> producer) {
    for (int partition = 0; partition < partitions; partition++) {
      producer.send(new ProducerRecord<>(topic, partition, null, new byte[0]));
    }
    producer.flush();
  }

  private void awaitPrimed(Consumer<byte[], byte[]> consumer) {
    long deadline = System.nanoTime() + STALL.toNanos();
    for (int arrived = 0; arrived < partitions; arrived += consumer.poll(POLL).count()) {
      require(System.nanoTime() < deadline, "a partition was not assigned");
    }
  }

  private void send(String topic, Producer<byte[], byte[]> producer, IntConsumer beforeSend) {
    Callback check =
        (receipt, error) -> {
          if (error != null) {
            fail(error);
          }
        };
    for (int number = 0; number < payloads.size(); number++) {
      beforeSend.accept(number);
      var key = keys.get(number % keys.size());
      producer.send(new ProducerRecord<>(topic, key, payloads.get(number)), check);
    }
    producer.flush();
  }

  /** Returns once every record has arrived whole, once, and in its key's order. */
  private void receive(Consumer<byte[], byte[]> consumer, IntConsumer onArrival) {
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
        onArrival.accept(number);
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
