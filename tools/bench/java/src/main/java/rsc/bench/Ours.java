package rsc.bench;

import java.util.concurrent.CountDownLatch;
import java.util.concurrent.Future;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicLong;
import org.jspecify.annotations.Nullable;
import rsc.Client;
import rsc.Consumer;
import rsc.Producer;

/** Our client on its defaults. rsc-bench creates the stream, and counts what it holds. */
final class Ours implements Side {
    private static final Client CLIENT = Client.fromEnv();

    private final Request request;
    private final Records records;
    private final Producer producer;
    private @Nullable Consumer consumer;

    Ours(Request request, Records records) {
        this.request = request;
        this.records = records;
        producer = CLIENT.producer(request.stream());
    }

    @Override
    public void sendAll() {
        for (int number = 0; number < records.count(); number++) {
            send(number);
        }
        producer.flush();
    }

    @Override
    public Future<?> send(int number) {
        return producer.send(records.key(number), records.payload(number));
    }

    @Override
    public long consume(Arrivals arrivals) throws InterruptedException {
        var since = new AtomicLong();
        var unassigned = new CountDownLatch(SHARDS);
        var builder = CLIENT.consumer(request.stream(), GROUP).onAssigned(lease -> {
            since.compareAndSet(0, System.nanoTime());
            unassigned.countDown();
        });
        consumer = request.variant().equals("batches")
                ? builder.startBatch(messages -> messages.forEach(message -> arrivals.take(message.payload())))
                : builder.start(message -> arrivals.take(message.payload()));
        Main.require(unassigned.await(STALL.toSeconds(), TimeUnit.SECONDS), "a shard was not assigned");
        return since.get();
    }

    @Override
    public void finish() {
        producer.close();
        if (consumer != null) {
            consumer.close();
        }
    }
}
