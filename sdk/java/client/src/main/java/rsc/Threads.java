package rsc;

import java.lang.ref.Cleaner;
import java.util.Arrays;

/** This package's threads, none of which keeps the JVM from exiting. */
final class Threads {
    /** Frees what the application has no duty to close. */
    static final Cleaner CLEANER = Cleaner.create();

    private Threads() {}

    static Thread create(String name, Runnable work) {
        Thread thread = new Thread(null, work, "rsc-" + name, 0, false);
        thread.setDaemon(true);
        return thread;
    }

    static boolean isExiting(Thread thread) {
        return Arrays.stream(thread.getStackTrace())
                .anyMatch(it -> it.getClassName().equals("java.lang.Runtime")
                        && it.getMethodName().equals("exit"));
    }

    static void start(String name, Runnable work) {
        create(name, work).start();
    }
}
