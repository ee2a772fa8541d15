package rsc;

import java.util.List;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import java.util.stream.Stream;

/**
 * Saves what an open client has in progress when the JVM exits. It closes no producer, because the application's own
 * hooks run at the same time, and may still send.
 */
final class ExitHook {
    private final Thread thread;

    ExitHook(Set<Consumer> consumers, Set<Producer> producers, Set<NamedProducer> namedProducers) {
        thread = Threads.create("exit", () -> {
            List<Consumer> running = List.copyOf(consumers);
            running.forEach(Consumer::stop);
            running.forEach(Consumer::awaitAtExit);
            flush(producers, namedProducers);
            Logs.pass();
        });
    }

    void add() {
        unlessExiting(() -> Runtime.getRuntime().addShutdownHook(thread));
    }

    void remove() {
        unlessExiting(() -> Runtime.getRuntime().removeShutdownHook(thread));
    }

    private static void unlessExiting(Runnable change) {
        try {
            change.run();
        } catch (IllegalStateException exiting) {
            // The caller is a hook itself.
        }
    }

    private static void flush(Set<Producer> producers, Set<NamedProducer> namedProducers) {
        CompletableFuture<?>[] flushes = Stream.concat(
                        producers.stream().<Runnable>map(it -> it::flushAtExit),
                        namedProducers.stream().<Runnable>map(it -> it::flush))
                .map(flush -> CompletableFuture.runAsync(flush, task -> Threads.start("exit-flush", task)))
                .toArray(CompletableFuture<?>[]::new);
        try {
            CompletableFuture.allOf(flushes)
                    .orTimeout(Limits.EXIT_FLUSH.toMillis(), TimeUnit.MILLISECONDS)
                    .join();
        } catch (RuntimeException failure) {
            Logs.PRODUCER.error("exiting with records that may not be stored: {}", String.valueOf(failure.getCause()));
        }
    }
}
