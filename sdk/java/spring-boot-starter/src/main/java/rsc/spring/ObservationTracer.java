package rsc.spring;

import io.micrometer.observation.Observation;
import io.micrometer.observation.ObservationRegistry;
import io.micrometer.tracing.Span;
import java.util.List;
import java.util.Map;
import org.jspecify.annotations.Nullable;
import rsc.Message;
import rsc.OutcomeUnknownException;
import rsc.ProducerRecord;
import rsc.Receipt;
import rsc.Tracer;

/** Makes the observations {@code rsc.send}, {@code rsc.create} and {@code rsc.process}. See docs/guides/traces.md. */
record ObservationTracer(ObservationRegistry registry) implements Tracer {
    private static final String SHARD = "messaging.destination.partition.id";
    private static final String ID = "messaging.message.id";

    @Override
    public Send send(String stream, ProducerRecord record) {
        RecordContext context = producing(record, null);
        Observation observation = observation("send", stream, context).start();
        ProducerRecord stamped = stamp(record, context);
        return new Send() {
            @Override
            public ProducerRecord record() {
                return stamped;
            }

            @Override
            public void end(@Nullable Receipt receipt, @Nullable Throwable error) {
                if (receipt != null) {
                    observation
                            .highCardinalityKeyValue(SHARD, String.valueOf(receipt.shard()))
                            .highCardinalityKeyValue(ID, receipt.id());
                }
                if (error != null) {
                    fail(
                            observation,
                            error instanceof OutcomeUnknownException ? "unknown_outcome" : "not_stored",
                            error);
                }
                observation.stop();
            }
        };
    }

    @Override
    public ProducerRecord create(String stream, ProducerRecord record, @Nullable Message input) {
        RecordContext context = producing(record, input);
        observation("create", stream, context).start().stop();
        return stamp(record, context);
    }

    @Override
    public void process(String group, List<? extends Message> messages, boolean isBatch, Invocation handler)
            throws Exception {
        Message first = messages.get(0);
        var context = new RecordContext(Span.Kind.CONSUMER, isBatch ? null : first, messages);
        Observation observation = observation("process", first.stream(), context)
                .lowCardinalityKeyValue("messaging.consumer.group.name", group)
                .highCardinalityKeyValue(SHARD, String.valueOf(first.shard()));
        if (isBatch) {
            observation.highCardinalityKeyValue("messaging.batch.message_count", String.valueOf(messages.size()));
        } else {
            observation
                    .highCardinalityKeyValue(ID, first.id())
                    .highCardinalityKeyValue("messaging.rsc.message.attempt", String.valueOf(first.attempt()));
        }
        Observation.Scope scope = observation.start().openScope();
        try (scope) {
            handler.run();
        } catch (Exception | Error error) {
            fail(observation, "handler_failed", error);
            throw error;
        } finally {
            observation.stop();
        }
    }

    private Observation observation(String operation, String stream, RecordContext context) {
        return Observation.createNotStarted("rsc." + operation, () -> context, registry)
                .contextualName(operation + " " + stream)
                .lowCardinalityKeyValue("messaging.system", "rsc")
                .lowCardinalityKeyValue("messaging.operation.name", operation)
                .lowCardinalityKeyValue("messaging.operation.type", operation)
                .lowCardinalityKeyValue("messaging.destination.name", stream);
    }

    /** A record that has a trace context keeps it. */
    private static RecordContext producing(ProducerRecord record, @Nullable Message input) {
        return record.field(RecordContext.TRACEPARENT) == null
                ? new RecordContext(Span.Kind.PRODUCER, input, List.of())
                : new RecordContext(Span.Kind.CLIENT, input, List.of(record));
    }

    private static ProducerRecord stamp(ProducerRecord record, RecordContext context) {
        ProducerRecord stamped = record;
        for (Map.Entry<String, String> field : context.fields.entrySet()) {
            stamped = stamped.withField(field.getKey(), field.getValue());
        }
        return stamped;
    }

    private static void fail(Observation observation, String type, Throwable error) {
        observation.highCardinalityKeyValue("error.type", type).error(error);
    }
}
