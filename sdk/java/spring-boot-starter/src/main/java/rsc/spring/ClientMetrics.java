package rsc.spring;

import io.micrometer.core.instrument.FunctionCounter;
import io.micrometer.core.instrument.FunctionTimer;
import io.micrometer.core.instrument.Gauge;
import io.micrometer.core.instrument.MeterRegistry;
import io.micrometer.core.instrument.Tag;
import io.micrometer.core.instrument.Tags;
import io.micrometer.core.instrument.binder.MeterBinder;
import java.time.Duration;
import java.util.HashMap;
import java.util.HashSet;
import java.util.Map;
import java.util.Objects;
import java.util.Set;
import java.util.concurrent.TimeUnit;
import org.springframework.scheduling.concurrent.ThreadPoolTaskScheduler;
import rsc.Client;
import rsc.Metric;

/**
 * Shows the SDK's metrics in Micrometer, under names that Prometheus turns back into the SDK's own.
 *
 * <p>A series appears when its producer or consumer starts, and Micrometer has no hook for a scrape, so a thread looks
 * for new ones each second.
 */
final class ClientMetrics implements MeterBinder, AutoCloseable {
    /** One scrape reads many meters, which share one snapshot. */
    private static final long SNAPSHOT_NANOS = TimeUnit.MILLISECONDS.toNanos(100);

    private record Series(String name, Map<String, String> labels) {}

    private final ThreadPoolTaskScheduler finder = new ThreadPoolTaskScheduler();
    private final Map<Series, Metric> latest = new HashMap<>();
    private long readAt = System.nanoTime() - SNAPSHOT_NANOS;

    ClientMetrics() {
        finder.setThreadNamePrefix("rsc-metrics-");
        finder.setDaemon(true);
        finder.initialize();
    }

    @Override
    @SuppressWarnings("FutureReturnValueIgnored") // The scheduler logs a failure, and goes on.
    public void bindTo(MeterRegistry registry) {
        Set<Series> known = new HashSet<>();
        Runnable find = () -> all().stream().filter(known::add).forEach(series -> register(registry, series));
        finder.scheduleWithFixedDelay(find, Duration.ofSeconds(1));
    }

    @Override
    public void close() {
        finder.shutdown();
    }

    private void register(MeterRegistry registry, Series series) {
        Metric metric = read(series);
        String name = series.name().replaceFirst("_(total|seconds)$", "").replace('_', '.');
        Tags tags = Tags.of(series.labels().entrySet().stream()
                .map(label -> Tag.of(label.getKey(), label.getValue()))
                .toList());
        switch (metric.type()) {
            case COUNTER ->
                FunctionCounter.builder(name, this, it -> it.read(series).value())
                        .description(metric.help())
                        .tags(tags)
                        .register(registry);
            case GAUGE ->
                Gauge.builder(name, () -> read(series).value())
                        .description(metric.help())
                        .tags(tags)
                        .register(registry);
            case HISTOGRAM -> {
                FunctionTimer.builder(
                                name,
                                this,
                                it -> it.read(series).count(),
                                it -> it.read(series).value(),
                                TimeUnit.SECONDS)
                        .description(metric.help())
                        .tags(tags)
                        .register(registry);
                // A timer cannot take counts from outside, so buckets are gauges, named as Micrometer names its own.
                for (Double bound : metric.buckets().keySet()) {
                    Gauge.builder(
                                    name + ".histogram",
                                    () -> read(series).buckets().get(bound))
                            .tags(tags.and("le", bound.toString()))
                            .register(registry);
                }
                Gauge.builder(name + ".histogram", () -> read(series).count())
                        .tags(tags.and("le", "+Inf"))
                        .register(registry);
            }
        }
    }

    private synchronized Set<Series> all() {
        refresh();
        return Set.copyOf(latest.keySet());
    }

    private synchronized Metric read(Series series) {
        refresh();
        return Objects.requireNonNull(latest.get(series));
    }

    private void refresh() {
        if (System.nanoTime() - readAt >= SNAPSHOT_NANOS) {
            Client.metrics().forEach(metric -> latest.put(new Series(metric.name(), metric.labels()), metric));
            readAt = System.nanoTime();
        }
    }
}
