package rsc.tests;

import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.Objects.requireNonNull;
import static org.assertj.core.api.Assertions.assertThat;

import java.io.IOException;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import rsc.junit.Cluster;

/** Another JVM on the shared cluster. Its output and its errors are read as one. */
final class Jvm implements AutoCloseable {
    private final Process process;

    Jvm(String... arguments) throws IOException {
        List<String> command = new ArrayList<>(List.of(
                Path.of(System.getProperty("java.home"), "bin", "java").toString(),
                "-Xcheck:jni",
                "--enable-native-access=ALL-UNNAMED",
                "-XX:TieredStopAtLevel=1",
                "-XX:+UseSerialGC",
                "-cp",
                System.getProperty("java.class.path")));
        command.addAll(List.of(arguments));
        ProcessBuilder builder = new ProcessBuilder(command).redirectErrorStream(true);
        builder.environment().putAll(Cluster.shared().env());
        builder.environment().remove("JAVA_TOOL_OPTIONS");
        process = builder.start();
    }

    /** The next line that it prints. */
    String line() throws IOException {
        return requireNonNull(process.inputReader(UTF_8).readLine(), "it has ended");
    }

    /** Its process. Unlike a {@link Process}, this leaves the pipes open when it signals. */
    ProcessHandle handle() {
        return process.toHandle();
    }

    /** Waits for its end, and returns the lines that have not been read. */
    List<String> end(int status) throws InterruptedException {
        int actual = process.waitFor();
        List<String> rest = process.inputReader(UTF_8).lines().toList();
        assertThat(actual).as("the status after %s", rest).isEqualTo(status);
        return rest;
    }

    @Override
    public void close() {
        process.destroyForcibly();
    }
}
