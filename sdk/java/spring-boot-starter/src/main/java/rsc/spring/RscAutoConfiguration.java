package rsc.spring;

import static org.springframework.util.StringUtils.hasText;

import io.micrometer.core.instrument.binder.MeterBinder;
import io.micrometer.observation.ObservationRegistry;
import io.micrometer.tracing.propagation.Propagator;
import org.springframework.beans.factory.ObjectProvider;
import org.springframework.beans.factory.config.ConfigurableListableBeanFactory;
import org.springframework.boot.autoconfigure.AutoConfiguration;
import org.springframework.boot.autoconfigure.condition.ConditionalOnBean;
import org.springframework.boot.autoconfigure.condition.ConditionalOnClass;
import org.springframework.boot.autoconfigure.condition.ConditionalOnMissingBean;
import org.springframework.boot.context.properties.EnableConfigurationProperties;
import org.springframework.boot.context.properties.PropertyMapper;
import org.springframework.boot.health.autoconfigure.contributor.ConditionalOnEnabledHealthIndicator;
import org.springframework.boot.health.contributor.HealthIndicator;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Configuration;
import org.springframework.core.env.Environment;
import org.springframework.util.Assert;
import rsc.Client;
import rsc.Tracer;
import tools.jackson.databind.json.JsonMapper;

/**
 * Gives the application a {@link Client}, unless it has its own, a {@link StreamProducerFactory} and
 * {@link StreamListeners}. It adds health, metrics and traces if the application has their libraries.
 */
@AutoConfiguration(
        afterName = {
            "org.springframework.boot.micrometer.observation.autoconfigure.ObservationAutoConfiguration",
            "org.springframework.boot.micrometer.tracing.autoconfigure.MicrometerTracingAutoConfiguration"
        })
@EnableConfigurationProperties(RscProperties.class)
public final class RscAutoConfiguration {
    RscAutoConfiguration() {}

    @Bean
    @ConditionalOnMissingBean
    Client rscClient(RscProperties properties, ObjectProvider<Tracer> tracer) {
        Assert.state(
                hasText(properties.url()),
                "neither rsc.url nor RSC_URL is set; `rscctl dev` starts a cluster and prints it");
        Client.Builder builder = Client.builder().url(properties.url()).seedsOnly(properties.seedsOnly());
        if (hasText(properties.token())) {
            builder.token(properties.token());
        } else {
            Assert.state(
                    hasText(properties.username()) && hasText(properties.password()),
                    "set rsc.token, or both rsc.username and rsc.password, or their RSC_* variables");
            builder.credentials(properties.username(), properties.password());
        }
        PropertyMapper map = PropertyMapper.get();
        map.from(properties.caFile()).to(builder::caFile);
        map.from(properties.redis()).whenHasText().to(builder::redis);
        map.from(properties.redisCa()).to(builder::redisCa);
        map.from(properties.redisPasswordFile()).to(builder::redisPasswordFile);
        map.from(properties.timeout()).to(builder::timeout);
        tracer.ifAvailable(builder::tracer);
        return builder.connect();
    }

    @Bean
    StreamProducerFactory rscProducerFactory(
            Client client, ObjectProvider<JsonMapper> mapper, RscProperties properties) {
        return new StreamProducerFactory(client, payloads(mapper), properties.producer());
    }

    @Bean
    static HiddenListeners rscHiddenListeners() {
        return new HiddenListeners();
    }

    @Bean
    StreamListeners rscListeners(
            ConfigurableListableBeanFactory beans,
            Environment environment,
            Client client,
            ObjectProvider<JsonMapper> mapper,
            RscProperties properties,
            HiddenListeners hidden) {
        return new StreamListeners(
                new ListenerScanner(beans, environment, client, payloads(mapper), properties.listener(), hidden));
    }

    private static Payloads payloads(ObjectProvider<JsonMapper> mapper) {
        return new Payloads(mapper.getIfAvailable(JsonMapper::shared));
    }

    @Configuration(proxyBeanMethods = false)
    @ConditionalOnClass(HealthIndicator.class)
    static class Health {
        @Bean
        @ConditionalOnEnabledHealthIndicator("rsc")
        @ConditionalOnMissingBean(name = "rscHealthIndicator")
        HealthIndicator rscHealthIndicator(StreamListeners listeners) {
            return new ListenerHealthIndicator(listeners);
        }
    }

    @Configuration(proxyBeanMethods = false)
    @ConditionalOnClass(MeterBinder.class)
    static class Metrics {
        @Bean
        ClientMetrics rscMetrics() {
            return new ClientMetrics();
        }
    }

    /** Only with a tracer: an observation for each record is too dear for metrics that the SDK counts by the batch. */
    @Configuration(proxyBeanMethods = false)
    @ConditionalOnClass(Propagator.class)
    @ConditionalOnBean({ObservationRegistry.class, io.micrometer.tracing.Tracer.class, Propagator.class})
    static class Traces {
        @Bean
        @ConditionalOnMissingBean
        Tracer rscTracer(ObservationRegistry registry) {
            return new ObservationTracer(registry);
        }

        @Bean
        SpanHandler rscSpanHandler(io.micrometer.tracing.Tracer tracer, Propagator propagator) {
            return new SpanHandler(tracer, propagator);
        }
    }
}
