package rsc.spring;

import static org.assertj.core.api.Assertions.assertThat;

import io.micrometer.observation.Observation;
import io.micrometer.observation.ObservationRegistry;
import io.micrometer.prometheusmetrics.PrometheusMeterRegistry;
import io.micrometer.tracing.BaggageInScope;
import io.micrometer.tracing.Tracer;
import io.opentelemetry.api.trace.SpanKind;
import io.opentelemetry.api.trace.StatusCode;
import io.opentelemetry.context.Context;
import io.opentelemetry.sdk.trace.ReadWriteSpan;
import io.opentelemetry.sdk.trace.ReadableSpan;
import io.opentelemetry.sdk.trace.SpanProcessor;
import io.opentelemetry.sdk.trace.data.SpanData;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.stream.Collectors;
import org.junit.jupiter.api.Test;
import org.springframework.boot.autoconfigure.AutoConfigurations;
import org.springframework.boot.autoconfigure.EnableAutoConfiguration;
import org.springframework.boot.health.actuate.endpoint.HealthEndpoint;
import org.springframework.boot.health.contributor.Status;
import org.springframework.boot.micrometer.observation.autoconfigure.ObservationAutoConfiguration;
import org.springframework.boot.micrometer.tracing.autoconfigure.MicrometerTracingAutoConfiguration;
import org.springframework.boot.micrometer.tracing.opentelemetry.autoconfigure.OpenTelemetryTracingAutoConfiguration;
import org.springframework.boot.opentelemetry.autoconfigure.OpenTelemetrySdkAutoConfiguration;
import org.springframework.boot.test.context.runner.ApplicationContextRunner;
import rsc.Message;
import rsc.Producer;
import rsc.ProducerRecord;

/** Metrics as Prometheus scrapes them, and traces as OpenTelemetry exports them. */
class ObservabilityIT extends Fixture {
    private static final String TRACE = "0af7651916cd43dd8448eb211c80319c";
    private static final String TRACEPARENT = "00-" + TRACE + "-b7ad6b7169203331-01";

    private final List<SpanData> ended = new CopyOnWriteArrayList<>();

    @EnableAutoConfiguration
    static class Everything {}

    @Test
    void anApplicationWithActuatorHasHealthAndTheSdksMetrics() {
        new ApplicationContextRunner()
                .withUserConfiguration(Everything.class, LifecycleIT.Echo.class)
                .withPropertyValues(
                        "in=" + in,
                        "rsc.url=" + CLUSTER.url(),
                        "rsc.token=" + CLUSTER.token(),
                        "rsc.redis=" + CLUSTER.redis())
                .run(context -> {
                    send("a", "b");
                    String labels = "{group=\"g\",stream=\"" + in + "\"}";
                    eventually(() -> assertThat(context.getBean(PrometheusMeterRegistry.class)
                                    .scrape())
                            .contains("rsc_consumer_acknowledged_records_total" + labels + " 2.0")
                            .contains("rsc_consumer_shards" + labels + " 1.0")
                            .contains("rsc_producer_records_total{outcome=\"stored\",stream=\"" + in + "\"} 2.0")
                            .contains("rsc_consumer_record_age_seconds_count" + labels)
                            .contains("rsc_producer_batch_duration_histogram{le=\"+Inf\",stream=\"" + in + "\"}")
                            .contains("rsc_process_seconds_count"));
                    assertThat(context.getBean(HealthEndpoint.class).healthForPath("rsc"))
                            .extracting(it -> it.getStatus())
                            .isEqualTo(Status.UP);
                });
    }

    static class Stage extends Probe {
        @StreamListener(sendTo = "${out}")
        String handle(Message message) {
            if (message.attempt() == 1) {
                throw new IllegalStateException("once");
            }
            return "output";
        }
    }

    @Test
    void aTraceFollowsARecordThroughItsAttemptsToItsOutput() {
        ADMIN.createStream(out, 1);
        traced(Stage.class).run(context -> {
            try (StreamProducer<String> producer =
                    context.getBean(StreamProducerFactory.class).create(in)) {
                Observation.createNotStarted("request", context.getBean(ObservationRegistry.class))
                        .observe(() -> {
                            BaggageInScope baggage =
                                    context.getBean(Tracer.class).createBaggageInScope("user", "ada");
                            try (baggage) {
                                producer.send("k", "input").join();
                            }
                        });
            }
            awaitNoLag();
        });
        SpanData send = span("send " + in);
        assertThat(send.getKind()).isEqualTo(SpanKind.PRODUCER);
        assertThat(send.getParentSpanId()).isEqualTo(span("request").getSpanId());
        assertThat(records(in).get(0).fields()).containsOnlyKeys("payload", "traceparent");

        List<SpanData> attempts = spans("process " + in);
        assertThat(attempts).hasSize(2).allSatisfy(span -> {
            assertThat(span.getKind()).isEqualTo(SpanKind.CONSUMER);
            assertThat(span.getParentSpanId()).isEqualTo(send.getSpanId());
            assertThat(linkedSpans(span)).containsExactly(send.getSpanId());
        });
        assertThat(attempts.get(0).getStatus().getStatusCode()).isEqualTo(StatusCode.ERROR);
        assertThat(attributes(attempts.get(0))).containsEntry("error.type", "handler_failed");
        assertThat(attributes(attempts.get(1)))
                .isEqualTo(Map.of(
                        "messaging.system", "rsc",
                        "messaging.operation.name", "process",
                        "messaging.operation.type", "process",
                        "messaging.destination.name", in,
                        "messaging.consumer.group.name", "g",
                        "messaging.destination.partition.id", "0",
                        "messaging.message.id", records(in).get(0).id(),
                        "messaging.rsc.message.attempt", "2"));

        SpanData create = span("create " + out);
        assertThat(create.getParentSpanId()).isEqualTo(attempts.get(1).getSpanId());
        assertThat(records(out).get(0).field("traceparent"))
                .asString()
                .startsWith("00-" + send.getTraceId() + "-" + create.getSpanId());
    }

