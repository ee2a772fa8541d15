package rsc.spring;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatIllegalArgumentException;

import java.util.Collections;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CountDownLatch;
import org.junit.jupiter.api.Test;
import org.springframework.beans.factory.annotation.Value;
import org.springframework.boot.health.contributor.Health;
import org.springframework.boot.health.contributor.HealthIndicator;
import org.springframework.boot.health.contributor.Status;
import org.springframework.context.annotation.Bean;
import rsc.DataLossException;
import rsc.Lease;
import rsc.NotFoundException;
import rsc.admin.Overflow;
import rsc.admin.Position;
import rsc.admin.StreamSettings;

/** How listeners start, stop, die, and gain and lose shards. */
class LifecycleIT extends Fixture {
    static class Grants extends Probe implements ShardLifecycle {
        @Override
        public void onAssigned(ListenerInfo listener, Lease lease) {
            see("assigned " + listener.group() + lease.shard());
        }

        @Override
        public void onRevoked(ListenerInfo listener, Lease lease) {
            see("revoked " + listener.group() + lease.shard());
        }

        @Override
        public void onLost(ListenerInfo listener, Lease lease) {
            see("lost " + listener.group() + lease.shard());
        }
    }

    static class Echo extends Probe {
        @StreamListener(id = "echo")
        void handle(String text) {
            see(text);
        }
    }

    static class Stateful extends Grants {
        @StreamListener(groupId = "own", autoStartup = "false")
        void handle(String text) {}
    }

    @Test
    void aLifecycleBeanHearsOfEveryListenerUnlessItHasItsOwn() {
        ADMIN.createGroup(in, "own");
        application(Echo.class, Stateful.class).withBean("all", Grants.class).run(context -> {
            Grants all = context.getBean("all", Grants.class);
            assertThat(all.take(1)).containsExactly("assigned g0");
            ADMIN.seek(in, "g", Position.EARLIEST);
            assertThat(all.take(2)).containsExactly("lost g0", "assigned g0");

            Stateful stateful = context.getBean(Stateful.class);
            context.getBean(StreamListeners.class).start(in + "/own");
            assertThat(stateful.take(1)).containsExactly("assigned own0");
            context.close();
            assertThat(stateful.take(1)).containsExactly("revoked own0");
            assertThat(all.take(3)).containsExactlyInAnyOrder("assigned own0", "revoked own0", "revoked g0");
        });
    }

    static class Losses extends Probe implements ShardLifecycle {
        @Override
        public void onDataLoss(ListenerInfo listener, DataLossException loss) {
            see(listener.id() + loss.shard());
        }
    }

    @Test
    void aLifecycleBeanHearsOfRecordsThatWereDroppedUnread() {
        ADMIN.updateStream(in, StreamSettings.of().maxLen(10).overflow(Overflow.DROP_OLDEST));
        send(Collections.nCopies(1000, "x").toArray(String[]::new));
        application(Echo.class, Losses.class)
                .run(context ->
                        assertThat(context.getBean(Losses.class).take(1)).containsExactly("echo0"));
    }

    @Test
    void aListenerCanBeStartedStoppedAndStartedAgain() {
        send("first");
        application(Echo.class)
                .withPropertyValues("rsc.listener.auto-startup=false")
                .run(context -> {
                    StreamListeners listeners = context.getBean(StreamListeners.class);
                    assertThat(listeners.all()).containsExactly(new ListenerInfo("echo", in, "g"));
                    assertThat(listeners.isRunning("echo")).isFalse();
                    listeners.start("echo");
                    listeners.start("echo");
                    assertThat(context.getBean(Echo.class).take(1)).containsExactly("first");
                    listeners.stop("echo").join();
                    assertThat(ADMIN.groupShards(in, "g").members()).isEmpty();
                    send("second");
                    listeners.start("echo");
                    assertThat(context.getBean(Echo.class).take(1)).containsExactly("second");
                    assertThatIllegalArgumentException()
                            .isThrownBy(() -> listeners.start("ecko"))
                            .withMessageContaining("[echo]");
                });
    }

