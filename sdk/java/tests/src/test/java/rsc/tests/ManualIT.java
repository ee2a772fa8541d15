package rsc.tests;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.assertj.core.api.Assertions.assertThat;

import java.io.File;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.regex.Pattern;
import javax.tools.ToolProvider;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

/** Compiles the guide's Java, and runs the README's and the tutorial's. */
class ManualIT extends OnCluster {
    private static final Pattern BLOCK = Pattern.compile("^```java\\n(.*?)^```", Pattern.DOTALL | Pattern.MULTILINE);

    /** What the guide's blocks take for granted. */
    private static final String SURROUNDINGS = """
            import static org.junit.jupiter.api.Assertions.*;
            import java.nio.file.*;
            import java.time.*;
            import java.util.*;
            import java.util.concurrent.*;
            import org.junit.jupiter.api.*;
            import org.junit.jupiter.api.extension.*;
            import rsc.*;
            import rsc.admin.*;
            import rsc.junit.*;

            class Guide {
                static Client client;
                static Handler charge;
                record Order(String customer, long cents) {}
            """;

    private static List<String> blocks(String page) throws IOException {
        return BLOCK.matcher(Files.readString(Path.of("../../..", page)))
                .results()
                .map(it -> it.group(1))
                .toList();
    }

    private static void compile(Path source) {
        String classPath = System.getProperty("java.class.path");
        java.io.ByteArrayOutputStream errors = new java.io.ByteArrayOutputStream();
        int status = ToolProvider.getSystemJavaCompiler()
                .run(null, errors, errors, "-proc:none", "-cp", classPath, source.toString());
        assertThat(status).as(errors.toString(UTF_8)).isZero();
    }

    @Test
    void theGuideCompiles(@TempDir Path directory) throws IOException {
        StringBuilder source = new StringBuilder(SURROUNDINGS);
        List<String> blocks = blocks("docs/guides/java.md");
        assertThat(blocks).isNotEmpty();
        for (int index = 0; index < blocks.size(); index++) {
            source.append("void block%d() throws Exception {%n%s}%n".formatted(index, blocks.get(index)));
        }
        compile(Files.writeString(directory.resolve("Guide.java"), source + "}"));
    }

    /** Runs a page's program until it has printed this line, and handled every record. */
    private void run(String page, String name, Path directory, String line) throws Exception {
        String source = blocks(page).get(0);
        compile(Files.writeString(directory.resolve(name + ".java"), source));
        String classPath = System.getProperty("java.class.path") + File.pathSeparator + directory;
        try (Jvm jvm = new Jvm("-cp", classPath, name)) {
            assertThat(jvm.line()).isEqualTo(line);
            jvm.handle().destroy();
            assertThat(jvm.end(143)).isEmpty();
        }
        assertThat(lag()).isZero();
    }

    @Test
    void theQuickStartRuns(@TempDir Path directory) throws Exception {
        run("README.md", "Hello", directory, "tea for ada");
    }

    @Test
    void theTutorialRuns(@TempDir Path directory) throws Exception {
        fill("{\"customer\": \"ada\", \"number\": 1}");
        run("docs/tutorial.md", "Billing", directory, "billed ada for order 1, from shard 0");
    }
}
