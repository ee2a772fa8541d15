package rsc;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.IOException;
import java.io.InputStream;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Locale;

/** Loads the native library from the jar, wherever a class loader keeps that. */
final class NativeLibrary {
    private static final String PROPERTY = "rsc.library";
    private static boolean isLoaded;

    private NativeLibrary() {}

    static synchronized void load() {
        if (isLoaded) {
            return;
        }
        String given = System.getProperty(PROPERTY, "");
        try {
            if (given.isEmpty()) {
                loadFromJar();
            } else {
                System.load(Path.of(given).toAbsolutePath().toString());
            }
        } catch (IOException | UnsatisfiedLinkError cause) {
            String advice = given.isEmpty()
                    ? "; it needs the C library that it was built for, and a java.io.tmpdir where programs may be"
                            + " written and run"
                    : "; the system property " + PROPERTY + " names it";
            throw (ConfigException)
                    new ConfigException("cannot load the native library: " + cause + advice).initCause(cause);
        }
        // A library of another version could crash the JVM.
        String version =
                given.isEmpty() ? null : NativeLibrary.class.getPackage().getImplementationVersion();
        String found = new String(Native.version(), UTF_8);
        if (version != null && !version.equals(found)) {
            throw new ConfigException(
                    PROPERTY + " names a library of version " + found + ", and this jar is of version " + version);
        }
        isLoaded = true;
        Logs.start();
    }

    private static void loadFromJar() throws IOException {
        String name = System.mapLibraryName("rsc_java");
        try (InputStream library = NativeLibrary.class.getResourceAsStream("native/" + platform() + "/" + name)) {
            if (library == null) {
                throw new ConfigException("this rsc-client.jar has no native library for " + platform()
                        + "; build the jar on that platform, or name a library in the system property " + PROPERTY);
            }
            // Only this user can enter the directory, so nobody can swap the file.
            Path directory = Files.createTempDirectory("rsc");
            Path file = directory.resolve(name);
            try {
                Files.copy(library, file);
                System.load(file.toAbsolutePath().toString());
            } finally {
                Files.deleteIfExists(file);
                Files.delete(directory);
            }
        }
    }

    /** In the words of {@code uname}. */
    private static String platform() {
        return (System.getProperty("os.name").replace("Mac OS X", "darwin") + "-"
                        + System.getProperty("os.arch").replace("amd64", "x86_64"))
                .toLowerCase(Locale.ROOT);
    }
}
