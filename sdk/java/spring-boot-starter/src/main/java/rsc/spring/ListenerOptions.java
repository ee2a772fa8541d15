package rsc.spring;

import java.lang.annotation.Annotation;
import java.lang.reflect.Method;
import java.time.Duration;
import java.util.List;
import java.util.Optional;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;
import org.springframework.boot.convert.ApplicationConversionService;
import org.springframework.core.annotation.MergedAnnotation;
import org.springframework.core.annotation.MergedAnnotations;
import org.springframework.core.annotation.MergedAnnotations.SearchStrategy;
import org.springframework.core.convert.ConversionException;
import org.springframework.core.env.Environment;
import org.springframework.util.Assert;
import org.springframework.util.StringUtils;
import rsc.Consumer;

/** A listener's options: those of its method, or else of its class, or else of the properties. */
final class ListenerOptions {
    // The SDK's defaults, for when only one of the pair is given.
    private static final Duration BACKOFF = Duration.ofMillis(100);
    private static final Duration MAX_BACKOFF = Duration.ofSeconds(10);

    private final MergedAnnotation<StreamListener> ofMethod;
    private final MergedAnnotation<StreamConfiguration> ofClass;
    private final RscProperties.Listener defaults;
    private final Environment environment;

    ListenerOptions(Class<?> type, Method method, RscProperties.Listener defaults, Environment environment) {
        this.ofMethod =
                MergedAnnotations.from(method, SearchStrategy.TYPE_HIERARCHY).get(StreamListener.class);
        this.ofClass =
                MergedAnnotations.from(type, SearchStrategy.TYPE_HIERARCHY).get(StreamConfiguration.class);
        this.defaults = defaults;
        this.environment = environment;
    }

    ListenerInfo info() {
        String stream = text("streamPrefix").orElseThrow(() -> new IllegalStateException("it has no streamPrefix"));
        String group = text("groupId").orElseThrow(() -> new IllegalStateException("it has no groupId"));
        return new ListenerInfo(text("id").orElse(stream + "/" + group), stream, group);
    }

    boolean autoStartup() {
        return value("autoStartup", Boolean.class, null).orElse(defaults.autoStartup());
    }

    Optional<String> executor() {
        return text("executor");
    }

    @Nullable
    String sendTo() {
        Optional<String> stream = text("sendTo");
        Assert.state(
                stream.isPresent() || ofMethod.getString("sendTo").isEmpty(),
                "its sendTo comes to nothing, so its results would be dropped");
        return stream.orElse(null);
    }

    /** The streams that it may emit to, apart from {@link #sendTo}. */
    List<String> outputs() {
        return Stream.of(ofMethod.getStringArray("outputs"))
                .map(environment::resolveRequiredPlaceholders)
                .toList();
    }

    void configure(Consumer.Builder builder, boolean isBatch) {
        Optional.ofNullable(defaults.memberId()).filter(StringUtils::hasText).ifPresent(builder::memberId);
        builder.staticMember(defaults.staticMember());
        Optional.ofNullable(defaults.shutdownTimeout()).ifPresent(builder::shutdownTimeout);
        value("concurrency", Integer.class, defaults.concurrency()).ifPresent(builder::concurrency);
        // A default that is meant for the other listeners must not keep a batch listener from starting.
        if (!isBatch || text(ofMethod, "parallelism").isPresent()) {
            value("parallelism", Integer.class, defaults.parallelism()).ifPresent(builder::parallelism);
        }
        value("threads", Integer.class, defaults.threads()).ifPresent(builder::threads);
        value("pollBatchSize", Integer.class, defaults.pollBatchSize()).ifPresent(builder::batchSize);
        value("maxAttempts", Integer.class, defaults.maxAttempts()).ifPresent(builder::maxAttempts);
        value("processingTimeout", Duration.class, defaults.processingTimeout()).ifPresent(builder::processingTimeout);

        Optional<Duration> longest = value("maxBackoff", Duration.class, defaults.maxBackoff());
        Duration first = value("backoff", Duration.class, defaults.backoff())
                .orElse(longest.filter(it -> it.compareTo(BACKOFF) < 0).orElse(BACKOFF));
        builder.retryBackoff(first, longest.orElse(first.compareTo(MAX_BACKOFF) > 0 ? first : MAX_BACKOFF));

        String[] outputs = Stream.concat(outputs().stream(), Stream.ofNullable(sendTo()))
                .distinct()
                .toArray(String[]::new);
        if (outputs.length > 0) {
            builder.outputs(outputs);
        }
    }

    private <T> Optional<T> value(String name, Class<T> type, @Nullable T otherwise) {
        return text(name).map(text -> convert(name, text, type)).or(() -> Optional.ofNullable(otherwise));
    }

    private static <T> @Nullable T convert(String name, String text, Class<T> type) {
        try {
            return ApplicationConversionService.getSharedInstance().convert(text, type);
        } catch (ConversionException error) {
            throw new IllegalStateException(
                    "its " + name + " is \"" + text + "\", which is no " + type.getSimpleName(), error);
        }
    }

    private Optional<String> text(String name) {
        return text(ofMethod, name).or(() -> text(ofClass, name));
    }

    private Optional<String> text(MergedAnnotation<? extends Annotation> annotation, String name) {
        return annotation
                .getValue(name, String.class)
                .map(environment::resolveRequiredPlaceholders)
                .filter(StringUtils::hasText);
    }
}
