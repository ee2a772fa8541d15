package example.totals;

import org.springframework.boot.SpringApplication;
import org.springframework.boot.autoconfigure.SpringBootApplication;

/** A worker with no web server. Start as many as you like, and they share the shards. */
@SpringBootApplication(proxyBeanMethods = false)
public class TotalsApplication {
    /** Runs until it is told to stop. */
    public static void main(String[] arguments) {
        SpringApplication.run(TotalsApplication.class, arguments);
    }
}
