import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.Callable;
import java.util.concurrent.CountDownLatch;
import java.util.stream.IntStream;
import rsc.Client;
import rsc.Consumer;
import rsc.Handler;
import rsc.NamedProducer;
import rsc.Peek;
import rsc.PeekedRecord;

/**
 * Prints each operation with its seconds. The argument is a file whose lines are a key and a
 * payload in turn.
 */
final class Features {
  public static void main(String[] arguments) throws Exception {
    List<String> lines = Files.readAllLines(Path.of(arguments[0]));
    int count = lines.size() / 2;
    List<String> sent = IntStream.range(0, count).mapToObj(at -> lines.get(2 * at + 1)).toList();
    try (Client client = Client.fromEnv()) {
      // The first call loads the classes that read JSON.
      client.admin().lag("main", "live");
      long lag =
          time("Describe a group, with its lag", () -> client.admin().lag("main", "g0"))
              .orElseThrow();
      check(lag == count, "the lag");
      checkSame(time("Peek at all records", () -> peek(client)), sent);
      check(time("Produce under a name", () -> produce(client, lines)) == 0, "the first run");
      check(
          time("Produce again under that name", () -> produce(client, lines)) == count,
          "the second run");

      Consumer.Builder stage = client.consumer("java-named", "g").outputs("java-copied");
      Handler copy = message -> message.emit("java-copied", message.key(), message.payload());
      time("Copy all records in a stage", () -> handle(stage, count, copy));
      Consumer.Builder byKey = client.consumer("java-copied", "g");
      checkSame(
          time("Handle all records in key order", () -> handle(byKey, count, message -> {})), sent);
    }
  }

  private static List<String> peek(Client client) {
    try (Peek peek = client.peek("main").start()) {
      return peek.stream().map(PeekedRecord::text).toList();
    }
  }

  /** Returns how many records an earlier run had stored. */
  private static long produce(Client client, List<String> lines) {
    try (NamedProducer run = client.namedProducer("java-named", "import")) {
      for (int at = 0; at < lines.size(); at += 2) {
        run.send(at / 2 + 1, lines.get(at), lines.get(at + 1));
      }
      run.flush();
      return run.skipped();
    }
  }

  private static List<String> handle(Consumer.Builder builder, int count, Handler act)
      throws InterruptedException {
    List<String> payloads = new ArrayList<>();
    CountDownLatch left = new CountDownLatch(count);
    Consumer consumer =
        builder.start(
            message -> {
              act.handle(message);
              payloads.add(message.text());
              left.countDown();
            });
    try (consumer) {
      left.await();
    }
    return payloads;
  }

  private static <T> T time(String operation, Callable<T> call) throws Exception {
    long start = System.nanoTime();
    T result = call.call();
    System.out.println(operation + "\t" + (System.nanoTime() - start) / 1e9);
    return result;
  }

  private static void checkSame(List<String> found, List<String> sent) {
    check(found.stream().sorted().toList().equals(sent.stream().sorted().toList()), "the records");
  }

  private static void check(boolean isRight, String what) {
    if (!isRight) {
      throw new AssertionError("not as expected: " + what);
    }
  }
}
