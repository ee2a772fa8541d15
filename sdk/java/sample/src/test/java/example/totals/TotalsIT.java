package example.totals;

import static org.assertj.core.api.Assertions.assertThat;
import static org.awaitility.Awaitility.await;

import java.util.List;
import org.junit.jupiter.api.Test;
import org.springframework.beans.factory.annotation.Autowired;
import org.springframework.boot.test.context.SpringBootTest;
import org.springframework.jdbc.core.simple.JdbcClient;
import org.springframework.test.context.DynamicPropertyRegistry;
import org.springframework.test.context.DynamicPropertySource;
import org.springframework.test.context.jdbc.Sql;
import rsc.Client;
import rsc.Message;
import rsc.Outcome;
import rsc.TestMessage;
import rsc.junit.Cluster;
import rsc.spring.StreamProducer;
import rsc.spring.StreamProducerFactory;

/** Starts a cluster of its own. SPRING_DATASOURCE_URL must name a PostgreSQL database for tests. */
@SpringBootTest
@Sql(
        statements = "DELETE FROM totals WHERE customer LIKE 'test-%'",
        executionPhase = Sql.ExecutionPhase.AFTER_TEST_METHOD)
class TotalsIT {
    @Autowired
    private Totals totals;

    @Autowired
    private JdbcClient database;

    @DynamicPropertySource
    static void cluster(DynamicPropertyRegistry properties) {
        Cluster cluster = Cluster.shared();
        properties.add("rsc.url", cluster::url);
        properties.add("rsc.token", cluster::token);
        properties.add("rsc.redis", cluster::redis);
        try (Client client = cluster.client()) {
            client.admin().createStreamIfAbsent("payments", 2);
            client.admin().createGroupIfAbsent("payments", "totals");
        }
    }

    @Test
    void paymentsAddUp(@Autowired StreamProducerFactory producers) {
        try (StreamProducer<Payment> payments = producers.create("payments")) {
            payments.send("test-ada", new Payment(250));
            payments.send("test-ada", new Payment(50));
        }
        await().untilAsserted(() -> assertThat(centsOf("test-ada")).containsExactly(300L));
    }

    @Test
    void aRepeatCountsOnce() {
        Message message = TestMessage.of("{}").key("test-bob").build();
        totals.add(new Payment(70), message);
        totals.add(new Payment(70), message);
        assertThat(centsOf("test-bob")).containsExactly(70L);
    }

    @Test
    void aPaymentWithoutACustomerIsGivenUp() {
        Outcome outcome = TestMessage.run(
                message -> totals.add(new Payment(70), message),
                TestMessage.of("{}").build());
        assertThat(outcome.kind()).isEqualTo(Outcome.Kind.DEAD_LETTER);
    }

    private List<Long> centsOf(String customer) {
        return database.sql("SELECT cents FROM totals WHERE customer = ?")
                .param(customer)
                .query(Long.class)
                .list();
    }
}
