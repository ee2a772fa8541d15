/** Java's side of rsc-bench: our client, Lettuce, Spring Data Redis and Kafka's clients. */
@NullMarked
package rsc.bench;

import org.jspecify.annotations.NullMarked;
