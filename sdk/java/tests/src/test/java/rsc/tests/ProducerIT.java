package rsc.tests;

import static java.util.concurrent.TimeUnit.SECONDS;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatExceptionOfType;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static org.assertj.core.api.Assertions.catchThrowable;

import java.time.Duration;
import java.util.Arrays;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeoutException;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.atomic.AtomicReference;
import java.util.stream.IntStream;
import org.jspecify.annotations.Nullable;
import org.junit.jupiter.api.Test;
import rsc.ConflictException;
import rsc.FlushException;
import rsc.InterruptException;
import rsc.NamedProducer;
import rsc.Producer;
import rsc.Receipt;
import rsc.SendException;
import rsc.SupersededException;
import rsc.admin.StreamSettings;

class ProducerIT extends OnCluster {
    /** Leaves no room in the stream, so that further records wait. */
    private void fillUp() {
        admin.updateStream("orders", StreamSettings.of().maxLen(1));
        try (Producer orders = impatient()) {
            until(() -> orders.send("a", "fills the shard")
                    .handle((receipt, failure) -> String.valueOf(failure).contains("is full"))
                    .join());
        }
    }

    private void makeRoom() {
        admin.updateStream("orders", StreamSettings.of().maxLen(1_000_000));
    }

    private Producer impatient() {
        return client.producerBuilder("orders")
                .timeout(Duration.ofMillis(300))
                .batchRecords(1)
                .start();
    }

    @Test
    void aFlushThrowsOnceForTheFailuresThatNobodySaw() {
        fillUp();
        try (Producer orders = impatient()) {
            CompletableFuture<Receipt> joined = orders.send("a", "joined");
            CompletableFuture<Boolean> staged =
                    orders.send("a", "staged").handle((receipt, failure) -> failure != null);
            var unused = orders.send("a", "unseen");
            assertThatThrownBy(joined::join).hasCauseInstanceOf(SendException.class);
            assertThatExceptionOfType(FlushException.class)
                    .isThrownBy(orders::flush)
                    .satisfies(it -> assertThat(it.notStored() + it.unknown()).isEqualTo(1));
            assertThat(staged).isCompletedWithValue(true);
            orders.flush();
        }
    }

    @Test
    void aWaitThatTimedOutHasNotSeenTheFailure() {
        fillUp();
        Producer orders = client.producer("orders");
        Throwable thrown = catchThrowable(() -> orders.send("a", "fails").get(0, SECONDS));
        assertThat(thrown).isInstanceOf(TimeoutException.class);
        admin.deleteStream("orders");
        assertThatExceptionOfType(FlushException.class).isThrownBy(orders::close);
    }

    @Test
    void closingTheClientThrowsForAnOpenProducersUnseenFailure() {
        var unused = client.producer("orders").send("a", new byte[9 << 20]);
        assertThatExceptionOfType(FlushException.class)
                .isThrownBy(client::close)
                .satisfies(it -> assertThat(it.notStored()).isEqualTo(1));
    }

    @Test
    void aFullBufferBlocksUntilThereIsRoomOrAnInterrupt() throws Exception {
        fillUp();
        int before = stored("orders").size();
        try (Producer orders = client.producerBuilder("orders")
                .bufferRecords(1)
                .batchRecords(1)
                .start()) {
            CompletableFuture<Receipt> first = orders.send("a", "first");
            AtomicReference<@Nullable Throwable> failure = new AtomicReference<>();
            AtomicBoolean flag = new AtomicBoolean();
            Thread interrupted = blocked(() -> {
                failure.set(catchThrowable(() -> orders.send("a", "interrupted").join()));
                flag.set(Thread.interrupted());
            });
            interrupted.interrupt();
            interrupted.join();
            assertThat(flag).isTrue();
            assertThat(failure.get()).isInstanceOf(InterruptException.class);

            Thread patient = blocked(() -> orders.send("a", "second").join());
            assertThat(first).isNotDone();
            makeRoom();
            patient.join();
        }
        assertThat(stored("orders").stream().skip(before)).containsExactly("first", "second");
    }

