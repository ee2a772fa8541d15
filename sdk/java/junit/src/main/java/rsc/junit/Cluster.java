package rsc.junit;

import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.concurrent.TimeUnit.SECONDS;

import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Map;
import org.jspecify.annotations.Nullable;
import rsc.Client;
import tools.jackson.databind.JsonNode;
import tools.jackson.databind.json.JsonMapper;

/**
 * Three coordinators and a Redis, from {@code rscctl dev}. They end with {@link #close} or with the JVM, even a killed
 * one, and their data is deleted.
 *
 * <p>It needs {@code redis-server} on the path, and {@code rscctl} on the path or in the variable {@code RSCCTL}.
 */
public final class Cluster implements AutoCloseable {
    private static final long STOP_SECONDS = 15;
    private static final int COMMAND_NOT_FOUND = 127;

    /**
     * Becomes rscctl, and stops it when its input closes. A shutdown hook would miss SIGKILL, and would take the cluster
     * away while the client's own hook still needs it.
     */
    private static final String SCRIPT =
            "exec 3<&0; (read -r _ <&3; kill $$) >/dev/null 2>&1 & exec \"$0\" dev --json </dev/null 3<&-";

    private static @Nullable Cluster shared;

    private final Process process;
    private final String url;
    private final String token;
    private final String redis;

    private Cluster(Process process, JsonNode variables) {
        this.process = process;
        url = variables.required("RSC_URL").asString();
        token = variables.required("RSC_TOKEN").asString();
        redis = variables.required("RSC_REDIS").asString();
    }

    /**
     * Starts a cluster, and returns once it is ready.
     *
     * @throws IllegalStateException if it does not start, with the cause that {@code rscctl} gave
     */
    public static Cluster start() {
        String program = System.getenv().getOrDefault("RSCCTL", "");
        try {
            Path errors = Files.createTempFile("rscctl-dev", ".log");
            try {
                return start(program.isEmpty() ? "rscctl" : program, errors);
            } finally {
                Files.delete(errors);
            }
        } catch (IOException failure) {
            throw new UncheckedIOException("`rscctl dev` did not start", failure);
        }
    }

    private static Cluster start(String program, Path errors) throws IOException {
        Process process = new ProcessBuilder("/bin/sh", "-c", SCRIPT, program)
                .redirectError(errors.toFile())
                .start();
        try {
            String line = process.inputReader(UTF_8).readLine();
            if (line != null) {
                return new Cluster(process, JsonMapper.shared().readTree(line));
            }
        } catch (IOException | RuntimeException failure) {
            stop(process);
            throw failure;
        }
        if (process.onExit().join().exitValue() == COMMAND_NOT_FOUND) {
            throw new IllegalStateException(
                    "`" + program + "` was not found; put rscctl on the PATH, or set RSCCTL to its path");
        }
        throw new IllegalStateException(
                "`rscctl dev` did not start: " + Files.readString(errors).strip());
    }

    /** The one cluster that all tests of this JVM share. The first call starts it, and it runs until the JVM ends. */
    public static synchronized Cluster shared() {
        if (shared == null) {
            shared = start();
        }
        return shared;
    }

    /** The coordinators' URLs, separated by commas. */
    public String url() {
        return url;
    }

    /** The administrator's token. */
    public String token() {
        return token;
    }

    /** Redis's URL. */
    public String redis() {
        return redis;
    }

    /** {@code RSC_URL}, {@code RSC_TOKEN} and {@code RSC_REDIS}, for a process that should use this cluster. */
    public Map<String, String> env() {
        return Map.of("RSC_URL", url, "RSC_TOKEN", token, "RSC_REDIS", redis);
    }

    /** A new client, signed in as the administrator. The caller closes it. */
    public Client client() {
        return Client.builder().url(url).token(token).redis(redis).connect();
    }

    /**
     * Stops the cluster, and deletes its data. On the {@link #shared} cluster it does nothing, as other tests still need
     * that.
     */
    @Override
    public void close() {
        synchronized (Cluster.class) {
            if (this == shared) {
                return;
            }
        }
        stop(process);
    }

    private static void stop(Process process) {
        process.destroy();
        try {
            process.waitFor(STOP_SECONDS, SECONDS);
        } catch (InterruptedException interrupted) {
            Thread.currentThread().interrupt();
        }
        process.destroyForcibly();
    }

    @Override
    public String toString() {
        return "Cluster[" + url + "]";
    }
}
