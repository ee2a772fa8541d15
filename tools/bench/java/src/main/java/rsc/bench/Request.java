package rsc.bench;

import org.jspecify.annotations.Nullable;

/** One line of rsc-bench's. */
record Request(
        String side,
        String workload,
        String variant,
        String records,
        String stream,
        int passes,
        @Nullable String broker) {

    /** Whether records are sent one at a time, so that a side should not wait for a batch to fill. */
    boolean isOneAtATime() {
        return workload.equals("latency") || workload.endsWith("-each");
    }
}
