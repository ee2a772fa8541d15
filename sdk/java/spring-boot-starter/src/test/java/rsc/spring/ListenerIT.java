package rsc.spring;

import static org.assertj.core.api.Assertions.assertThat;

import java.io.IOException;
import java.time.LocalDate;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Optional;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.Executor;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.stream.IntStream;
import javax.sql.DataSource;
import org.jspecify.annotations.Nullable;
import org.junit.jupiter.api.Test;
import org.springframework.aop.support.AopUtils;
import org.springframework.boot.LazyInitializationBeanFactoryPostProcessor;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Configuration;
import org.springframework.core.task.SimpleAsyncTaskExecutor;
import org.springframework.jdbc.core.JdbcTemplate;
import org.springframework.jdbc.datasource.embedded.EmbeddedDatabaseBuilder;
import org.springframework.jdbc.datasource.embedded.EmbeddedDatabaseType;
import org.springframework.jdbc.support.JdbcTransactionManager;
import org.springframework.scheduling.annotation.Async;
import org.springframework.scheduling.annotation.EnableAsync;
import org.springframework.transaction.annotation.EnableTransactionManagement;
import org.springframework.transaction.annotation.Transactional;
import org.springframework.transaction.support.TransactionSynchronizationManager;
import reactor.core.publisher.Mono;
import rsc.Delivery;
import rsc.Message;
import rsc.Producer;
import rsc.ProducerRecord;

/** What a listener is called with, and what becomes of its record. */
class ListenerIT extends Fixture {
    static final class Typed extends Probe {
        @StreamListener
        @SuppressWarnings("unused")
        private void handle(Order order, Message message) {
            see(List.of(order, message.attempt()));
        }
    }

    @Test
    void producersAndListenersUseTheApplicationsMapper() {
        application(Typed.class)
                .withPropertyValues("spring.jackson.property-naming-strategy=SNAKE_CASE")
                .run(context -> {
                    try (StreamProducer<Order> orders =
                            context.getBean(StreamProducerFactory.class).create(in)) {
                        orders.send("ada", new Order("ada", 5)).join();
                    }
                    assertThat(context.getBean(Typed.class).take(1)).containsExactly(List.of(new Order("ada", 5), 1));
                    assertThat(contents(in)).containsExactly("ada={\"customer\":\"ada\",\"total_cents\":5}");
                    awaitNoLag();
                });
    }

    @Test
    void aPayloadThatDoesNotFitIsADeadLetterWhoseErrorQuotesNoValue() {
        send("secret", "null", "{\"totalCents\":\"secret\"}", order(1) + order(2), order(3));
        application(Typed.class).run(context -> {
            assertThat(context.getBean(Typed.class).take(1)).containsExactly(List.of(new Order("ada", 3), 1));
            assertThat(deadLetters())
                    .containsExactly(
                            "the payload is no Order: StreamReadException",
                            "the payload is no Order: it is null",
                            "the payload is no Order: InvalidFormatException at totalCents",
                            "the payload is no Order: MismatchedInputException");
        });
    }

    static class Plain extends Probe {
        @StreamListener
        void text(String text) {
            see(text);
        }

        @StreamListener(groupId = "bytes")
        void bytes(byte[] bytes) {
            see(bytes.length);
        }

        @StreamListener(groupId = "array")
        void array(long @Nullable [] numbers) {
            see(numbers == null ? "no array" : numbers[0] + numbers[1]);
        }
    }

    @Test
    void textAndBytesAreNotParsedAndANullableParameterTakesNull() {
        ADMIN.createGroup(in, "bytes");
        ADMIN.createGroup(in, "array");
        try (Producer producer = CLIENT.producer(in)) {
            producer.send("k", new byte[] {-1}).join();
        }
        send("[4,5]", "null");
        application(Plain.class).run(context -> {
            assertThat(context.getBean(Plain.class).take(7))
                    .containsExactlyInAnyOrder("[4,5]", "null", 1, 5, 4, 9L, "no array");
            assertThat(deadLetters()).singleElement().asString().contains("UTF-8");
        });
    }

