package rsc.bench;

import java.io.IOException;
import java.lang.management.ManagementFactory;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.Future;
import java.util.concurrent.locks.LockSupport;
import java.util.stream.IntStream;

/** One workload on one side. */
final class Round {
    /** The nanoseconds between two sends when each record is timed. */
    private static final long GAP = 1_000_000;

    private final String workload;
    private final int passes;
    private final int count;
    private final Arrivals arrivals;
    private final Side side;

    Round(Request request, Records records) throws Exception {
        // No side pays for another's garbage.
        System.gc();
        workload = request.workload();
        passes = request.passes();
        count = records.count();
        arrivals = new Arrivals(records, workload.equals("latency"));
        side = switch (request.side()) {
            case "java" -> new Ours(request, records);
            case "lettuce" -> new Lettuce(request, records);
            case "spring" -> new SpringData(request, records);
            case "kafka" -> new Kafka(request, records);
            default -> throw new IllegalArgumentException("no side is named " + request.side());
        };
    }

    List<?> run() throws Exception {
        List<?> answer = switch (workload) {
            case "send" -> List.of(send());
            case "handle" -> List.of(handle());
            case "both", "both-each" -> List.of(both());
            case "latency" -> latency();
            case "memory" -> memory();
            default -> throw new IllegalArgumentException("no workload is named " + workload);
        };
        side.finish();
        return answer;
    }

    private double send() throws Exception {
        long start = System.nanoTime();
        side.sendAll();
        return seconds(start, System.nanoTime());
    }

    private double handle() throws Exception {
        side.sendAll();
        return seconds(side.consume(arrivals), arrivals.awaitAll());
    }

    private double both() throws Exception {
        side.consume(arrivals);
        long start = System.nanoTime();
        if (workload.equals("both")) {
            side.sendAll();
        } else {
            for (int number = 0; number < count; number++) {
                side.send(number).get();
            }
        }
        arrivals.awaitAll();
        return seconds(start, System.nanoTime());
    }

    /** Sends on a schedule, and times each record from when it was due, so that a stall is not hidden. */
    private List<Double> latency() throws Exception {
        side.consume(arrivals);
        var sends = new ArrayList<Future<?>>(count);
        long start = System.nanoTime() + GAP;
        for (int number = 0; number < count; number++) {
            for (long left; (left = start + number * GAP - System.nanoTime()) > 0; ) {
                LockSupport.parkNanos(left);
            }
            sends.add(side.send(number));
        }
        for (var send : sends) {
            send.get();
        }
        arrivals.awaitAll();
        return IntStream.range(0, count)
                .mapToObj(number -> seconds(start + number * GAP, arrivals.times[number]))
                .toList();
    }

    /** After each pass, the bytes in the heap and those resident outside it. The whole heap must be resident. */
    private List<long[]> memory() throws Exception {
        side.consume(arrivals);
        var samples = new ArrayList<long[]>();
        var memory = ManagementFactory.getMemoryMXBean();
        for (int pass = 0; pass < passes; pass++) {
            arrivals.expectAll();
            side.sendAll();
            arrivals.awaitAll();
            memory.gc();
            var heap = memory.getHeapMemoryUsage();
            samples.add(new long[] {heap.getUsed(), residentBytes() - heap.getCommitted()});
        }
        return samples;
    }

    private static long residentBytes() throws IOException {
        var status = Files.readString(Path.of("/proc/self/status"));
        return 1024 * Long.parseLong(status.replaceFirst("(?s).*VmRSS:\\s*(\\d+).*", "$1"));
    }

    private static double seconds(long start, long end) {
        return (end - start) / 1e9;
    }
}
