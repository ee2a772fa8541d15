package rsc.tests;

import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.concurrent.TimeUnit.SECONDS;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatExceptionOfType;
import static org.assertj.core.api.Assertions.catchThrowable;

import java.io.IOException;
import java.time.Duration;
import java.util.List;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.CyclicBarrier;
import java.util.concurrent.Executor;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.RejectedExecutionException;
import java.util.concurrent.Semaphore;
import java.util.concurrent.ThreadPoolExecutor;
import java.util.concurrent.atomic.AtomicInteger;
import org.junit.jupiter.api.Test;
import rsc.ClosedException;
import rsc.Consumer;
import rsc.Delivery;
import rsc.Message;
import rsc.Peek;
import rsc.ProducerRecord;
import rsc.RscException;
import rsc.ShutdownTimeoutException;

class ConsumerIT extends OnCluster {
    private final List<String> handled = new CopyOnWriteArrayList<>();

    @Test
    void keysAreHandledAtOnce() {
        fill("a1", "b1", "c1");
        CyclicBarrier meeting = new CyclicBarrier(3);
        runUntil(
                billing().parallelism(3).start(message -> {
                    meeting.await();
                    handled.add(message.text());
                }),
                () -> lag() == 0);
        assertThat(handled).containsExactlyInAnyOrder("a1", "b1", "c1");
    }

    @Test
    void aDirectExecutorKeepsTheOrder() {
        fill("a1", "a2", "a3");
        runUntil(billing().executor(Runnable::run).start(message -> handled.add(message.text())), () -> lag() == 0);
        assertThat(handled).containsExactly("a1", "a2", "a3");
    }

    @Test
    void recordsWaitForASaturatedExecutorWhichIsLeftRunning() {
        ThreadPoolExecutor executor =
                new ThreadPoolExecutor(1, 1, 0, SECONDS, new LinkedBlockingQueue<>(), work -> new Thread(work, "mine"));
        Semaphore busy = new Semaphore(0);
        executor.execute(busy::acquireUninterruptibly);
        fill("a1", "b1", "a2");
        try (Consumer consumer = billing()
                .parallelism(2)
                .executor(executor)
                .start(message -> handled.add(Thread.currentThread().getName()))) {
            until(() -> !executor.getQueue().isEmpty());
            assertThat(lag()).isEqualTo(3);
            busy.release();
            until(() -> lag() == 0);
            assertThat(consumer.isRunning()).isTrue();
        }
        assertThat(handled).containsExactly("mine", "mine", "mine");
        // The consumer keeps none of its threads.
        CompletableFuture.runAsync(() -> {}, executor).join();
        executor.shutdown();
    }

    @Test
    void aRejectionUsesUpNoAttempt() {
        AtomicInteger offers = new AtomicInteger();
        Executor reluctant = work -> {
            if (offers.incrementAndGet() <= 3) {
                throw new RejectedExecutionException("full");
            }
            new Thread(work).start();
        };
        fill("a1", "a2");
        runUntil(
                billing().maxAttempts(1).executor(reluctant).start(message -> handled.add(message.text())),
                () -> lag() == 0);
        assertThat(handled).containsExactly("a1", "a2");
        assertThat(admin.deadLetters("orders", "billing")).isEmpty();
    }

    @Test
    void aLostShardInterruptsItsHandlerAndNoLaterOne() {
        fill("a1");
        try (Consumer consumer = billing().memberId("one").start(message -> {
            if (!handled.isEmpty()) {
                handled.add("again, interrupted: " + Thread.currentThread().isInterrupted());
                return;
            }
            handled.add("began");
            try {
                new CountDownLatch(1).await();
            } catch (InterruptedException interrupted) {
                handled.add("revoked: " + message.isRevoked());
                Thread.currentThread().interrupt();
            }
        })) {
            until(() -> !handled.isEmpty());
            admin.evict("orders", "billing", "one");
            until(() -> lag() == 0);
            assertThat(consumer.isRunning()).isTrue();
        }
        assertThat(handled).containsExactlyInAnyOrder("began", "revoked: true", "again, interrupted: false");
    }