    static class Unmakeable extends Probe {
        interface Shape {}

        @StreamListener
        void handle(Shape shape) {}
    }

    @Test
    void aTypeThatTheMapperCannotMakeIsRetriedLikeAnyOtherBug() {
        send("{}");
        application(Unmakeable.class)
                .withPropertyValues("rsc.listener.max-attempts=2")
                .run(context -> awaitNoLag());
        assertThat(ADMIN.deadLetters(in, "g")).singleElement().satisfies(letter -> {
            assertThat(letter.attempts()).isEqualTo(2);
            assertThat(letter.error()).contains("mapper cannot make", "Shape");
        });
    }

    @Configuration
    static class Failing extends Probe {
        @StreamListener(maxAttempts = "${attempts}")
        void handle(Message message) throws IOException {
            see(message.text() + message.attempt());
            if (message.text().equals("bad") || message.attempt() == 1) {
                throw new IOException("refused");
            }
        }
    }

    @Test
    void anExceptionRetriesInOrderUpToTheAttemptLimit() {
        send("bad", "good");
        application(Failing.class)
                .withPropertyValues("attempts=3", "rsc.listener.max-attempts=1")
                .run(context -> {
                    assertThat(context.getBean(Failing.class).take(5))
                            .containsExactly("bad1", "bad2", "bad3", "good1", "good2");
                    assertThat(deadLetters()).singleElement().asString().contains("IOException", "refused");
                });
    }

    abstract static class Batches<T> extends Probe {
        final AtomicInteger largest = new AtomicInteger();

        @StreamListener(pollBatchSize = "3")
        void handle(List<? extends T> values, List<Message> messages) {
            largest.accumulateAndGet(values.size(), Math::max);
            for (int i = 0; i < values.size(); i++) {
                see(List.of(values.get(i), messages.get(i).text()));
            }
        }
    }

    static class OrderBatches extends Batches<Order> {}

    @Test
    void aBatchLeavesOutWhatDoesNotFit() {
        send(IntStream.range(0, 30)
                .mapToObj(it -> it % 10 == 4 ? "{" : order(it))
                .toArray(String[]::new));
        application(OrderBatches.class)
                .withPropertyValues("rsc.listener.parallelism=8")
                .run(context -> {
                    OrderBatches listener = context.getBean(OrderBatches.class);
                    assertThat(listener.take(27))
                            .isEqualTo(IntStream.range(0, 30)
                                    .filter(it -> it % 10 != 4)
                                    .mapToObj(it -> List.of(new Order("ada", it), order(it)))
                                    .toList());
                    assertThat(listener.largest).hasValue(3);
                    awaitNoLag();
                    assertThat(deadLetters()).hasSize(3);
                });
    }

    static class Manual extends Probe {
        @StreamListener
        void handle(Order order, Delivery delivery) {
            see(delivery);
        }
    }

    @Test
    void aDeliveryIsSettledByHandAfterTheMethodHasReturned() {
        send("{", order(1));
        application(Manual.class).run(context -> {
            Manual listener = context.getBean(Manual.class);
            ((Delivery) listener.take(1).get(0)).retry("later");
            Delivery again = (Delivery) listener.take(1).get(0);
            assertThat(again.attempt()).isEqualTo(2);
            again.commit();
            assertThat(ADMIN.lag(in, "g")).hasValue(0);
            assertThat(deadLetters()).hasSize(1);
        });
    }

    static class Stage extends Probe {
        @StreamListener(sendTo = "${out}", outputs = "${out}-audit")
        @Nullable
        Object handle(String kind, Message message) {
            message.emit(message.stream() + "-out-audit", "a", kind + message.attempt());
            return switch (kind) {
                case "json" -> new Order("ada", 1);
                case "text" -> Optional.of("as it is");
                case "record" -> ProducerRecord.of("other", "own key");
                case "empty" -> Optional.empty();
                case "late" ->
                    message.attempt() == 1
                            ? CompletableFuture.failedFuture(new IOException())
                            : CompletableFuture.supplyAsync(() -> "awaited");
                case "lazy" -> message.attempt() == 1 ? Mono.just("never run") : null;
                default -> null;
            };
        }
    }

