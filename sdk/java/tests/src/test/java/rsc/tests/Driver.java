package rsc.tests;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.BufferedReader;
import java.io.FileDescriptor;
import java.io.FileOutputStream;
import java.io.IOException;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Base64;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.atomic.AtomicLong;
import java.util.logging.Level;
import java.util.logging.Logger;
import rsc.Client;
import rsc.Consumer;
import rsc.DataLossException;
import rsc.Delivery;
import rsc.Lease;
import rsc.LeaseCallback;
import rsc.Message;
import rsc.NamedProducer;
import rsc.Producer;
import rsc.ProducerRecord;
import rsc.RscException;
import tools.jackson.databind.JsonNode;
import tools.jackson.databind.json.JsonMapper;
import tools.jackson.databind.node.ObjectNode;

/** The driver for the shared scenarios and the chaos harness. sdk/scenarios/README.md has the protocol. */
final class Driver {
    private static final JsonMapper JSON = new JsonMapper();

    private final BufferedReader input = new BufferedReader(new InputStreamReader(System.in, UTF_8));
    private final PrintStream output = new PrintStream(new FileOutputStream(FileDescriptor.out), true, UTF_8);
    private final BlockingQueue<JsonNode> sendsAndClose = new LinkedBlockingQueue<>();
    private final Map<Long, CompletableFuture<JsonNode>> calls = new ConcurrentHashMap<>();
    private final AtomicLong numbers = new AtomicLong();
    private final CompletableFuture<Void> closed = new CompletableFuture<>();
    private final ExecutorService background = Executors.newCachedThreadPool();

    private record Call(long number, CompletableFuture<JsonNode> answer) {}

    public static void main(String[] arguments) {
        int status = 1;
        try {
            new Driver().run();
            status = 0;
        } catch (Exception | Error failure) {
            Logger.getGlobal().log(Level.SEVERE, "the driver failed", failure);
        } finally {
            // After SIGTERM, only this gives another status than 143.
            Runtime.getRuntime().halt(status);
        }
    }

    private void run() throws IOException, InterruptedException {
        JsonNode first = JSON.readTree(input.readLine());
        background.execute(this::read);
        try (Client client = Client.fromEnv()) {
            JsonNode options = first.path("options");
            switch (first.path("op").asString()) {
                case "producer" -> produce(client, options);
                case "named_producer" -> produceNamed(client, options);
                default -> consume(client, first.path("mode").asString(), options);
            }
        } catch (RscException failure) {
            write(event("ended").set("error", json(failure)));
            return;
        }
        write(event("ended").putNull("error"));
    }

    private void read() {
        input.lines().map(JSON::readTree).forEach(line -> {
            switch (line.path("op").asString()) {
                case "send" -> sendsAndClose.add(line);
                case "close" -> {
                    sendsAndClose.add(line);
                    closed.complete(null);
                }
                default ->
                    Optional.ofNullable(calls.remove(line.path("n").asLong())).ifPresent(call -> call.complete(line));
            }
        });
        Runtime.getRuntime().halt(1);
    }

    private void produce(Client client, JsonNode options) throws InterruptedException {
        Producer.Builder builder =
                client.producerBuilder(options.path("stream").asString()).onDataLoss(this::report);
        options.forEachEntry((name, value) -> {
            switch (name) {
                case "stream" -> {}
                case "timeout_ms" -> builder.timeout(millis(value));
                case "batch_records" -> builder.batchRecords(value.asInt());
                case "batch_bytes" -> builder.batchBytes(value.asLong());
                case "buffer_records" -> builder.bufferRecords(value.asInt());
                case "buffer_bytes" -> builder.bufferBytes(value.asLong());
                case "stop_on_failure" -> builder.stopOnFailure(value.asBoolean());
                default -> throw new IllegalArgumentException(name);
            }
        });
        List<CompletableFuture<?>> reports = new ArrayList<>();
        try (Producer producer = builder.start()) {
            write(event("started"));
            for (JsonNode line = sendsAndClose.take(); line.has("n"); line = sendsAndClose.take()) {
                ObjectNode sent = event("sent").set("n", line.path("n"));
                reports.removeIf(CompletableFuture::isDone);
                reports.add(producer.send(record(line))
                        .handle((receipt, failure) -> failure == null
                                ? sent.put("shard", receipt.shard()).put("id", receipt.id())
                                : sent.set("error", json(failure)))
                        .thenAccept(this::write));
            }
            reports.forEach(CompletableFuture::join);
        }
    }

    private void produceNamed(Client client, JsonNode options) throws InterruptedException {
        try (NamedProducer producer = client.namedProducer(
                options.path("stream").asString(), options.path("name").asString())) {
            write(event("started").put("stored_through", producer.storedThrough()));
            for (JsonNode line = sendsAndClose.take(); line.has("n"); line = sendsAndClose.take()) {
                producer.send(line.path("n").asLong(), record(line));
                producer.flush();
                write(event("sent").set("n", line.path("n")));
            }
        }
    }

    private void consume(Client client, String mode, JsonNode options) throws InterruptedException {
        Consumer.Builder builder = client.consumer(
                        options.path("stream").asString(), options.path("group").asString())
                .onAssigned(callback("assigned"))
                .onRevoked(callback("revoked"))
                .onLost(callback("lost"))
                .onDataLoss(this::report);
        options.forEachEntry((name, value) -> set(builder, name, value));
        Thread main = Thread.currentThread();
        // The client's own hook stops the consumer. This one keeps the JVM until the last line is written.
        Runtime.getRuntime().addShutdownHook(new Thread(() -> join(main)));
        try (Consumer consumer = switch (mode) {
            case "handler" -> builder.start(message -> handle(List.of(message)));
            case "batch" -> builder.startBatch(this::handle);
            default -> builder.startManual(this::take);
        }) {
            var unused = closed.thenRun(consumer::stop);
            consumer.await();
        }
    }

