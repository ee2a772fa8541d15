package rsc.bench;

import static java.nio.charset.StandardCharsets.UTF_8;

import io.lettuce.core.RedisClient;
import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.util.Map;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.springframework.data.redis.core.RedisTemplate;
import tools.jackson.databind.json.JsonMapper;

/** Answers rsc-bench's requests, whose protocol is in {@code flow/program.rs}. Any failure ends the program. */
final class Main {
    private Main() {}

    public static void main(String[] args) throws Exception {
        Thread.setDefaultUncaughtExceptionHandler((thread, error) -> fail(error));
        var json = new JsonMapper();
        System.out.println(json.writeValueAsString(Map.of(
                "lettuce", named("Lettuce", RedisClient.class),
                "spring", named("Spring Data Redis", RedisTemplate.class),
                "kafka", named("Kafka's clients", KafkaProducer.class))));
        var input = new BufferedReader(new InputStreamReader(System.in, UTF_8));
        Records records = null;
        for (String line; (line = input.readLine()) != null; ) {
            var request = json.readValue(line, Request.class);
            if (records == null || !records.file.equals(request.records())) {
                records = new Records(request.records());
            }
            System.out.println(json.writeValueAsString(new Round(request, records).run()));
        }
    }

    static void fail(Throwable error) {
        error.printStackTrace();
        Runtime.getRuntime().halt(1);
    }

    static void require(boolean holds, String otherwise) {
        if (!holds) {
            throw new IllegalStateException(otherwise);
        }
    }

    /** The version is that in the name of the library's jar. */
    private static String named(String library, Class<?> member) {
        var jar = member.getProtectionDomain().getCodeSource().getLocation().getPath();
        var version = jar.replaceFirst(".*-(\\d+\\.\\d+\\.\\d+).*", "$1");
        return "%s %s, Java %d".formatted(library, version, Runtime.version().feature());
    }
}