    @Test
    void aHandlerNeverWaitsForItself() throws InterruptedException {
        fill("a1");
        CompletableFuture<Consumer> self = new CompletableFuture<>();
        try (Consumer consumer = billing().start(message -> {
            handled.add(String.valueOf(catchThrowable(client::close)));
            handled.add(String.valueOf(catchThrowable(self.join()::await)));
            self.join().close();
        })) {
            self.complete(consumer);
            consumer.await();
        }
        assertThat(handled).hasSize(2).allMatch(it -> it.contains("IllegalStateException"));
        assertThat(lag()).isZero();
        assertThat(members()).isEmpty();
    }

    @Test
    void aHandlerThatOutlastsTheShutdownIsInterruptedAndItsRecordStays() {
        fill("a1");
        Consumer consumer = billing().shutdownTimeout(Duration.ofMillis(200)).start(message -> {
            handled.add("began");
            try {
                new CountDownLatch(1).await();
            } finally {
                handled.add("interrupted");
            }
        });
        until(() -> !handled.isEmpty());
        assertThatExceptionOfType(ShutdownTimeoutException.class).isThrownBy(consumer::close);
        until(() -> handled.contains("interrupted"));
        assertThat(lag()).isEqualTo(1);
    }

    @Test
    void anErrorIsNotAnAcknowledgement() {
        fill("a1");
        runUntil(
                billing().maxAttempts(2).start(message -> {
                    throw new AssertionError("not an Exception");
                }),
                () -> lag() == 0);
        assertThat(admin.deadLetters("orders", "billing")).singleElement().satisfies(letter -> {
            assertThat(letter.attempts()).isEqualTo(2);
            assertThat(letter.error()).contains("not an Exception");
        });
    }

    @Test
    void aDeliveryIsSettledOnceAndRetriedIfItsHandlerThrows() throws InterruptedException {
        fill("a1");
        BlockingQueue<Delivery> deliveries = new LinkedBlockingQueue<>();
        try (Consumer consumer = billing().startManual(delivery -> {
            if (delivery.attempt() == 1) {
                throw new IOException("once");
            }
            deliveries.add(delivery);
        })) {
            Delivery delivery = deliveries.take();
            assertThat(lag()).isEqualTo(1);
            delivery.commit();
            assertThat(lag()).isZero();
            assertThatExceptionOfType(ClosedException.class).isThrownBy(delivery::ack);
            consumer.stop();
            assertThat(delivery.text()).isEqualTo("a1");
        }
    }

    @Test
    void anUnsettledDeliveryComesAgainAndUsesUpNoAttempt() {
        fill("a1");
        List<Delivery> unsettled = new CopyOnWriteArrayList<>();
        Consumer consumer =
                billing().maxAttempts(1).shutdownTimeout(Duration.ofMillis(200)).startManual(unsettled::add);
        until(() -> !unsettled.isEmpty());
        assertThatExceptionOfType(ShutdownTimeoutException.class).isThrownBy(consumer::close);
        unsettled.get(0).ack();
        assertThat(lag()).isEqualTo(1);
        runUntil(billing().maxAttempts(1).start(message -> handled.add(message.text())), () -> lag() == 0);
        assertThat(handled).containsExactly("a1");
    }

    @Test
    void aStageEmitsOnlyToItsOutputsAndOnlyDuringItsCall() {
        admin.createStream("bills", 1);
        fill("a1");
        List<Message> kept = new CopyOnWriteArrayList<>();
        runUntil(
                billing().outputs("bills").start(message -> {
                    handled.add(String.valueOf(catchThrowable(() -> message.emit("orders", "a", "undeclared"))));
                    message.emit("bills", ProducerRecord.of("a", "bill").withField("for", message.id()));
                    kept.add(message);
                }),
                () -> lag() == 0);
        assertThat(handled).singleElement().asString().contains("ConfigException", "orders");
        assertThatExceptionOfType(RscException.class)
                .isThrownBy(() -> kept.get(0).emit("bills", "a", "late"));
        try (Peek bills = client.peek("bills").start()) {
            assertThat(bills.stream().toList())
                    .singleElement()
                    .satisfies(bill -> assertThat(bill.field("for"))
                            .asString(UTF_8)
                            .isEqualTo(kept.get(0).id()));
        }
    }
}