    @Test
    void anInterruptedFlushLosesNothing() {
        fillUp();
        try (Producer orders = client.producer("orders")) {
            var unused = orders.send("a", "waits");
            Thread.currentThread().interrupt();
            assertThatExceptionOfType(InterruptException.class).isThrownBy(orders::flush);
            assertThat(Thread.interrupted()).isTrue();
            makeRoom();
        }
        assertThat(stored("orders")).endsWith("waits");
    }

    private static Thread blocked(Runnable work) {
        Thread thread = new Thread(work);
        thread.start();
        // A thread that waits in the native library counts as running, so its state tells nothing.
        until(() -> Arrays.stream(thread.getStackTrace())
                .anyMatch(it -> it.getClassName().equals("rsc.Calls")));
        return thread;
    }

    @Test
    void waitingInACallbackFailsInsteadOfHanging() {
        fillUp();
        try (Producer orders = client.producer("orders")) {
            CompletableFuture<Void> nested = orders.send("a", "waits").thenRun(orders::flush);
            makeRoom();
            // A join could run the callback on this thread.
            until(nested::isDone);
            assertThatThrownBy(nested::join).hasCauseInstanceOf(IllegalStateException.class);
        }
    }

    @Test
    void threadsThatShareASmallBufferEachKeepTheirOrder() throws InterruptedException {
        List<String> keys = List.of("a", "b", "c");
        List<String> numbers = IntStream.range(0, 200).mapToObj(String::valueOf).toList();
        try (Producer orders = client.producerBuilder("orders")
                .bufferRecords(8)
                .batchRecords(4)
                .start()) {
            List<Thread> threads = keys.stream()
                    .map(key -> new Thread(() -> numbers.stream()
                            .map(it -> orders.send(key, it))
                            .toList()
                            .forEach(CompletableFuture::join)))
                    .toList();
            threads.forEach(Thread::start);
            for (Thread thread : threads) {
                thread.join();
            }
        }
        for (String key : keys) {
            assertThat(texts(client.peek("orders").key(key))).isEqualTo(numbers);
        }
    }

    @Test
    void anArrayMayBeReusedOnceItIsSent() {
        try (Producer orders = client.producer("orders")) {
            byte[] payload = new byte[1];
            for (char letter : new char[] {'x', 'y', 'z'}) {
                payload[0] = (byte) letter;
                var unused = orders.send("a", payload);
            }
        }
        assertThat(stored("orders")).containsExactly("x", "y", "z");
    }

    @Test
    void aNamedProducerSkipsWhatIsStoredAndChecksItsInput() {
        assertThat(importUpTo(2)).isZero();
        NamedProducer abandoned =
                client.namedProducerBuilder("orders", "import").wholeInput(true).start();
        assertThat(abandoned.storedThrough()).isEqualTo(2);
        abandoned.send(1, "a", "1");
        abandoned.abandon();
        abandoned.close();

        assertThat(importUpTo(3)).isEqualTo(2);
        assertThatExceptionOfType(ConflictException.class).isThrownBy(() -> importUpTo(1));
        assertThat(stored("orders")).containsExactly("1", "2", "3");
    }

    /** Returns how many were skipped. */
    private long importUpTo(int last) {
        try (NamedProducer run =
                client.namedProducerBuilder("orders", "import").wholeInput(true).start()) {
            IntStream.rangeClosed(1, last).forEach(number -> run.send(number, "a", String.valueOf(number)));
            run.flush();
            return run.skipped();
        }
    }

    @Test
    void aNewerNamedProducerSupersedesTheOlder() {
        NamedProducer older = client.namedProducer("orders", "import");
        try (NamedProducer newer = client.namedProducer("orders", "import")) {
            newer.send(1, "a", "newer");
        }
        assertThatExceptionOfType(SupersededException.class).isThrownBy(() -> {
            try (older) {
                older.send(2, "a", "older");
            }
        });
        assertThat(stored("orders")).containsExactly("newer");
    }
}
