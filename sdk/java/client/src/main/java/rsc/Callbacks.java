package rsc;

/** Runs the application's callbacks. */
final class Callbacks {
    private Callbacks() {}

    /** Returns whether it succeeded, and logs what it threw. */
    static boolean run(String name, Tracer.Invocation callback) {
        try {
            callback.run();
            return true;
        } catch (Throwable error) {
            Logs.CONSUMER.error("{} threw", name, error);
            return false;
        }
    }
}
