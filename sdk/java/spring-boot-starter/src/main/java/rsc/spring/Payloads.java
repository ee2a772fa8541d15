package rsc.spring;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.lang.reflect.Parameter;
import java.nio.ByteBuffer;
import java.nio.charset.CharacterCodingException;
import java.util.function.Function;
import java.util.stream.Collectors;
import org.jspecify.annotations.Nullable;
import rsc.Message;
import rsc.RecordView;
import tools.jackson.core.JacksonException;
import tools.jackson.databind.JavaType;
import tools.jackson.databind.ObjectMapper;
import tools.jackson.databind.ObjectReader;
import tools.jackson.databind.exc.InvalidDefinitionException;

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
            } catch (JacksonException error) {
                throw new Unfit(unfit + describe(error));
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

    private static String describe(JacksonException error) {
        String path = error.getPath().stream()
                .map(step -> step.getPropertyName() != null ? step.getPropertyName() : String.valueOf(step.getIndex()))
                .collect(Collectors.joining("."));
        return error.getClass().getSimpleName() + (path.isEmpty() ? "" : " at " + path);
    }
}
