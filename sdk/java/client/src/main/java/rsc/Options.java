package rsc;

import java.time.Duration;
import java.util.LinkedHashMap;
import java.util.Map;
import java.util.Objects;

/** What a builder was told, under the names of the native library, which checks it and has the defaults. */
final class Options {
    final Map<String, Object> values = new LinkedHashMap<>();

    Options with(String name, Object value) {
        values.put(name, Objects.requireNonNull(value, name));
        return this;
    }

    Options copy() {
        Options copy = new Options();
        copy.values.putAll(values);
        return copy;
    }

    int number(String name, int otherwise) {
        return (Integer) values.getOrDefault(name, otherwise);
    }

    byte[] json() {
        return Json.MAPPER.writeValueAsBytes(values);
    }

    /** Rounds up, and cuts what no limit would allow anyway. */
    static long millis(String name, Duration time) {
        if (time.isNegative()) {
            throw new ConfigException(name + " is " + time + "; it must not be negative");
        }
        return Math.min(time.getSeconds(), Integer.MAX_VALUE) * 1000 + (time.getNano() + 999_999) / 1_000_000;
    }
}
