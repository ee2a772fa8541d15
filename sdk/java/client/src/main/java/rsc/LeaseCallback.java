package rsc;

/** Runs when a grant begins or ends. */
@FunctionalInterface
public interface LeaseCallback {
    /** A consumer runs its callbacks one at a time, on a thread of their own. */
    void accept(Lease lease) throws Exception;
}
