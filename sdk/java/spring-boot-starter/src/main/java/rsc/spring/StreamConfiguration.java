package rsc.spring;

import java.lang.annotation.Documented;
import java.lang.annotation.ElementType;
import java.lang.annotation.Retention;
import java.lang.annotation.RetentionPolicy;
import java.lang.annotation.Target;
import org.springframework.core.annotation.AliasFor;
import org.springframework.stereotype.Component;

/** Makes a class a component, and gives defaults to its {@link StreamListener} methods. */
@Target(ElementType.TYPE)
@Retention(RetentionPolicy.RUNTIME)
@Documented
@Component
public @interface StreamConfiguration {
    /** The default of {@link StreamListener#streamPrefix}. */
    String streamPrefix() default "";

    /** The default of {@link StreamListener#groupId}. */
    @AliasFor("consumerGroupName")
    String groupId() default "";

    /** Another name for {@link #groupId}, which the Kotlin coordinator's starter uses. */
    @AliasFor("groupId")
    String consumerGroupName() default "";

    /** The default of {@link StreamListener#autoStartup}. */
    String autoStartup() default "";

    /** The default of {@link StreamListener#concurrency}. */
    String concurrency() default "";

    /** The default of {@link StreamListener#parallelism}. */
    String parallelism() default "";

    /** The default of {@link StreamListener#threads}. */
    String threads() default "";

    /** The default of {@link StreamListener#executor}. */
    String executor() default "";

    /** The default of {@link StreamListener#pollBatchSize}. */
    String pollBatchSize() default "";

    /** The default of {@link StreamListener#maxAttempts}. */
    String maxAttempts() default "";

    /** The default of {@link StreamListener#backoff}. */
    String backoff() default "";

    /** The default of {@link StreamListener#maxBackoff}. */
    String maxBackoff() default "";

    /** The default of {@link StreamListener#processingTimeout}. */
    String processingTimeout() default "";
}
