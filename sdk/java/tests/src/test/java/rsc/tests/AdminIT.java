package rsc.tests;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatExceptionOfType;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import java.time.Duration;
import java.time.Instant;
import java.util.List;
import java.util.concurrent.atomic.AtomicInteger;
import org.junit.jupiter.api.Test;
import rsc.AlreadyExistsException;
import rsc.Consumer;
import rsc.NotFoundException;
import rsc.OpenedDeadLetter;
import rsc.Producer;
import rsc.ProducerRecord;
import rsc.Receipt;
import rsc.RefusedException;
import rsc.admin.DeadLetter;
import rsc.admin.DeadLettersResult;
import rsc.admin.GroupDescription;
import rsc.admin.GroupOrder;
import rsc.admin.GroupSettings;
import rsc.admin.GroupShards;
import rsc.admin.Health;
import rsc.admin.HeldKey;
import rsc.admin.HeldKeyResult;
import rsc.admin.KeyLayout;
import rsc.admin.Overflow;
import rsc.admin.Position;
import rsc.admin.SeekEstimate;
import rsc.admin.StreamDescription;
import rsc.admin.StreamFormat;
import rsc.admin.StreamSettings;

class AdminIT extends OnCluster {
    @Test
    void aStreamHasTheSettingsThatItWasGiven() {
        StreamSettings settings = StreamSettings.of()
                .format(StreamFormat.PACKED)
                .keyLayout(KeyLayout.BALANCED)
                .keep(7)
                .maxLen(800)
                .retention(Duration.ofHours(1))
                .overflow(Overflow.DROP_OLDEST)
                .minReplicas(0)
                .autoscale(2, 4)
                .targetRate(500);
        StreamDescription created = admin.createStream("bills", 2, settings);
        assertThat(created.keyLayout()).isEqualTo(KeyLayout.BALANCED);
        assertThat(created.settings())
                .isEqualTo(new StreamDescription.Settings(
                        StreamFormat.PACKED, 7, 800, Duration.ofHours(1), Overflow.DROP_OLDEST, 0, false, "2..4", 500));

        assertThatThrownBy(() -> admin.updateStream("bills", settings)).hasMessageContaining("key layout");
        StreamSettings change =
                StreamSettings.of().autoscaleOff().overflow(Overflow.PUSH_BACK).minReplicasAuto(true);
        assertThat(admin.updateStream("bills", change).settings())
                .isEqualTo(new StreamDescription.Settings(
                        StreamFormat.PACKED, 7, 800, Duration.ofHours(1), Overflow.PUSH_BACK, 0, true, "off", 500));

        admin.deleteStream("bills");
        assertThat(admin.streams()).extracting(StreamDescription::name).containsExactly("orders");
    }

    @Test
    void aGroupHasTheSettingsThatItWasGiven() {
        fill("a1");
        GroupSettings settings = GroupSettings.of().startFrom(Position.LATEST).memberLease(Duration.ofSeconds(3));
        admin.createGroup("orders", "late", settings);
        assertThat(admin.lag("orders", "late")).hasValue(0);

        assertThatThrownBy(() -> admin.updateGroup("orders", "late", settings)).hasMessageContaining("seek");
        admin.updateGroup(
                "orders", "late", GroupSettings.of().order(GroupOrder.KEY).rebalanceTimeout(Duration.ofSeconds(9)));
        admin.pause("orders", "late");
        assertThat(admin.group("orders", "late"))
                .isEqualTo(new GroupDescription(
                        "orders",
                        "late",
                        GroupDescription.State.EMPTY,
                        true,
                        GroupOrder.KEY,
                        Duration.ofSeconds(3),
                        Duration.ofSeconds(9)));
        admin.resume("orders", "late");
        assertThat(admin.group("orders", "late").paused()).isFalse();

        admin.deleteGroup("orders", "late");
        assertThat(admin.groups("orders")).extracting(GroupDescription::name).containsExactly("billing");
    }

    @Test
    void whatExistsIsRefusedOrLeftAsItIs() {
        assertThatExceptionOfType(AlreadyExistsException.class).isThrownBy(() -> admin.createStream("orders", 9));
        assertThatExceptionOfType(AlreadyExistsException.class)
                .isThrownBy(() -> admin.createGroup("orders", "billing"));
        assertThat(admin.createStreamIfAbsent("orders", 9).shardCount()).isEqualTo(1);
        GroupSettings byKey = GroupSettings.of().order(GroupOrder.KEY);
        assertThat(admin.createGroupIfAbsent("orders", "billing", byKey).order())
                .isEqualTo(GroupOrder.SHARD);
    }