    static class BatchStage extends Probe {
        @StreamListener(outputs = "${out}")
        void handle(List<Message> messages) {
            messages.forEach(message -> message.emit(message.stream() + "-out", "k", "output"));
        }
    }

    @Test
    void aBatchLinksToItsRecordsAndItsOutputStaysInTheTraceOfItsInput() {
        ADMIN.createStream(out, 1);
        try (Producer producer = CLIENT.producer(in)) {
            producer.send(ProducerRecord.of("k", "a").withField("traceparent", TRACEPARENT))
                    .join();
            producer.send(ProducerRecord.of("k", "b").withField("traceparent", "malformed"))
                    .join();
        }
        traced(BatchStage.class).run(context -> awaitNoLag());
        List<SpanData> batches = spans("process " + in);
        assertThat(batches).flatMap(ObservabilityIT::linkedSpans).containsExactly("b7ad6b7169203331");
        assertThat(batches).allSatisfy(batch -> {
            assertThat(batch.getParentSpanContext().isValid()).isFalse();
            assertThat(attributes(batch)).containsKey("messaging.batch.message_count");
        });
        assertThat(spans("create " + out))
                .map(SpanData::getTraceId)
                .containsExactly(TRACE, batches.get(batches.size() - 1).getTraceId());
    }

    @Test
    void aRecordKeepsItsOwnContextAndAFailedSendSaysSo() {
        traced().run(context -> {
            try (StreamProducer<String> producer =
                    context.getBean(StreamProducerFactory.class).create(in)) {
                producer.send(producer.record("k", "a").withField("traceparent", TRACEPARENT))
                        .join();
                assertThat(producer.send(producer.record("k", "b").withField("rsc:batch", "reserved")))
                        .failsWithin(PATIENCE);
            }
        });
        assertThat(records(in).get(0).field("traceparent")).asString().isEqualTo(TRACEPARENT);
        assertThat(spans("send " + in))
                .satisfiesExactlyInAnyOrder(
                        kept -> {
                            assertThat(kept.getKind()).isEqualTo(SpanKind.CLIENT);
                            assertThat(linkedSpans(kept)).containsExactly("b7ad6b7169203331");
                        },
                        failed -> assertThat(attributes(failed)).containsEntry("error.type", "not_stored"));
    }

    @Test
    void aRecordAtTheSizeLimitIsSentWithoutItsContext() {
        traced().run(context -> {
            try (StreamProducer<byte[]> producer =
                    context.getBean(StreamProducerFactory.class).create(in)) {
                producer.send("k", new byte[(8 << 20) - "k".length() - "payload".length()])
                        .join();
            }
        });
        assertThat(records(in).get(0).fields().keySet()).containsExactly("payload");
    }

    @Test
    void tracesCanBeTurnedOff() {
        ADMIN.createStream(out, 1);
        send("input");
        traced(Stage.class)
                .withPropertyValues("management.observations.enable.rsc=false")
                .run(context -> awaitNoLag());
        assertThat(records(out).get(0).fields()).containsOnlyKeys("payload");
        assertThat(ended).isEmpty();
    }

    private ApplicationContextRunner traced(Class<?>... beans) {
        return application(beans)
                .withConfiguration(AutoConfigurations.of(
                        ObservationAutoConfiguration.class,
                        OpenTelemetrySdkAutoConfiguration.class,
                        OpenTelemetryTracingAutoConfiguration.class,
                        MicrometerTracingAutoConfiguration.class))
                .withPropertyValues("management.tracing.sampling.probability=1")
                .withBean(SpanProcessor.class, Collector::new);
    }

    private final class Collector implements SpanProcessor {
        @Override
        public void onStart(Context parent, ReadWriteSpan span) {}

        @Override
        public boolean isStartRequired() {
            return false;
        }

        @Override
        public void onEnd(ReadableSpan span) {
            ended.add(span.toSpanData());
        }

        @Override
        public boolean isEndRequired() {
            return true;
        }
    }

    private List<SpanData> spans(String name) {
        return ended.stream().filter(it -> it.getName().equals(name)).toList();
    }

    private SpanData span(String name) {
        assertThat(spans(name)).as("the spans named %s", name).hasSize(1);
        return spans(name).get(0);
    }

    private static List<String> linkedSpans(SpanData span) {
        return span.getLinks().stream()
                .map(link -> link.getSpanContext().getSpanId())
                .toList();
    }

    private static Map<String, Object> attributes(SpanData span) {
        return span.getAttributes().asMap().entrySet().stream()
                .collect(Collectors.toMap(it -> it.getKey().getKey(), Map.Entry::getValue));
    }
}
