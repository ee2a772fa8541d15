package example.totals;

import org.slf4j.Logger;
import org.slf4j.LoggerFactory;
import org.springframework.jdbc.core.simple.JdbcClient;
import org.springframework.stereotype.Component;
import rsc.Message;
import rsc.spring.StreamListener;

/** Adds each payment to its customer's total once, however often it is delivered. */
@Component
class Totals {
    private static final Logger LOG = LoggerFactory.getLogger(Totals.class);

    /** The sequence rises with each record of a key, and a repeat has the same one, so it changes nothing. */
    private static final String ADD = """
            INSERT INTO totals VALUES (?, ?, ?)
            ON CONFLICT (customer) DO UPDATE
            SET cents = totals.cents + excluded.cents, sequence = excluded.sequence
            WHERE totals.sequence < excluded.sequence""";

    private final JdbcClient database;

    Totals(JdbcClient database) {
        this.database = database;
    }

    @StreamListener(streamPrefix = "payments", groupId = "totals", parallelism = "8")
    void add(Payment payment, Message message) {
        String customer = message.key();
        if (customer == null) {
            message.deadLetter("a payment needs its customer as the key");
            return;
        }
        int changed = database.sql(ADD)
                .params(customer, payment.cents(), message.sequence())
                .update();
        if (changed == 0) {
            LOG.info("Skipped a repeat of payment {}", message.id());
        }
    }
}
