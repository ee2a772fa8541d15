package rsc;

import java.util.List;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;
import org.slf4j.event.Level;
import tools.jackson.databind.JsonNode;

/** Hands the native library's log records to SLF4J. */
final class Logs {
    static final Logger CONSUMER = LoggerFactory.getLogger("rsc.consumer");
    static final Logger PRODUCER = LoggerFactory.getLogger("rsc.producer");

    private static final List<Logger> LOGGERS =
            List.of(CONSUMER, PRODUCER, LoggerFactory.getLogger("rsc"), LoggerFactory.getLogger("rsc.redis"));
    /** The native levels are 10, 20, 30 and 40. */
    private static final List<Level> LEVELS = List.of(Level.DEBUG, Level.INFO, Level.WARN, Level.ERROR);

    private Logs() {}

    static void start() {
        pass();
        Threads.start("logs", () -> {
            while (true) {
                Native.awaitLogs(Limits.LOG_LEVEL_INTERVAL.toNanos());
                try {
                    pass();
                } catch (RuntimeException error) {
                    Thread thread = Thread.currentThread();
                    thread.getUncaughtExceptionHandler().uncaughtException(thread, error);
                }
            }
        });
    }

    static synchronized void pass() {
        long disabled = LEVELS.stream()
                .takeWhile(level -> LOGGERS.stream().noneMatch(logger -> logger.isEnabledForLevel(level)))
                .count();
        for (JsonNode line : Json.MAPPER.readTree(Native.takeLogs((int) (disabled + 1) * 10))) {
            LoggerFactory.getLogger(line.get("logger").asString())
                    .atLevel(LEVELS.get(line.get("level").asInt() / 10 - 1))
                    .log("{}", line.get("message").asString());
        }
    }
}
