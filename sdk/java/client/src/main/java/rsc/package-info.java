/**
 * The client of Redis Stream Coordinator. Start at {@link rsc.Client}.
 *
 * <pre>{@code
 * try (Client client = Client.fromEnv(); Producer orders = client.producer("orders")) {
 *     orders.send("customer-42", "a book").join();
 *     client.consumer("orders", "billing").start(message -> System.out.println(message.text())).await();
 * }
 * }</pre>
 *
 * <p>Routing, retries, order and fencing are those of the Rust SDK, which the jar carries as a native library.
 */
@NullMarked
package rsc;

import org.jspecify.annotations.NullMarked;