    static class Producers {
        @Bean
        StreamProducer<Order> orders(StreamProducerFactory producers, @Value("${out}") String stream) {
            return producers.create(stream);
        }
    }

    static class Slow extends Probe {
        final CountDownLatch mayFinish = new CountDownLatch(1);
        private final StreamProducer<Order> orders;

        Slow(StreamProducer<Order> orders) {
            this.orders = orders;
        }

        @StreamListener
        @SuppressWarnings("FutureReturnValueIgnored") // Closing must flush it.
        void handle(Order order) throws InterruptedException {
            see(order);
            mayFinish.await();
            orders.send(orders.record("late", order).withField("via", "bean"));
        }
    }

    @Test
    void closingFinishesTheCallInProgressThenCommitsLeavesAndFlushes() {
        ADMIN.createStream(out, 1);
        send(order(1));
        application(Producers.class, Slow.class).run(context -> {
            Slow slow = context.getBean(Slow.class);
            StreamListeners listeners = context.getBean(StreamListeners.class);
            slow.take(1);
            CompletableFuture<Void> closed = CompletableFuture.runAsync(context::close);
            eventually(() -> assertThat(listeners.isRunning()).isFalse());
            assertThat(isKeptAlive()).isTrue();
            slow.mayFinish.countDown();
            closed.join();
        });
        assertThat(ADMIN.lag(in, "g")).hasValue(0);
        assertThat(ADMIN.groupShards(in, "g").members()).isEmpty();
        assertThat(contents(out)).containsExactly("late=" + order(1));
        assertThat(records(out).get(0).field("via")).asString().isEqualTo("bean");
        eventually(() -> assertThat(isKeptAlive()).isFalse());
    }

    @Test
    void aStartThatFailsLeavesNoListenerRunning() {
        application(Echo.class, Misplaced.class)
                .run(context -> assertThat(context).hasFailed());
        assertThat(ADMIN.groupShards(in, "g").members()).isEmpty();
        eventually(() -> assertThat(isKeptAlive()).isFalse());
    }

    static class Misplaced extends Probe {
        @StreamListener(groupId = "absent")
        void handle(String text) {}
    }

    @Test
    void healthIsDownFromAListenersDeathUntilItIsStartedAgain() {
        application(Echo.class).run(context -> {
            HealthIndicator indicator = context.getBean("rscHealthIndicator", HealthIndicator.class);
            StreamListeners listeners = context.getBean(StreamListeners.class);
            Health running = Health.up().withDetail("echo", "running").build();
            assertThat(indicator.health()).isEqualTo(running);

            ADMIN.forceDeleteGroup(in, "g");
            eventually(() ->
                    assertThat(indicator.health()).extracting(Health::getStatus).isEqualTo(Status.DOWN));
            assertThat(listeners.failure("echo")).isInstanceOf(NotFoundException.class);

            ADMIN.createGroup(in, "g");
            listeners.start("echo");
            assertThat(indicator.health()).isEqualTo(running);
            listeners.stop("echo").join();
            assertThat(indicator.health())
                    .isEqualTo(Health.up().withDetail("echo", "stopped").build());
        });
    }

    static class Hung extends Probe {
        final CompletableFuture<Void> mayFinish = new CompletableFuture<>();

        @StreamListener(processingTimeout = "1s")
        void handle(String text) {
            mayFinish.join();
        }
    }

    @Test
    void healthIsDownWhileAHungListenerIsOutOfItsGroup() {
        send("x");
        application(Hung.class).run(context -> {
            HealthIndicator indicator = context.getBean("rscHealthIndicator", HealthIndicator.class);
            eventually(() ->
                    assertThat(indicator.health()).extracting(Health::getStatus).isEqualTo(Status.DOWN));
            context.getBean(Hung.class).mayFinish.complete(null);
            eventually(() ->
                    assertThat(indicator.health()).extracting(Health::getStatus).isEqualTo(Status.UP));
        });
    }

    private static boolean isKeptAlive() {
        return Thread.getAllStackTraces().keySet().stream().anyMatch(it -> it instanceof KeepAlive && !it.isDaemon());
    }
}
