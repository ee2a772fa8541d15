package rsc.spring;

import java.lang.reflect.Method;
import java.lang.reflect.ParameterizedType;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collection;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.concurrent.CompletionStage;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Future;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;
import org.springframework.core.ReactiveAdapterRegistry;
import org.springframework.core.ResolvableType;
import org.springframework.util.Assert;
import org.springframework.util.ClassUtils;
import org.springframework.util.ReflectionUtils;
import rsc.RecordView;

/** What a listener returns. No record is acknowledged while its result stands for work that is not done. */
final class Results {
    private static final Set<String> NOTHING = Set.of("void", "java.lang.Void", "kotlin.Unit");

    /** By name, since most of these libraries are absent. Spring knows the other reactive types. */
    private static final Set<String> DEFERRED = Set.of(
            "java.lang.Runnable",
            "java.util.Iterator",
            "java.util.concurrent.Callable",
            "java.util.concurrent.Flow$Publisher",
            "java.util.function.Supplier",
            "java.util.stream.BaseStream",
            "kotlin.Function",
            "kotlin.sequences.Sequence",
            "kotlinx.coroutines.Job",
            "kotlinx.coroutines.flow.Flow",
            "org.reactivestreams.Publisher");

    /** Kotlin unboxes a Result where it can, which leaves its value or its Failure. */
    private static final Set<String> KOTLIN_RESULT = Set.of("kotlin.Result", "kotlin.Result$Failure");

    private static final String HIDES_FAILURE =
            "it returns a kotlin.Result, whose failure would be acknowledged; call getOrThrow()";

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

    /** Refuses a method whose declared result, or what that holds, stands for work which cannot be awaited. */
    static void check(Method method, ResolvableType result) {
        // All that shows of a Result is a name such as handle-IoAF18A, and the type Object.
        Assert.state(!method.getName().contains("-") || method.getReturnType() != Object.class, HIDES_FAILURE);
        for (ResolvableType type = result; type.resolve() != null; type = content(type)) {
            check(type.toClass());
        }
    }

    private static ResolvableType content(ResolvableType type) {
        return Stream.of(Future.class, CompletionStage.class, Optional.class, Collection.class, Map.class)
                // A type that gives itself as the argument would never end.
                .filter(holder ->
                        type.getType() instanceof ParameterizedType && holder.isAssignableFrom(type.toClass()))
                .map(holder -> type.as(holder).getGeneric(holder == Map.class ? 1 : 0))
                .findFirst()
                .orElse(type.getComponentType());
    }

    private static void check(Class<?> type) {
        Assert.state(!KOTLIN_RESULT.contains(type.getName()), HIDES_FAILURE);
        if (IS_DEFERRED.get(type)) {
            throw new IllegalStateException("it returns a " + ClassUtils.getShortName(type)
                    + ", whose work nothing would wait for; finish the work in the method, or return a"
                    + " CompletableFuture");
        }
    }

    /** Waits for every future in a result, and gives the values that each make a record. */
    static List<Object> await(@Nullable Object result) throws Exception {
        Object value = unwrap(result);
        return value instanceof Collection ? awaitParts(value) : awaitValue(value);
    }

    private static List<Object> awaitValue(@Nullable Object value) throws Exception {
        if (value == null) {
            return List.of();
        }
        return parts(value).stream().allMatch(Results::isData) ? List.of(value) : awaitParts(value);
    }

    /** Waits for the rest after a failure too, or the retry would run beside them. */
    private static List<Object> awaitParts(Object whole) throws Exception {
        List<Object> values = new ArrayList<>();
        Exception failure = null;
        for (Object part : parts(whole)) {
            try {
                values.addAll(awaitValue(unwrap(part)));
            } catch (InterruptedException lost) {
                throw lost;
            } catch (Exception error) {
                failure = failure == null ? error : failure;
            }
        }
        if (failure != null) {
            throw failure;
        }
        return values;
    }

    /** Whether JSON can stand for a value. It cannot for a record or for work, however deep they lie. */
    private static boolean isData(@Nullable Object value) {
        if (value == null) {
            return true;
        }
        check(value.getClass());
        return !(value instanceof RecordView)
                && !isFuture(value.getClass())
                && parts(value).stream().allMatch(Results::isData);
    }

    private static Collection<?> parts(Object value) {
        if (value instanceof Object[] array) {
            return Arrays.asList(array);
        }
        if (value instanceof Map<?, ?> map) {
            return map.values();
        }
        if (value instanceof Optional<?> optional) {
            return optional.stream().toList();
        }
        return value instanceof Collection<?> collection ? collection : List.of();
    }

    /** The value within futures and optionals, or null for none. */
    private static @Nullable Object unwrap(@Nullable Object result) throws Exception {
        if (result instanceof CompletionStage<?> stage) {
            return unwrap(get(stage.toCompletableFuture()));
        }
        if (result instanceof Future<?> future) {
            return unwrap(get(future));
        }
        if (result instanceof Optional<?> optional) {
            return unwrap(optional.orElse(null));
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
