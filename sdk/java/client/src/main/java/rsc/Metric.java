package rsc;

import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.SortedMap;
import java.util.TreeMap;
import tools.jackson.databind.JsonNode;

/**
 * One metric with one set of labels, at one moment.
 *
 * @param name its name, as Prometheus has it
 * @param help what it measures
 * @param labels its labels
 * @param type its type
 * @param value its value, or a histogram's sum
 * @param count the number of a histogram's values
 * @param buckets a histogram's upper bounds, each with the number of values up to it
 */
public record Metric(
        String name,
        String help,
        Map<String, String> labels,
        Type type,
        double value,
        long count,
        SortedMap<Double, Long> buckets) {

    /** The types of metric. */
    public enum Type {
        /** A number that only rises. */
        COUNTER,
        /** A number that rises and falls. */
        GAUGE,
        /** A distribution. */
        HISTOGRAM
    }

    static List<Metric> read() {
        List<Metric> metrics = new ArrayList<>();
        for (JsonNode sample : Json.MAPPER.readTree(Native.metrics())) {
            Map<String, String> labels = new TreeMap<>();
            sample.get("labels").forEachEntry((name, value) -> labels.put(name, value.asString()));
            SortedMap<Double, Long> buckets = new TreeMap<>();
            sample.path("buckets")
                    .forEach(it -> buckets.put(it.get(0).asDouble(), it.get(1).asLong()));
            Type type = Type.valueOf(sample.get("type").asString().toUpperCase(Locale.ROOT));
            metrics.add(new Metric(
                    sample.get("name").asString(),
                    sample.get("help").asString(),
                    Collections.unmodifiableMap(labels),
                    type,
                    sample.get(type == Type.HISTOGRAM ? "sum" : "value").asDouble(Double.NaN),
                    sample.path("count").asLong(0),
                    Collections.unmodifiableSortedMap(buckets)));
        }
        return metrics;
    }
}