    @Test
    void scalingWaitsForTheNewShards() {
        admin.scale("orders", 3);
        assertThat(admin.stream("orders").shardCount()).isEqualTo(3);
        admin.createStream("bills", 1);
        admin.startScaling("bills", 2);
        until(() -> admin.stream("bills").shardCount() == 2);
    }

    @Test
    void aGroupWithMembersIsDeletedOnlyByForce() {
        Consumer consumer = billing().memberId("one").start(message -> {});
        until(() -> "one"
                .equals(admin.groupShards("orders", "billing").shards().get(0).owner()));
        assertThat(members()).containsExactly(new GroupShards.Member("one", false));
        assertThatExceptionOfType(RefusedException.class).isThrownBy(() -> admin.deleteGroup("orders", "billing"));
        admin.forceDeleteGroup("orders", "billing");
        assertThatExceptionOfType(NotFoundException.class).isThrownBy(consumer::await);
    }

    @Test
    void aSeekIsCountedAndThenMade() {
        fill("a1", "a2");
        assertThat(admin.estimateSeek("orders", "billing", Position.LATEST)).isEqualTo(new SeekEstimate(0, 2, 0));
        assertThat(lag()).isEqualTo(2);
        admin.seek("orders", "billing", Position.LATEST);
        until(() -> lag() == 0);
        Instant before = Instant.now().minusSeconds(3600);
        assertThat(admin.estimateSeek("orders", "billing", before).replayed()).isEqualTo(2);
        admin.seek("orders", "billing", before);
        until(() -> lag() == 2);
    }

    @Test
    void aSkippedRecordIsADeadLetterUntilItIsRedrivenOrPurged() {
        byte[] key = {-1, 0};
        try (Producer orders = client.producer("orders")) {
            for (String payload : List.of("poison", "worse")) {
                Receipt receipt = orders.send(
                                ProducerRecord.of(null, payload).withKey(key).withField("via", "web"))
                        .join();
                admin.skip("orders", "billing", receipt.shard(), receipt.id(), "bad");
            }
        }
        List<DeadLetter> letters = admin.deadLetters("orders", "billing");
        assertThat(admin.deadLetters("orders", "billing", 1)).containsExactly(letters.get(0));
        OpenedDeadLetter opened =
                admin.deadLetter("orders", "billing", letters.get(0).id());
        assertThat(opened.letter().cause()).isEqualTo(DeadLetter.Cause.OPERATOR);
        assertThat(opened.letter().error()).contains("bad");
        assertThat(opened.letter().storedAt()).isBetween(Instant.now().minusSeconds(3600), Instant.now());
        assertThat(opened.record().keyBytes()).isEqualTo(key);
        assertThat(opened.record().text()).isEqualTo("poison");
        assertThat(opened.record().field("via")).asString(UTF_8).isEqualTo("web");

        assertThat(admin.redrive("orders", "billing", List.of(letters.get(0).id())))
                .isEqualTo(new DeadLettersResult(1, 0, List.of()));
        assertThat(admin.purge(
                        "orders",
                        "billing",
                        letters.stream().map(DeadLetter::id).toList()))
                .isEqualTo(new DeadLettersResult(1, 1, List.of()));
        assertThat(admin.deadLetters("orders", "billing")).isEmpty();
    }

    @Test
    void aHeldKeyIsRetriedAndSkipped() {
        admin.updateGroup("orders", "billing", GroupSettings.of().order(GroupOrder.KEY));
        fill("a1", "a2");
        AtomicInteger calls = new AtomicInteger();
        try (Consumer consumer = billing().start(message -> {
            calls.incrementAndGet();
            message.retryAfter(Duration.ofHours(1));
        })) {
            until(() -> admin.heldKeys("orders", "billing").stream().anyMatch(it -> it.records() == 2));
            HeldKey held = admin.heldKeys("orders", "billing").get(0);
            assertThat(held.key()).isEqualTo("a");
            assertThat(held.state()).isEqualTo(HeldKey.State.DELAYED);
            assertThat(held.retryIn()).isBetween(Duration.ofMinutes(50), Duration.ofMinutes(61));

            admin.retryHeldKey("orders", "billing", "a");
            until(() -> calls.get() == 2);
            assertThat(admin.skipHeldKey("orders", "billing", "a", true)).isEqualTo(new HeldKeyResult(2, 0));
            assertThat(consumer.isRunning()).isTrue();
        }
    }

    @Test
    void theClusterIsHealthy() {
        until(() -> admin.health().status() == Health.Status.UP);
        assertThat(admin.health())
                .extracting(Health::coordinator, Health::redis, Health::lossCount)
                .containsExactly(Health.Status.UP, Health.Status.UP, 0L);
    }
}
