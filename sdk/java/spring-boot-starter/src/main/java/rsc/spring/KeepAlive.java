package rsc.spring;

import java.util.function.BooleanSupplier;

/**
 * Keeps the JVM alive for the listeners, whose threads are daemons.
 *
 * <p>If a listener has died and nothing else keeps the JVM alive, there is no server to report that. The process then
 * exits with status 1, so that its supervisor starts it again. Any other thread may be a test's or a window's,
 * which an exit would kill.
 */
final class KeepAlive extends Thread {
    private static final long CHECK_MILLIS = 500;

    private final BooleanSupplier hasFailed;

    KeepAlive(BooleanSupplier hasFailed) {
        super("rsc-keep-alive");
        this.hasFailed = hasFailed;
        setDaemon(false);
    }

    /** Runs until it is interrupted. */
    @Override
    public void run() {
        try {
            while (!hasFailed.getAsBoolean() || !isAlone()) {
                Thread.sleep(CHECK_MILLIS);
            }
        } catch (InterruptedException stopped) {
            return;
        }
        System.exit(1);
    }

    /** The JVM's thread DestroyJavaVM only waits for the others. */
    private boolean isAlone() {
        return Thread.getAllStackTraces().keySet().stream()
                .allMatch(it -> it == this || it.isDaemon() || it.getName().equals("DestroyJavaVM"));
    }
}