    private static void set(Consumer.Builder builder, String name, JsonNode value) {
        switch (name) {
            case "stream", "group" -> {}
            case "member_id" -> builder.memberId(value.asString());
            case "static_member" -> builder.staticMember(value.asBoolean());
            case "concurrency" -> builder.concurrency(value.asInt());
            case "parallelism" -> builder.parallelism(value.asInt());
            case "threads" -> builder.threads(value.asInt());
            case "batch_size" -> builder.batchSize(value.asInt());
            case "max_attempts" -> builder.maxAttempts(value.asInt());
            case "retry_backoff_ms" -> builder.retryBackoff(millis(value.path(0)), millis(value.path(1)));
            case "processing_timeout_ms" -> builder.processingTimeout(millis(value));
            case "shutdown_timeout_ms" -> builder.shutdownTimeout(millis(value));
            case "outputs" -> builder.outputs(JSON.treeToValue(value, String[].class));
            default -> throw new IllegalArgumentException(name);
        }
    }

    private LeaseCallback callback(String name) {
        return lease -> failIfTold(await(call(event(name).set("lease", json(lease)))));
    }

    private void handle(List<Message> messages) throws InterruptedException, ExecutionException {
        JsonNode answer = await(announce(messages));
        obey(messages.get(0), answer);
        failIfTold(answer);
    }

    private void take(Delivery delivery) {
        var unused = announce(List.of(delivery))
                .answer()
                .thenAccept(answer -> background.execute(() -> settle(delivery, answer)));
    }

    private void settle(Delivery delivery, JsonNode answer) {
        obey(delivery, answer);
        switch (answer.path("outcome").asString()) {
            case "ack" -> delivery.ack();
            case "fail" -> delivery.retry(answer.path("error").asString());
            case "commit" -> {
                ObjectNode committed = event("committed").set("n", answer.path("n"));
                try {
                    delivery.commit();
                    write(committed.putNull("error"));
                } catch (RscException failure) {
                    write(committed.set("error", json(failure)));
                }
            }
            default -> {}
        }
    }

    private static void obey(Message message, JsonNode answer) {
        answer.path("emit").forEach(output -> message.emit(output.path("stream").asString(), record(output)));
        switch (answer.path("outcome").asString()) {
            case "retry_after" -> message.retryAfter(millis(answer.path("delay_ms")));
            case "dead_letter" -> message.deadLetter(answer.path("error").asString());
            default -> {}
        }
    }

    private static void failIfTold(JsonNode answer) {
        if (answer.path("outcome").asString().equals("fail")) {
            throw new IllegalStateException(answer.path("error").asString());
        }
    }

    private Call announce(List<? extends Message> messages) {
        ObjectNode event = event("handle");
        event.putArray("messages").addAll(messages.stream().map(Driver::json).toList());
        return call(event);
    }

    private Call call(ObjectNode event) {
        Call call = new Call(numbers.getAndIncrement(), new CompletableFuture<>());
        calls.put(call.number(), call.answer());
        write(event.put("n", call.number()));
        return call;
    }

    private JsonNode await(Call call) throws InterruptedException, ExecutionException {
        try {
            return call.answer().get();
        } catch (InterruptedException interrupted) {
            calls.remove(call.number());
            write(event("cancelled").put("n", call.number()));
            throw interrupted;
        }
    }

    private void report(DataLossException loss) {
        write(event("data_loss").put("shard", loss.shard()).put("report", loss.getMessage()));
    }

    private void write(ObjectNode event) {
        output.println(JSON.writeValueAsString(event));
    }

    private static void join(Thread thread) {
        try {
            thread.join();
        } catch (InterruptedException interrupted) {
            Thread.currentThread().interrupt();
        }
    }

    private static ObjectNode event(String name) {
        return JSON.createObjectNode().put("event", name);
    }

    private static ObjectNode json(Throwable failure) {
        return JSON.createObjectNode()
                .put("kind", failure.getClass().getSimpleName().replace("Exception", ""))
                .put("message", failure.getMessage());
    }

    private static ObjectNode json(Lease lease) {
        ObjectNode json = JSON.createObjectNode()
                .put("shard", lease.shard())
                .put("generation", lease.generation())
                .put("fencing_token", lease.fencingToken());
        json.putArray("keys").add(lease.firstKeyHash()).add(lease.lastKeyHash());
        return json;
    }

    /** Jackson writes bytes as base64. */
    private static ObjectNode json(Message message) {
        return JSON.createObjectNode()
                .put("key", message.keyBytes())
                .put("payload", message.payload())
                .putPOJO("fields", message.fields())
                .put("shard", message.shard())
                .put("id", message.id())
                .put("sequence", message.sequence())
                .put("attempt", message.attempt())
                .set("lease", json(message.lease()));
    }

    private static ProducerRecord record(JsonNode line) {
        ProducerRecord record = ProducerRecord.of(null, bytes(line.path("payload")))
                .withKey(line.hasNonNull("key") ? bytes(line.path("key")) : null);
        for (Map.Entry<String, JsonNode> field : line.path("fields").properties()) {
            record = record.withField(field.getKey(), bytes(field.getValue()));
        }
        return record;
    }

    private static byte[] bytes(JsonNode base64) {
        return Base64.getDecoder().decode(base64.asString());
    }

    private static Duration millis(JsonNode number) {
        return Duration.ofMillis(number.asLong());
    }
}
