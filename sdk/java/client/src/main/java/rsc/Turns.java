package rsc;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import org.jspecify.annotations.Nullable;

/** Calls the application's handler, in each of its three forms. A turn is a worker's stay with one shard. */
final class Turns {
    interface Turn {
        /** Handles what {@code worker} has taken. Returns false if a delivery has kept the worker. */
        boolean run(long worker, byte[] frame);

        /** Some grants have ended. */
        default void afterLoss() {}
    }

    private interface Step {
        void run(Message.Source source, long call, FrameReader messages) throws Exception;
    }

    private final String stream;
    private final String group;
    private final @Nullable Tracer tracer;
    private final Map<Class<?>, Long> nextStackTrace = new ConcurrentHashMap<>();

    Turns(String stream, String group, @Nullable Tracer tracer) {
        this.stream = stream;
        this.group = group;
        this.tracer = tracer;
    }

    Turn each(Handler handler) {
        return acknowledging((source, call, reader) -> {
            reader.nextInt();
            Message message = new Message(source, call, 0, reader);
            if (tracer == null) {
                handler.handle(message);
            } else {
                tracer.process(group, List.of(message), false, () -> handler.handle(message));
            }
        });
    }

    Turn batches(BatchHandler handler) {
        return acknowledging((source, call, reader) -> {
            int count = reader.nextInt();
            List<Message> messages = new ArrayList<>(count);
            for (int index = 0; index < count; index++) {
                messages.add(new Message(source, call, index, reader));
            }
            List<Message> batch = Collections.unmodifiableList(messages);
            trace(batch, true, () -> handler.handle(batch));
        });
    }

    private Turn acknowledging(Step step) {
        return (worker, first) -> {
            FrameReader reader = new FrameReader(first, 0);
            long call = reader.nextLong();
            Message.Source source = new Message.Source(stream, reader.nextLease(), worker, tracer);
            byte[] buffer = new byte[Limits.SMALL_FRAME];
            while (true) {
                try {
                    step.run(source, call, reader);
                } catch (Throwable error) {
                    Native.settle(worker, note(error, worker).getBytes(UTF_8));
                    return true;
                }
                int length = Native.advance(worker, buffer, buffer.length);
                if (length == 0) {
                    return true;
                }
                reader = new FrameReader(
                        length <= buffer.length ? Arrays.copyOf(buffer, length) : Native.frame(worker), 0);
                call = reader.nextLong();
            }
        };
    }

    Turn manual(DeliveryHandler handler, int parallelism) {
        Deliveries deliveries = new Deliveries(parallelism);
        return new Turn() {
            @Override
            public boolean run(long worker, byte[] frame) {
                FrameReader reader = new FrameReader(frame, 0);
                long call = reader.nextLong();
                Message.Source source = new Message.Source(stream, reader.nextLease(), worker, tracer);
                reader.nextInt();
                deliveries.add(worker);
                deliveries.threads.add(Thread.currentThread());
                Delivery delivery = new Delivery(source, call, reader, deliveries);
                try {
                    trace(List.of(delivery), false, () -> handler.handle(delivery));
                } catch (Throwable error) {
                    delivery.retryUnlessSettled(note(error, worker));
                } finally {
                    deliveries.threads.remove(Thread.currentThread());
                }
                return false;
            }

            @Override
            public void afterLoss() {
                deliveries.releaseLost();
            }
        };
    }

    private void trace(List<? extends Message> messages, boolean isBatch, Tracer.Invocation handler) throws Exception {
        if (tracer == null) {
            handler.run();
        } else {
            tracer.process(group, messages, isBatch, handler);
        }
    }

    /** Logs few enough stack traces that a failing handler does not flood the log. */
    private String note(Throwable error, long worker) {
        long now = System.nanoTime();
        if (!Native.isLost(worker) && now - nextStackTrace.getOrDefault(error.getClass(), now) >= 0) {
            nextStackTrace.put(error.getClass(), now + Limits.STACK_TRACE_INTERVAL.toNanos());
            Logs.CONSUMER.warn("the handler of group `{}` of stream `{}` threw", group, stream, error);
        }
        return Failures.describe(error);
    }
}
