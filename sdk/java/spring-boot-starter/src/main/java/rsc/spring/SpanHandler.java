package rsc.spring;

import io.micrometer.observation.Observation;
import io.micrometer.tracing.Link;
import io.micrometer.tracing.Span;
import io.micrometer.tracing.TraceContext;
import io.micrometer.tracing.Tracer;
import io.micrometer.tracing.handler.TracingObservationHandler;
import io.micrometer.tracing.propagation.Propagator;
import java.nio.charset.StandardCharsets;
import java.util.Objects;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import org.jspecify.annotations.Nullable;
import org.springframework.core.Ordered;
import rsc.RecordView;

/**
 * Makes spans of the observations. Micrometer's own handlers can neither link a batch to its records, nor put a batch's
 * output in the trace of its input.
 */
final class SpanHandler implements TracingObservationHandler<RecordContext>, Ordered {
    private static final int MAX_FIELD_BYTES = 1024;
    private static final Pattern TRACEPARENT =
            Pattern.compile("(?!ff)[0-9a-f]{2}-(?!0{32})([0-9a-f]{32})-(?!0{16})([0-9a-f]{16})-([0-9a-f]{2})(-.*)?");

    private final Tracer tracer;
    private final Propagator propagator;

    SpanHandler(Tracer tracer, Propagator propagator) {
        this.tracer = tracer;
        this.propagator = propagator;
    }

    @Override
    public void onStart(RecordContext context) {
        Span.Builder builder = underParent(context).kind(context.kind).name(getSpanName(context));
        context.links.stream().map(this::sender).filter(Objects::nonNull).forEach(it -> builder.addLink(new Link(it)));
        Span span = builder.start();
        getTracingContext(context).setSpan(span);
        if (context.kind == Span.Kind.PRODUCER) {
            propagator.inject(span.context(), context, (carrier, name, value) -> {
                // Baggage is not carried, since records are kept, and read by others.
                if (RecordContext.TRACE_FIELDS.contains(name)) {
                    context.fields.put(name, value);
                }
            });
        }
    }

    @Override
    public void onStop(RecordContext context) {
        Span span = getRequiredSpan(context);
        tagSpan(context, span);
        endSpan(context, span);
    }

    @Override
    public boolean supportsContext(Observation.Context context) {
        return context instanceof RecordContext;
    }

    @Override
    public Tracer getTracer() {
        return tracer;
    }

    /** Ahead of Spring Boot's handler that takes every observation. */
    @Override
    public int getOrder() {
        return 0;
    }

    private Span.Builder underParent(RecordContext context) {
        Span current = context.kind == Span.Kind.CONSUMER ? null : tracer.currentSpan();
        RecordView parent = context.parent;
        TraceContext sender = parent == null ? null : sender(parent);
        // The span of an input's own handler is nearer than that of its sender.
        if (current != null
                && (sender == null || sender.traceId().equals(current.context().traceId()))) {
            return tracer.spanBuilder().setParent(current.context());
        }
        return sender == null ? tracer.spanBuilder().setNoParent() : propagator.extract(parent, SpanHandler::field);
    }

    private @Nullable TraceContext sender(RecordView record) {
        Matcher parts = TRACEPARENT.matcher(Objects.requireNonNullElse(field(record, RecordContext.TRACEPARENT), ""));
        if (!parts.matches()) {
            return null;
        }
        return tracer.traceContextBuilder()
                .traceId(parts.group(1))
                .spanId(parts.group(2))
                .sampled((Integer.parseInt(parts.group(3), 16) & 1) == 1)
                .build();
    }

    private static @Nullable String field(RecordView record, String name) {
        byte[] value = RecordContext.TRACE_FIELDS.contains(name) ? record.field(name) : null;
        return value == null || value.length > MAX_FIELD_BYTES ? null : new String(value, StandardCharsets.ISO_8859_1);
    }
}
