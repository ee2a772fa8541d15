package rsc.tests;

import static org.assertj.core.api.Assertions.assertThat;

import java.util.List;
import java.util.concurrent.CountDownLatch;
import org.junit.jupiter.api.Test;
import rsc.Client;
import rsc.NamedProducer;
import rsc.Producer;
import rsc.RscException;
import rsc.junit.Cluster;

/** How a JVM starts and ends. Each nested class is a program. */
class ProcessIT extends OnCluster {
    private static final int TERMINATED = 143;

    static final class LeavesAllOpen {
        public static void main(String[] arguments) throws InterruptedException {
            Client client = Client.fromEnv();
            CountDownLatch assigned = new CountDownLatch(1);
            client.consumer("orders", "billing")
                    .onAssigned(lease -> assigned.countDown())
                    .start(message -> {});
            assigned.await();
            client.peek("orders").follow(true).start();
            NamedProducer named = client.namedProducer("orders", "import");
            Producer orders = client.producer("orders");
            for (int number = 1; number <= 1000; number++) {
                named.send(number, "a", "named");
                var unused = orders.send("b", "plain");
            }
        }
    }

    @Test
    void anExitWithEverythingOpenStoresTheRecordsAndLeavesTheGroup() throws Exception {
        try (Jvm jvm = new Jvm(LeavesAllOpen.class.getName())) {
            assertThat(jvm.end(0)).isEmpty();
        }
        assertThat(stored("orders")).hasSize(2000);
        assertThat(members()).isEmpty();
    }

    static final class HandlesThroughSigterm {
        public static void main(String[] arguments) throws InterruptedException {
            CountDownLatch exiting = new CountDownLatch(1);
            Runtime.getRuntime().addShutdownHook(new Thread(exiting::countDown));
            Client client = Client.fromEnv();
            Producer bills = client.producer("bills");
            client.consumer("orders", "billing")
                    .onRevoked(lease -> System.out.println("revoked"))
                    .start(message -> {
                        System.out.println("began");
                        exiting.await();
                        var unused = bills.send("a", "sent while exiting");
                    })
                    .await();
        }
    }

    @Test
    void sigtermFinishesTheRecordInHandAndLeaves() throws Exception {
        admin.createStream("bills", 1);
        fill("a1");
        try (Jvm jvm = new Jvm(HandlesThroughSigterm.class.getName())) {
            assertThat(jvm.line()).isEqualTo("began");
            jvm.handle().destroy();
            assertThat(jvm.end(TERMINATED)).containsExactly("revoked");
        }
        assertThat(lag()).isZero();
        assertThat(members()).isEmpty();
        assertThat(stored("bills")).containsExactly("sent while exiting");
    }

    static final class ExitsInAHandler {
        public static void main(String[] arguments) throws InterruptedException {
            Client.fromEnv()
                    .consumer("orders", "billing")
                    .start(message -> System.exit(7))
                    .await();
        }
    }

    @Test
    void anExitInAHandlerEndsTheJvmAndLeavesItsRecord() throws Exception {
        fill("a1");
        try (Jvm jvm = new Jvm(ExitsInAHandler.class.getName())) {
            assertThat(jvm.end(7)).noneMatch(line -> line.contains("in native method") || line.contains("JNI"));
        }
        assertThat(lag()).isEqualTo(1);
        assertThat(members()).isEmpty();
    }

    static final class ConnectsTwice {
        public static void main(String[] arguments) {
            for (int attempt = 0; attempt < 2; attempt++) {
                try {
                    Client.fromEnv().close();
                } catch (RscException failure) {
                    System.out.println(failure.getMessage());
                }
            }
        }
    }

    @Test
    void aPlatformThatTheJarLacksIsNamedEachTime() throws Exception {
        try (Jvm jvm = new Jvm("-Dos.arch=sparc", ConnectsTwice.class.getName())) {
            assertThat(jvm.end(0)).hasSize(2).allMatch(line -> line.contains("sparc"));
        }
    }

    static final class StartsACluster {
        public static void main(String[] arguments) throws InterruptedException {
            System.out.println(Cluster.start());
            Thread.currentThread().join();
        }
    }

    @Test
    void aClusterDoesNotOutliveAKilledJvm() throws Exception {
        try (Jvm jvm = new Jvm(StartsACluster.class.getName())) {
            assertThat(jvm.line()).contains("http://");
            List<ProcessHandle> processes = jvm.handle().descendants().toList();
            assertThat(processes).anyMatch(it -> it.info().command().orElse("").contains("redis"));
            jvm.handle().destroyForcibly();
            // One that nobody has reaped yet has no command.
            until(() -> processes.stream().allMatch(it -> it.info().command().isEmpty()));
        }
    }
}
