package rsc.spring;

import io.micrometer.observation.Observation;
import io.micrometer.tracing.Span;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.jspecify.annotations.Nullable;
import rsc.RecordView;

/** What {@link ObservationTracer} and {@link SpanHandler} tell each other about one operation. */
final class RecordContext extends Observation.Context {
    static final String TRACEPARENT = "traceparent";
    static final List<String> TRACE_FIELDS = List.of(TRACEPARENT, "tracestate");

    final Span.Kind kind;
    /** The record whose trace the span belongs to. */
    final @Nullable RecordView parent;
    /** The records whose senders the span links to. */
    final List<? extends RecordView> links;
    /** The fields that the handler gives a producer's record. */
    final Map<String, String> fields = new HashMap<>();

    RecordContext(Span.Kind kind, @Nullable RecordView parent, List<? extends RecordView> links) {
        this.kind = kind;
        this.parent = parent;
        this.links = links;
    }
}