    @Test
    void onlyTheCallThatSucceedsSendsItsResultAndItsOutputs() {
        ADMIN.createStream(out, 1);
        ADMIN.createStream(out + "-audit", 1);
        send("json", "null", "text", "empty", "record", "lazy", "late");
        application(Stage.class).run(context -> awaitNoLag());
        assertThat(contents(out)).containsExactly("k=" + order(1), "k=as it is", "other=own key", "k=awaited");
        assertThat(contents(out + "-audit"))
                .containsExactly("a=json1", "a=null1", "a=text1", "a=empty1", "a=record1", "a=lazy2", "a=late2");
    }

    static class Splitting extends Probe {
        @StreamListener(sendTo = "${out}")
        Object handle(String kind, Message message) {
            return switch (message.attempt() == 1 ? kind : "again") {
                case "list" -> List.of(ProducerRecord.of("a", "1"), "2", List.of(3, 4));
                case "records" -> new ProducerRecord[] {ProducerRecord.of("b", "5"), ProducerRecord.of("c", "6")};
                case "array" -> new Integer[] {7, 8};
                case "futures" -> List.of(CompletableFuture.supplyAsync(() -> "9"));
                case "failed" -> Map.of("a", List.of(CompletableFuture.failedFuture(new IOException())));
                case "reactive" -> new Object[] {Mono.just("never run")};
                case "kotlin" -> kotlin.ResultKt.createFailure(new IOException());
                default -> kind + " again";
            };
        }
    }

    @Test
    void aCollectionIsSplitAndTheWorkInItIsAwaited() {
        ADMIN.createStream(out, 1);
        send("list", "records", "array", "futures", "failed", "reactive", "kotlin");
        application(Splitting.class).run(context -> awaitNoLag());
        assertThat(String.join("; ", contents(out)))
                .isEqualTo(
                        "a=1; k=2; k=[3,4]; b=5; c=6; k=[7,8]; k=9; k=failed again; k=reactive again; k=kotlin again");
    }

    record Fussy(String kind, Map<String, Order> byCard, LocalDate day) {
        Fussy {
            switch (Objects.requireNonNull(kind)) {
                case "invalid" -> throw new IllegalArgumentException("secret");
                case "kotlin" -> kotlin.jvm.internal.Intrinsics.checkNotNullParameter(byCard, "byCard");
                case "bug" -> throw new NullPointerException("secret");
                default -> {}
            }
        }
    }

    static class Creating extends Probe {
        @StreamListener(maxAttempts = "2")
        void handle(Fussy fussy) {}
    }

    @Test
    void onlyAPayloadThatIsAtFaultIsGivenUpAtOnceAndNoKeyIsQuoted() {
        send(
                "{}",
                "{\"kind\":\"invalid\"}",
                "{\"kind\":\"kotlin\"}",
                "{\"day\":\"secret\"}",
                "{\"byCard\":{\"secret\":{\"totalCents\":[]}}}",
                "{\"kind\":\"\",\"secret\":1}",
                "{\"kind\":\"bug\"}");
        application(Creating.class)
                .withPropertyValues("spring.jackson.deserialization.fail-on-unknown-properties=true")
                .run(context -> awaitNoLag());
        assertThat(deadLetters().subList(0, 6))
                .containsExactly(
                        "the payload is no Fussy: NullPointerException",
                        "the payload is no Fussy: IllegalArgumentException",
                        "the payload is no Fussy: NullPointerException",
                        "the payload is no Fussy: InvalidFormatException at day",
                        "the payload is no Fussy: MismatchedInputException at byCard.*.totalCents",
                        "the payload is no Fussy: UnrecognizedPropertyException at *");
        assertThat(ADMIN.deadLetters(in, "g")).last().satisfies(letter -> {
            assertThat(letter.attempts()).isEqualTo(2);
            assertThat(letter.error()).contains("NullPointerException").doesNotContain("secret");
        });
    }

