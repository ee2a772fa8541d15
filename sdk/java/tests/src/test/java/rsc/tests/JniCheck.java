package rsc.tests;

import static org.assertj.core.api.Assertions.assertThat;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import org.junit.jupiter.api.extension.AfterEachCallback;
import org.junit.jupiter.api.extension.ExtensionContext;

/** Fails a test once {@code -Xcheck:jni} has warned, which the JVM itself only prints. */
final class JniCheck implements AfterEachCallback {
    @Override
    public void afterEach(ExtensionContext context) throws IOException {
        assertThat(Files.readString(Path.of(System.getProperty("jvm.log"))))
                .contains("-Xcheck:jni")
                .doesNotContainIgnoringCase("warning");
    }
}
