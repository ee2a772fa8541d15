package rsc.spring;

import java.util.Optional;
import java.util.Set;
import java.util.concurrent.CompletionStage;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Future;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;
import org.springframework.core.ReactiveAdapterRegistry;
import org.springframework.util.ClassUtils;
import org.springframework.util.ReflectionUtils;

/** What a listener returns. No record is acknowledged while its result stands for work that is not done. */
final class Results {
    private static final Set<String> NOTHING = Set.of("void", "java.lang.Void", "kotlin.Unit");

    /** By name, since most of these libraries are absent. Spring knows the other reactive types. */
    private static final Set<String> DEFERRED = Set.of(
            "java.lang.Runnable",
            "java.util.concurrent.Callable",
            "java.util.concurrent.Flow$Publisher",
            "java.util.function.Supplier",
            "java.util.stream.BaseStream",
            "kotlin.Function",
            "kotlin.sequences.Sequence",
            "kotlinx.coroutines.Job",
            "kotlinx.coroutines.flow.Flow",
            "org.reactivestreams.Publisher");

    private static final ClassValue<Boolean> IS_DEFERRED = new ClassValue<>() {
        @Override
        protected Boolean computeValue(Class<?> type) {
            return !isFuture(type)
                    && (extendsDeferred(type)
                            || ReactiveAdapterRegistry.getSharedInstance().getAdapter(type) != null);
        }
    };

    private Results() {}

    static boolean isNothing(Class<?> type) {
        return NOTHING.contains(type.getName());
    }

    static boolean isFuture(Class<?> type) {
        return Future.class.isAssignableFrom(type) || CompletionStage.class.isAssignableFrom(type);
    }

    /** Refuses a type that stands for work which cannot be awaited. */
    static void check(Class<?> type) {
        if (IS_DEFERRED.get(type)) {
            throw new IllegalStateException("it returns a " + ClassUtils.getShortName(type)
                    + ", whose work nothing would wait for; finish the work in the method, or return a"
                    + " CompletableFuture");
        }
    }

    /** Waits for futures, and gives the value within, or null for none. */
    static @Nullable Object await(@Nullable Object result) throws Exception {
        if (result instanceof CompletionStage<?> stage) {
            return await(get(stage.toCompletableFuture()));
        }
        if (result instanceof Future<?> future) {
            return await(get(future));
        }
        if (result instanceof Optional<?> optional) {
            return await(optional.orElse(null));
        }
        if (result == null || isNothing(result.getClass())) {
            return null;
        }
        // The declared type may be as wide as Object.
        check(result.getClass());
        return result;
    }

    private static @Nullable Object get(Future<?> future) throws Exception {
        try {
            return future.get();
        } catch (InterruptedException lost) {
            future.cancel(true);
            throw lost;
        } catch (ExecutionException failure) {
            ReflectionUtils.rethrowException(failure.getCause());
            throw failure;
        }
    }

    private static boolean extendsDeferred(@Nullable Class<?> type) {
        return type != null
                && (DEFERRED.contains(type.getName())
                        || extendsDeferred(type.getSuperclass())
                        || Stream.of(type.getInterfaces()).anyMatch(Results::extendsDeferred));
    }
}
