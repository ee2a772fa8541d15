/**
 * The Spring Boot starter. {@link rsc.spring.StreamListener} handles records, a {@link rsc.spring.StreamProducer} sends
 * them, and {@link rsc.spring.RscProperties} says where the cluster is.
 */
@NullMarked
package rsc.spring;

import org.jspecify.annotations.NullMarked;
