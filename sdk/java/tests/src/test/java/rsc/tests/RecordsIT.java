package rsc.tests;

import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.Objects.requireNonNull;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import java.time.Duration;
import java.time.Instant;
import java.util.Arrays;
import java.util.List;
import java.util.Random;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;
import rsc.Message;
import rsc.Peek;
import rsc.Producer;
import rsc.ProducerRecord;
import rsc.admin.StreamFormat;
import rsc.admin.StreamSettings;

/** What a record holds crosses the native boundary unchanged. */
class RecordsIT extends OnCluster {
    /** JNI's own strings spell both NUL and emoji differently from UTF-8. */
    private static final String AWKWARD = "a\0ß\uD83D\uDE00";

    private final List<Message> messages = new CopyOnWriteArrayList<>();

    @Test
    void textWithNulAndEmojiIsUtf8() {
        try (Producer orders = client.producer("orders")) {
            orders.send(ProducerRecord.of(AWKWARD, AWKWARD).withField(AWKWARD, AWKWARD))
                    .join();
        }
        runUntil(
                billing().start(message -> {
                    messages.add(message);
                    message.deadLetter(AWKWARD);
                }),
                () -> lag() == 0);
        Message message = messages.get(0);
        assertThat(List.of(
                        message.payload(), requireNonNull(message.keyBytes()), requireNonNull(message.field(AWKWARD))))
                .containsOnly(AWKWARD.getBytes(UTF_8));
        assertThat(message.fields()).containsOnlyKeys("payload", AWKWARD);
        assertThat(texts(client.peek("orders").key(AWKWARD))).containsExactly(AWKWARD);
        assertThat(admin.deadLetters("orders", "billing").get(0).error()).isEqualTo(AWKWARD);
        assertThatThrownBy(() -> client.producer("\uD83D\uDE00")).hasMessageContaining("\uD83D\uDE00");
    }

    @ParameterizedTest
    @ValueSource(strings = {"PLAIN", "PACKED"})
    void largeAndEmptyRecordsArriveWhole(StreamFormat format) {
        admin.updateStream("orders", StreamSettings.of().format(format));
        byte[] large = new byte[5 << 20];
        new Random(1).nextBytes(large);
        try (Producer orders = client.producer("orders")) {
            Stream.of(orders.send("", new byte[0]), orders.send(null, large), orders.send("a", "small"))
                    .forEach(CompletableFuture::join);
        }
        runUntil(billing().startBatch(messages::addAll), () -> lag() == 0);
        assertThat(messages).extracting(Message::key).containsExactly("", null, "a");
        assertThat(messages.get(0).payload()).isEmpty();
        assertThat(Arrays.mismatch(messages.get(1).payload(), large)).isEqualTo(-1);
        try (Peek peek = client.peek("orders").start()) {
            assertThat(peek.stream().map(it -> it.payload().length)).containsExactly(0, large.length, 5);
        }
    }

    @Test
    void aPeekChoosesByKeyAndTimeAndMovesNoGroup() {
        fill("a1", "b1", "a2");
        Instant tomorrow = Instant.now().plus(Duration.ofDays(1));
        assertThat(texts(client.peek("orders").key("a").until(tomorrow))).containsExactly("a1", "a2");
        assertThat(texts(client.peek("orders").since(tomorrow))).isEmpty();
        assertThat(lag()).isEqualTo(3);
    }

    @Test
    void aPeekFollowsUntilAnotherThreadClosesIt() {
        List<String> seen = new CopyOnWriteArrayList<>();
        fill("a1");
        Peek peek = client.peek("orders").follow(true).start();
        CompletableFuture<Void> reading = CompletableFuture.runAsync(() -> peek.forEach(it -> seen.add(it.text())));
        until(() -> seen.size() == 1);
        fill("a2");
        until(() -> seen.size() == 2);
        peek.close();
        assertThat(reading).succeedsWithin(PATIENCE);
        assertThat(seen).containsExactly("a1", "a2");
    }
}
