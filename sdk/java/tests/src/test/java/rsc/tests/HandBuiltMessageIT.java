package rsc.tests;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatExceptionOfType;
import static org.assertj.core.api.Assertions.tuple;

import java.io.IOException;
import java.time.Duration;
import java.util.List;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.ExtendWith;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;
import rsc.Handler;
import rsc.Message;
import rsc.Outcome;
import rsc.PayloadException;
import rsc.TestMessage;

/** It needs no cluster, but runs where {@code -Xcheck:jni} does. */
@ExtendWith(JniCheck.class)
class HandBuiltMessageIT {
    record Order(String customer, int cents) {}

    @Test
    void aMessageHasWhatItWasBuiltWith() {
        Message message = TestMessage.of("{\"customer\": \"ada\", \"cents\": 5}").key("ada").field("via", "web").stream(
                        "orders")
                .shard(3)
                .id("7-1")
                .attempt(2)
                .fencingToken(9)
                .revoked(true)
                .build();
        assertThat(message)
                .extracting(
                        Message::key,
                        Message::stream,
                        Message::shard,
                        Message::id,
                        Message::attempt,
                        Message::fencingToken,
                        Message::isRevoked)
                .containsExactly("ada", "orders", 3, "7-1", 2, 9L, true);
        assertThat(message.fields()).containsOnlyKeys("payload", "via");
        assertThat(message.json(Order.class)).isEqualTo(new Order("ada", 5));
    }

    @Test
    void laterMessagesHaveHigherSequences() {
        assertThat(message().sequence()).isLessThan(message().sequence());
    }

    @ParameterizedTest
    @ValueSource(strings = {"", "null", "[1]", "{\"customer\": \"ada\", \"cents\": \"many\"}", "{\"cents\": 1} more"})
    void aPayloadThatDoesNotFitIsRefused(String payload) {
        assertThatExceptionOfType(PayloadException.class)
                .isThrownBy(() -> TestMessage.of(payload).build().json(Order.class));
    }

    @Test
    void eachOutcomeIsReported() {
        assertThat(TestMessage.run(message -> {}, message()).kind()).isEqualTo(Outcome.Kind.ACKNOWLEDGED);
        assertThat(TestMessage.run(message -> message.deadLetter("bad"), message()))
                .isEqualTo(new Outcome(Outcome.Kind.DEAD_LETTER, "bad", null, List.of()));
        assertThat(TestMessage.run(message -> message.retryAfter(Duration.ofHours(1)), message()))
                .isEqualTo(new Outcome(Outcome.Kind.RETRY_AFTER, null, Duration.ofHours(1), List.of()));
    }

    @Test
    void onlyASuccessHasOutputs() {
        Handler emit = message -> message.emit("bills", "ada", "bill");
        assertThat(TestMessage.run(emit, message()).outputs())
                .extracting(
                        Outcome.Output::stream,
                        it -> it.record().key(),
                        it -> it.record().text())
                .containsExactly(tuple("bills", "ada", "bill"));

        Outcome failed = TestMessage.run(
                message -> {
                    emit.handle(message);
                    throw new IOException("the bank is closed");
                },
                message());
        assertThat(failed.kind()).isEqualTo(Outcome.Kind.RETRY);
        assertThat(failed.error()).contains("the bank is closed");
        assertThat(failed.outputs()).isEmpty();
    }

    @Test
    void eachMessageOfABatchHasAnOutcome() {
        assertThat(TestMessage.runBatch(batch -> batch.get(1).deadLetter("bad"), List.of(message(), message())))
                .extracting(Outcome::kind)
                .containsExactly(Outcome.Kind.ACKNOWLEDGED, Outcome.Kind.DEAD_LETTER);
    }

    @Test
    void aFailedAssertionInAHandlerFailsTheTest() {
        assertThatExceptionOfType(AssertionError.class)
                .isThrownBy(() ->
                        TestMessage.run(message -> assertThat(message.text()).isEmpty(), message()));
    }

    private static Message message() {
        return TestMessage.of("order").outputs("bills").build();
    }
}
