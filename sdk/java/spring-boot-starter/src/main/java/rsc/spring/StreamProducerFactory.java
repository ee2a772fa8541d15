package rsc.spring;

import java.util.function.Consumer;
import org.springframework.boot.context.properties.PropertyMapper;
import org.springframework.util.unit.DataSize;
import rsc.Client;
import rsc.Producer;

/**
 * The bean that makes {@link StreamProducer} beans.
 *
 * <pre>{@code
 * @Bean
 * StreamProducer<Order> orders(StreamProducerFactory producers) {
 *     return producers.create("orders");
 * }
 * }</pre>
 */
public final class StreamProducerFactory {
    private final Client client;
    private final Payloads payloads;
    private final RscProperties.Producer defaults;

    StreamProducerFactory(Client client, Payloads payloads, RscProperties.Producer defaults) {
        this.client = client;
        this.payloads = payloads;
        this.defaults = defaults;
    }

    /** Starts a producer with the {@code rsc.producer.*} properties. The stream must exist. */
    public <T> StreamProducer<T> create(String stream) {
        return create(stream, builder -> {});
    }

    /** The same, with options that override the properties. */
    public <T> StreamProducer<T> create(String stream, Consumer<Producer.Builder> options) {
        Producer.Builder builder = client.producerBuilder(stream).stopOnFailure(defaults.stopOnFailure());
        PropertyMapper map = PropertyMapper.get();
        map.from(defaults.timeout()).to(builder::timeout);
        map.from(defaults.batchRecords()).to(builder::batchRecords);
        map.from(defaults.batchBytes()).as(DataSize::toBytes).to(builder::batchBytes);
        map.from(defaults.bufferRecords()).to(builder::bufferRecords);
        map.from(defaults.bufferBytes()).as(DataSize::toBytes).to(builder::bufferBytes);
        options.accept(builder);
        return new StreamProducer<>(builder.start(), payloads);
    }
}
