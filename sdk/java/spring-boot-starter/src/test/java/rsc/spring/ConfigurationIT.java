package rsc.spring;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import java.io.IOException;
import java.nio.file.Path;
import java.util.HashMap;
import java.util.Map;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.springframework.boot.test.context.FilteredClassLoader;
import org.springframework.boot.test.context.runner.ApplicationContextRunner;
import org.springframework.core.env.StandardEnvironment;
import org.springframework.core.env.SystemEnvironmentPropertySource;
import org.springframework.core.io.ClassPathResource;
import rsc.AuthException;
import rsc.Client;
import rsc.ConfigException;
import rsc.Tracer;

/** The properties, the variables, and the libraries that may be absent. */
class ConfigurationIT extends Fixture {
    @Test
    void theVariablesConnectAndBlankOnesCountAsUnset() {
        send("x");
        withVariables(Map.of(
                        "RSC_CA_FILE", "", "RSC_REDIS_CA", " ", "RSC_REDIS_PASSWORD_FILE", "", "RSC_USERNAME", "x"))
                .withUserConfiguration(LifecycleIT.Echo.class)
                .run(context -> {
                    assertThat(context.getBean(LifecycleIT.Echo.class).take(1)).containsExactly("x");
                    assertThat(context.getBean(RscProperties.class).toString())
                            .doesNotContain(CLUSTER.token(), CLUSTER.redis());
                });
    }

    @Test
    void withoutATokenItSignsInWithThePassword() throws Exception {
        addUser("spring", "a password of some length");
        withVariables(Map.of("RSC_TOKEN", "", "RSC_USERNAME", "spring", "RSC_PASSWORD", "a password of some length"))
                .run(context -> assertThat(context).hasSingleBean(Client.class));
        withVariables(Map.of("RSC_TOKEN", "", "RSC_USERNAME", "spring", "RSC_PASSWORD", "another password"))
                .run(context -> assertThat(context).getFailure().hasRootCauseInstanceOf(AuthException.class));
    }

    @Test
    void theVariablesThatNameFilesReachTheSdk(@TempDir Path directory) {
        String file = directory.resolve("absent").toString();
        withVariables(Map.of("RSC_CA_FILE", file, "RSC_URL", CLUSTER.url().replace("http:", "https:")))
                .run(context -> assertThat(context).getFailure().rootCause().hasMessageContaining(file));
        withVariables(Map.of("RSC_REDIS_CA", file, "RSC_REDIS", CLUSTER.redis().replace("redis:", "rediss:")))
                .withUserConfiguration(LifecycleIT.Echo.class)
                .run(context -> assertThat(context).getFailure().rootCause().hasMessageContaining(file));
        withVariables(Map.of("RSC_REDIS_PASSWORD_FILE", file))
                .withUserConfiguration(LifecycleIT.Echo.class)
                .run(context ->
                        assertThat(context).getFailure().hasStackTraceContaining("password file cannot be read"));
    }

    @Test
    void whatIsMissingIsNamed() {
        withVariables(Map.of("RSC_URL", ""))
                .run(context -> assertThat(context).getFailure().hasMessageContaining("neither rsc.url nor RSC_URL"));
        withVariables(Map.of("RSC_TOKEN", "", "RSC_USERNAME", "spring"))
                .run(context -> assertThat(context).getFailure().hasMessageContaining("rsc.password"));
    }

    @Test
    void aProducerTakesThePropertiesUnlessItsBeanOverridesThem() {
        application().withPropertyValues("rsc.producer.batch-records=0").run(context -> {
            StreamProducerFactory producers = context.getBean(StreamProducerFactory.class);
            assertThatThrownBy(() -> producers.create(in)).isInstanceOf(ConfigException.class);
            try (StreamProducer<String> texts = producers.create(in, options -> options.batchRecords(10))) {
                texts.send("k", "as it is").join();
            }
            assertThat(contents(in)).containsExactly("k=as it is");
        });
    }

    @Test
    void healthMetricsAndTracesAreLeftOutWithoutTheirLibraries() {
        application()
                .withClassLoader(new FilteredClassLoader(
                        "io.micrometer.core", "io.micrometer.tracing", "org.springframework.boot.health"))
                .run(context -> assertThat(context)
                        .hasSingleBean(StreamListeners.class)
                        .doesNotHaveBean("rscHealthIndicator")
                        .doesNotHaveBean("rscMetrics")
                        .doesNotHaveBean(Tracer.class));
    }

    @Test
    void theJarDescribesItsProperties() throws IOException {
        assertThat(new ClassPathResource("META-INF/spring-configuration-metadata.json").getContentAsString(UTF_8))
                .contains("\"rsc.redis-password-file\"", "\"rsc.listener.max-attempts\"", "\"rsc.producer.timeout\"")
                .contains("Attempts before a record becomes a dead letter");
    }

    /** An application whose environment is the cluster's variables, with these changes. */
    private ApplicationContextRunner withVariables(Map<String, String> changes) {
        Map<String, Object> variables = new HashMap<>(CLUSTER.env());
        variables.putAll(changes);
        String name = StandardEnvironment.SYSTEM_ENVIRONMENT_PROPERTY_SOURCE_NAME;
        return unconnected()
                .withInitializer(context -> context.getEnvironment()
                        .getPropertySources()
                        .replace(name, new SystemEnvironmentPropertySource(name, variables)));
    }

    private static void addUser(String name, String password) throws IOException, InterruptedException {
        var command = new ProcessBuilder(
                System.getenv().getOrDefault("RSCCTL", "rscctl"),
                "user",
                "add",
                name,
                "--role",
                "READ",
                "--password-stdin");
        command.environment().putAll(CLUSTER.env());
        Process process = command.redirectErrorStream(true).start();
        try (var input = process.outputWriter(UTF_8)) {
            input.write(password);
        }
        String output = new String(process.getInputStream().readAllBytes(), UTF_8);
        assertThat(process.waitFor()).as(output).isZero();
    }
}
