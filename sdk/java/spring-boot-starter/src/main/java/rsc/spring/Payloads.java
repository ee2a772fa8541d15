package rsc.spring;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.CharConversionException;
import java.lang.reflect.Parameter;
import java.nio.ByteBuffer;
import java.nio.charset.CharacterCodingException;
import java.time.DateTimeException;
import java.util.Map;
import java.util.function.Function;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;
import rsc.Message;
import rsc.RecordView;
import tools.jackson.core.JacksonException;
import tools.jackson.core.exc.StreamReadException;
import tools.jackson.databind.BeanDescription;
import tools.jackson.databind.JavaType;
import tools.jackson.databind.ObjectMapper;
import tools.jackson.databind.ObjectReader;
import tools.jackson.databind.exc.InvalidDefinitionException;
import tools.jackson.databind.exc.MismatchedInputException;
import tools.jackson.databind.introspect.ClassIntrospector;

/** Converts payloads with the application's mapper. Its errors quote no value of a payload, since they reach logs. */
final class Payloads {
    /** A payload that no retry would make fit. Only a reader throws it, so a listener's own errors stay apart. */
    static final class Unfit extends RuntimeException {
        private static final long serialVersionUID = 1;

        Unfit(@Nullable String reason) {
            super(reason, null, false, false);
        }
    }

    private final ObjectMapper mapper;

    Payloads(ObjectMapper mapper) {
        this.mapper = mapper;
    }

    /** A parameter's type, with the type arguments that the class {@code owner} gives to its superclasses. */
    JavaType type(Parameter parameter, Class<?> owner) {
        JavaType declarer = mapper.constructType(owner)
                .findSuperType(parameter.getDeclaringExecutable().getDeclaringClass());
        return mapper.getTypeFactory().resolveMemberType(parameter.getParameterizedType(), declarer.getBindings());
    }

    /** Makes a value of {@code type} from a message, or throws {@link Unfit}. */
    Function<Message, @Nullable Object> reader(JavaType type, boolean isNullable) {
        if (type.hasRawClass(byte[].class)) {
            return Message::payload;
        }
        if (type.hasRawClass(String.class)) {
            return Payloads::text;
        }
        ObjectReader reader = mapper.readerFor(type);
        String unfit = "the payload is no " + type.getRawClass().getSimpleName() + ": ";
        return message -> {
            Object value;
            try {
                value = reader.readValue(message.payload());
            } catch (InvalidDefinitionException error) {
                // The class is at fault, and giving up would turn the whole stream into dead letters.
                throw new IllegalStateException("the application's JSON mapper cannot make a " + type.toCanonical()
                        + ": " + error.getOriginalMessage());
            } catch (RuntimeException error) {
                Throwable cause = applicationsCause(error);
                if (cause == null || isValidation(cause)) {
                    throw new Unfit(unfit + describe(error, cause));
                }
                // The cause itself is left out, as its message may quote the payload.
                var failure = new IllegalStateException(
                        "the application failed to make a " + type.toCanonical() + ": " + describe(error, cause));
                failure.setStackTrace(cause.getStackTrace());
                throw failure;
            }
            if (value == null && !isNullable) {
                throw new Unfit(unfit + "it is null");
            }
            return value;
        };
    }

    /** Bytes and text as they are, the payload of a record, and anything else as JSON. */
    byte[] write(Object value) {
        if (value instanceof byte[] bytes) {
            return bytes;
        }
        if (value instanceof String text) {
            return text.getBytes(UTF_8);
        }
        return value instanceof RecordView record ? record.payload() : mapper.writeValueAsBytes(value);
    }

    private static String text(Message message) {
        try {
            return UTF_8.newDecoder().decode(ByteBuffer.wrap(message.payload())).toString();
        } catch (CharacterCodingException error) {
            throw new Unfit("the payload is not UTF-8");
        }
    }

    /** What a deserializer, creator or setter threw, or null if Jackson itself refused the payload. */
    private static @Nullable Throwable applicationsCause(@Nullable Throwable error) {
        if (error instanceof MismatchedInputException
                || error instanceof StreamReadException
                || error instanceof CharConversionException) {
            return null;
        }
        return error instanceof JacksonException ? applicationsCause(error.getCause()) : error;
    }

    private static boolean isValidation(Throwable cause) {
        if (cause instanceof NullPointerException) {
            // Kotlin's check of a parameter, and Java's.
            return String.valueOf(cause.getMessage()).startsWith("Parameter specified as non-null")
                    || Stream.of(cause.getStackTrace())
                            .limit(1)
                            .anyMatch(frame -> frame.getMethodName().equals("requireNonNull"));
        }
        return cause instanceof IllegalArgumentException || cause instanceof DateTimeException;
    }

    private String describe(RuntimeException error, @Nullable Throwable cause) {
        String path = error instanceof JacksonException jackson
                ? jackson.getPath().stream().map(this::name).collect(Collectors.joining("."))
                : "";
        return (cause == null ? error : cause).getClass().getSimpleName() + (path.isEmpty() ? "" : " at " + path);
    }

    /** A name that no class declares, such as a map's key, is the payload's own text. */
    private String name(JacksonException.Reference step) {
        String name = step.getPropertyName();
        if (name == null) {
            return String.valueOf(step.getIndex());
        }
        Object owner = step.from();
        if (owner == null || owner instanceof Map) {
            return "*";
        }
        JavaType type = mapper.constructType(owner instanceof Class<?> given ? given : owner.getClass());
        ClassIntrospector classes = mapper.deserializationConfig().classIntrospectorInstance();
        BeanDescription bean = classes.introspectForDeserialization(type, classes.introspectClassAnnotations(type));
        return bean.findProperties().stream().anyMatch(it -> it.getName().equals(name)) ? name : "*";
    }
}
