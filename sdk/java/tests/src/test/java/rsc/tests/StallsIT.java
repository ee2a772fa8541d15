package rsc.tests;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatExceptionOfType;

import java.time.Duration;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Executor;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.atomic.AtomicBoolean;
import org.junit.jupiter.api.Test;
import rsc.Client;
import rsc.ClosedException;
import rsc.Consumer;
import rsc.Delivery;
import rsc.FlushException;
import rsc.Producer;

/** What could leave a consumer waiting for ever, or a failure unseen. */
class StallsIT extends OnCluster {
    @Test
    void aHandlerMayCommitOnlyWhereNoEarlierRecordCanNeedItsThread() {
        fill("a1");
        runUntil(billing().maxAttempts(1).startManual(Delivery::commit), () -> lag() == 0);
        assertThat(admin.deadLetters("orders", "billing").toString()).contains("set the parallelism to 1");
        fill("a2");
        runUntil(billing().maxAttempts(1).parallelism(1).startManual(Delivery::commit), () -> lag() == 0);
        assertThat(admin.deadLetters("orders", "billing")).hasSize(1);
    }

    @Test
    void aTaskThatTheExecutorDropsIsFollowedByAnother() {
        fill("a1");
        AtomicBoolean hasDropped = new AtomicBoolean();
        Executor careless = task -> {
            if (hasDropped.getAndSet(true)) {
                task.run();
            }
        };
        runUntil(billing().executor(careless).start(message -> {}), () -> lag() == 0);
        assertThat(hasDropped).isTrue();
    }

    @Test
    void anExecutorThatIsShutDownEndsTheConsumer() {
        fill("a1");
        ExecutorService executor = Executors.newSingleThreadExecutor();
        executor.shutdown();
        try (Consumer consumer = billing().executor(executor).start(message -> {})) {
            assertThatExceptionOfType(ClosedException.class)
                    .isThrownBy(consumer::await)
                    .withMessageContaining("executor");
        }
        assertThat(members()).isEmpty();
        assertThat(lag()).isEqualTo(1);
    }

    @Test
    void aHungHandlerShowsUntilItReturns() {
        fill("a1");
        CompletableFuture<Boolean> freed = new CompletableFuture<>();
        try (Consumer consumer =
                billing().processingTimeout(Duration.ofSeconds(1)).start(message -> freed.join())) {
            until(consumer::isOverdue);
            assertThat(members()).isEmpty();
            freed.complete(true);
            until(() -> !consumer.isOverdue() && lag() == 0);
        }
    }

    static final class ClosesInItsOwnHook {
        public static void main(String[] arguments) {
            Producer orders = Client.fromEnv().producer("orders");
            var unused = orders.send("a", new byte[9 << 20]);
            Runtime.getRuntime().addShutdownHook(new Thread(() -> {
                // All hooks have been started by the time that the exiting thread waits.
                until(() -> Thread.getAllStackTraces().keySet().stream()
                        .noneMatch(it -> it.getName().equals("rsc-exit")
                                || (it.getName().equals("DestroyJavaVM") && it.getState() == Thread.State.RUNNABLE)));
                try {
                    orders.close();
                } catch (FlushException failure) {
                    System.out.println("not stored: " + failure.notStored());
                }
            }));
        }
    }

    @Test
    void theExitLeavesAFailureForTheApplicationsOwnHook() throws Exception {
        try (Jvm jvm = new Jvm(ClosesInItsOwnHook.class.getName())) {
            assertThat(jvm.end(0)).contains("not stored: 1");
        }
    }
}
