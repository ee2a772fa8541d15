package rsc.spring;

import static org.springframework.util.Assert.state;

import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.Method;
import java.lang.reflect.Modifier;
import java.lang.reflect.Parameter;
import java.util.ArrayList;
import java.util.Collection;
import java.util.List;
import java.util.function.Function;
import java.util.stream.IntStream;
import org.jspecify.annotations.Nullable;
import org.springframework.aop.support.AopUtils;
import org.springframework.core.KotlinDetector;
import org.springframework.core.Nullness;
import org.springframework.core.ResolvableType;
import org.springframework.core.annotation.AnnotatedElementUtils;
import org.springframework.scheduling.annotation.Async;
import org.springframework.util.ReflectionUtils;
import rsc.Consumer;
import rsc.Delivery;
import rsc.Message;
import rsc.ProducerRecord;
import rsc.RecordView;
import tools.jackson.databind.JavaType;

/** Makes a handler of a bean's method, and refuses a method that could not be one safely. */
final class ListenerMethod {
    private final Object bean;
    private final Method invocable;
    private final Payloads payloads;
    private final @Nullable String sendTo;
    private final List<Function<Message, @Nullable Object>> readers = new ArrayList<>();
    private final boolean isBatch;
    private final boolean isManual;

    /** {@code bean} may be a proxy, and {@code type} is the class behind it. */
    ListenerMethod(Object bean, Class<?> type, Method method, Payloads payloads, @Nullable String sendTo) {
        this.bean = bean;
        this.payloads = payloads;
        this.sendTo = sendTo;
        state(
                !KotlinDetector.isSuspendingFunction(method),
                "it is a suspend function; make it a plain one, with its body in runBlocking");
        state(
                !AopUtils.isCglibProxy(bean) || !Modifier.isFinal(method.getModifiers()),
                "it is final, so its bean's proxy cannot pass calls on; in Kotlin, make it open");
        invocable = AopUtils.selectInvocableMethod(method, bean.getClass());
        ReflectionUtils.makeAccessible(invocable);

        List<Class<?>> declared = List.of(method.getParameterTypes());
        state(!declared.isEmpty(), "it needs a parameter for the payload or the Message");
        isBatch = declared.contains(List.class);
        isManual = declared.contains(Delivery.class);
        int payloadCount = 0;
        for (Parameter parameter : method.getParameters()) {
            JavaType wanted = wanted(parameter, type);
            boolean isMessage =
                    wanted.isTypeOrSubTypeOf(RecordView.class) && wanted.isTypeOrSuperTypeOf(Delivery.class);
            boolean isNullable = !isBatch && Nullness.forParameter(parameter) == Nullness.NULLABLE;
            readers.add(isMessage ? message -> message : payloads.reader(wanted, isNullable));
            payloadCount += isMessage ? 0 : 1;
        }
        state(payloadCount <= 1, "only one parameter can be the payload; take a Message for the key and the fields");
        checkResult(type, method);
    }

    boolean isBatch() {
        return isBatch;
    }

    Consumer start(Consumer.Builder builder) {
        if (isBatch) {
            return builder.startBatch(this::handleBatch);
        }
        return isManual ? builder.startManual(this::handle) : builder.start(this::handle);
    }

    /** The type that a parameter wants for each record. */
    private JavaType wanted(Parameter parameter, Class<?> type) {
        JavaType whole = payloads.type(parameter, type);
        if (!isBatch) {
            state(
                    !whole.isTypeOrSubTypeOf(Collection.class)
                            && !whole.hasRawClass(Iterable.class)
                            && !(whole.hasContentType()
                                    && whole.getContentType().isTypeOrSubTypeOf(RecordView.class)),
                    "only a List asks for batches; for a payload that is a JSON array, take an array of its elements");
            return whole;
        }
        state(
                whole.hasRawClass(List.class),
                "a List asks for batches, so every parameter must be one; for a payload that is a JSON array, take an"
                        + " array");
        state(!whole.getContentType().hasRawClass(Delivery.class), "a batch cannot be acknowledged by hand");
        return whole.getContentType();
    }

    private void checkResult(Class<?> type, Method method) {
        ResolvableType result = ResolvableType.forMethodReturnType(method, type);
        boolean isFuture = Results.isFuture(result.toClass());
        Class<?> value = (isFuture ? result.getGeneric() : result).toClass();
        Results.check(method, result);
        boolean isAsync = AnnotatedElementUtils.hasAnnotation(method, Async.class)
                || AnnotatedElementUtils.hasAnnotation(type, Async.class);
        state(
                !isAsync || isFuture,
                "it is @Async, so nothing would wait for its work or see its exception; return a CompletableFuture");
        if (sendTo != null) {
            state(!Results.isNothing(value), "it has sendTo, but returns nothing");
            state(!isBatch, "a batch has no one key for sendTo; use outputs and Message.emit");
            state(!isManual, "its result would come after its acknowledgement; use outputs and Delivery.emit");
        }
    }

    private void handle(Message message) throws Exception {
        @Nullable Object[] arguments = arguments(message);
        List<Object> results = arguments == null ? List.of() : invoke(arguments);
        if (sendTo == null) {
            return;
        }
        for (Object result : results) {
            message.emit(
                    sendTo,
                    result instanceof ProducerRecord record
                            ? record
                            : ProducerRecord.of(null, payloads.write(result)).withKey(message.keyBytes()));
        }
    }

    private void handleBatch(List<Message> messages) throws Exception {
        List<@Nullable Object[]> rows = messages.stream()
                .map(this::arguments)
                .filter(row -> row != null)
                .toList();
        if (!rows.isEmpty()) {
            invoke(IntStream.range(0, readers.size())
                    .mapToObj(column -> rows.stream().map(row -> row[column]).toList())
                    .toArray());
        }
    }

    /** Null if the record does not fit, and so has been given up. */
    private @Nullable Object @Nullable [] arguments(Message message) {
        @Nullable Object[] arguments = new Object[readers.size()];
        try {
            for (int i = 0; i < arguments.length; i++) {
                arguments[i] = readers.get(i).apply(message);
            }
            return arguments;
        } catch (Payloads.Unfit unfit) {
            message.deadLetter(String.valueOf(unfit.getMessage()));
            return null;
        }
    }

    private List<Object> invoke(@Nullable Object[] arguments) throws Exception {
        try {
            return Results.await(invocable.invoke(bean, arguments));
        } catch (InvocationTargetException failure) {
            ReflectionUtils.rethrowException(failure.getTargetException());
            throw failure;
        }
    }
}