    @EnableTransactionManagement
    static class Database {
        @Bean
        DataSource source() {
            return new EmbeddedDatabaseBuilder()
                    .setType(EmbeddedDatabaseType.H2)
                    .generateUniqueName(true)
                    .build();
        }

        @Bean
        JdbcTransactionManager transactions(DataSource source) {
            return new JdbcTransactionManager(source);
        }

        @Bean
        JdbcTemplate jdbc(DataSource source) {
            var jdbc = new JdbcTemplate(source);
            jdbc.execute("CREATE TABLE attempts (attempt int)");
            return jdbc;
        }
    }

    static class Transacted extends Probe {
        private final JdbcTemplate jdbc;

        Transacted(JdbcTemplate jdbc) {
            this.jdbc = jdbc;
        }

        @StreamListener
        @Transactional
        void handle(Message message) {
            jdbc.update("INSERT INTO attempts VALUES (?)", message.attempt());
            if (message.attempt() == 1) {
                throw new IllegalStateException("rolls back");
            }
        }
    }

    @Test
    void aListenerRunsInItsTransactionEvenIfItsBeanIsLazy() {
        send("x");
        application(Database.class, Transacted.class)
                .withInitializer(it -> it.addBeanFactoryPostProcessor(new LazyInitializationBeanFactoryPostProcessor()))
                .run(context -> {
                    awaitNoLag();
                    assertThat(context.getBean(JdbcTemplate.class).queryForList("TABLE attempts", Integer.class))
                            .containsExactly(2);
                });
    }

    interface Checked {
        void handle(Message message);
    }

    static class BehindAnInterface extends Probe implements Checked {
        @Override
        @StreamListener
        @Transactional
        public void handle(Message message) {
            message.deadLetter("in a transaction: " + TransactionSynchronizationManager.isActualTransactionActive());
        }
    }

    @Test
    void aListenerIsFoundBehindAJdkProxy() {
        send("x");
        application(Database.class, BehindAnInterface.class).run(context -> {
            assertThat(context.getBean(Checked.class)).matches(AopUtils::isJdkDynamicProxy);
            awaitNoLag();
            assertThat(deadLetters()).containsExactly("in a transaction: true");
        });
    }

    @EnableAsync
    static class Threads {
        @Bean
        Executor workers() {
            return new SimpleAsyncTaskExecutor("worker-");
        }
    }

    static class Asynchronous extends Probe {
        @Async("workers")
        @StreamListener
        CompletableFuture<Void> handle(Message message) throws IOException {
            see(Thread.currentThread().getName());
            if (message.attempt() == 1) {
                throw new IOException("seen only through the future");
            }
            return CompletableFuture.completedFuture(null);
        }
    }

    @Test
    void anAsyncListenersFutureIsAwaited() {
        send("x");
        application(Threads.class, Asynchronous.class)
                .run(context -> assertThat(context.getBean(Asynchronous.class).take(2))
                        .containsExactly("worker-1", "worker-2"));
    }

    static class Parallel extends Probe {
        private final CountDownLatch all = new CountDownLatch(3);

        @StreamListener(executor = "workers", parallelism = "3", concurrency = "${members:2}")
        void handle(Message message) throws InterruptedException {
            all.countDown();
            all.await();
            see(Thread.currentThread().getName());
        }
    }

    @Test
    void keysRunAtOnceOnTheChosenExecutor() {
        try (Producer producer = CLIENT.producer(in)) {
            List.of("a", "b", "c").forEach(key -> producer.send(key, "x").join());
        }
        application(Threads.class, Parallel.class)
                .withPropertyValues("rsc.listener.member-id=pod")
                .run(context -> {
                    assertThat(context.getBean(Parallel.class).take(3))
                            .allMatch(name -> name.toString().startsWith("worker-"));
                    assertThat(ADMIN.groupShards(in, "g").members())
                            .extracting(it -> it.id())
                            .containsExactlyInAnyOrder("pod-m0", "pod-m1");
                });
    }
}
