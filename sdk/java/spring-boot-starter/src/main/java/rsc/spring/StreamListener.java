package rsc.spring;

import java.lang.annotation.Documented;
import java.lang.annotation.ElementType;
import java.lang.annotation.Retention;
import java.lang.annotation.RetentionPolicy;
import java.lang.annotation.Target;

/**
 * Calls a bean's method for each record of a stream, as a member of a group. Returning acknowledges the record. After
 * an exception it comes again, and no later record of its key comes before it.
 *
 * <pre>{@code
 * @StreamListener(streamPrefix = "orders", groupId = "billing", concurrency = "4")
 * void charge(Order order) { ... }
 * }</pre>
 *
 * <p>The method takes the payload, the {@link rsc.Message}, or both. The payload is a {@code byte[]}, a {@code String},
 * or its JSON as any other type. A record that does not fit becomes a dead letter. With a {@code List} of each, the
 * method gets batches. With an {@link rsc.Delivery} for the message, it acknowledges by hand.
 *
 * <p>A future that the method returns is awaited, also in a collection. A method whose work nothing would run or await,
 * such as one that returns a reactive type, is refused when the application starts.
 *
 * <p>Every attribute may hold {@code ${property}} placeholders. One that is empty is taken from the class's
 * {@link StreamConfiguration}, and then from the {@code rsc.listener.*} properties.
 */
@Target({ElementType.METHOD, ElementType.ANNOTATION_TYPE})
@Retention(RetentionPolicy.RUNTIME)
@Documented
public @interface StreamListener {
    /** The listener's name in {@link StreamListeners} and in health: {@code STREAM/GROUP} unless set. */
    String id() default "";

    /** The stream's name. */
    String streamPrefix() default "";

    /** The group's name. The group must exist. */
    String groupId() default "";

    /** Whether it starts with the application. If not, {@link StreamListeners#start(String)} starts it. */
    String autoStartup() default "";

    /** How many members it joins the group as: 1 unless set. */
    String concurrency() default "";

    /** The most records of one shard that are handled at once, each with another key. Not for batches. */
    String parallelism() default "";

    /** The most calls at once: {@link #concurrency} times {@link #parallelism} unless set. */
    String threads() default "";

    /** The name of an {@link java.util.concurrent.Executor} bean to call the method on. */
    String executor() default "";

    /** The most records in one read, and in one batch: 500 unless set. */
    String pollBatchSize() default "";

    /** The attempts before a record becomes a dead letter. Unless set, it is retried without end. */
    String maxAttempts() default "";

    /** The pause before the first retry, which then doubles: {@code 100ms} unless set. */
    String backoff() default "";

    /** The longest pause before a retry: {@code 10s} unless set. */
    String maxBackoff() default "";

    /** How long a call may take before the shards go to other members: {@code 5m} unless set. */
    String processingTimeout() default "";

    /**
     * The stream that gets the method's result, exactly once and under the record's key. Bytes and text go as they are,
     * null and an empty {@code Optional} not at all, and anything else as JSON. An {@link rsc.ProducerRecord} keeps its
     * own key and fields. Each element of a {@code Collection} is a record of its own.
     */
    String sendTo() default "";

    /** The streams that the method may {@code emit} to through its message, exactly once. */
    String[] outputs() default {};
}
