package rsc.bench;

import static java.nio.ByteOrder.LITTLE_ENDIAN;
import static java.nio.charset.StandardCharsets.ISO_8859_1;

import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.HexFormat;
import java.util.LinkedHashSet;

/** A load in memory. The records take the keys in turn, and each payload carries its record's number. */
final class Records {
    private static final String JSON_START = "{\"order\":1";
    private static final int JSON_DIGITS = 9;
    private static final int BATCH_RECORDS = 500;
    private static final int BATCH_BYTES = 512 << 10;

    final String file;
    private final String[] keys;
    private final byte[][] keyBytes;
    private final byte[][] payloads;
    private final boolean isJson;

    Records(String file) throws IOException {
        this.file = file;
        var distinctKeys = new LinkedHashSet<String>();
        var all = new ArrayList<byte[]>();
        try (var lines = Files.lines(Path.of(file), ISO_8859_1)) {
            lines.forEach(line -> {
                int space = line.indexOf(' ');
                distinctKeys.add(line.substring(0, space));
                all.add(HexFormat.of().parseHex(line.substring(space + 1)));
            });
        }
        keys = distinctKeys.toArray(String[]::new);
        keyBytes = distinctKeys.stream().map(key -> key.getBytes(ISO_8859_1)).toArray(byte[][]::new);
        payloads = all.toArray(byte[][]::new);
        isJson = new String(payloads[0], ISO_8859_1).startsWith(JSON_START);
    }

    int count() {
        return payloads.length;
    }

    int keyCount() {
        return keys.length;
    }

    /** How many fill one of the SDK's default batches. */
    int batchSize() {
        return Math.min(BATCH_RECORDS, BATCH_BYTES / payloads[0].length);
    }

    String key(int number) {
        return keys[number % keys.length];
    }

    byte[] keyBytes(int number) {
        return keyBytes[number % keys.length];
    }

    byte[] payload(int number) {
        return payloads[number];
    }

    /** The record's number, where {@code flow/payload.rs} puts it, or -1 if the payload is not whole. */
    int numberIn(byte[] payload) {
        if (payload.length != payloads[0].length) {
            return -1;
        }
        if (!isJson) {
            var words = ByteBuffer.wrap(payload).order(LITTLE_ENDIAN);
            return words.getInt(0) ^ words.getInt(Integer.BYTES);
        }
        int number = 0;
        for (int digit = 0; digit < JSON_DIGITS; digit++) {
            number = number * 10 + payload[JSON_START.length() + digit] - '0';
        }
        return number;
    }
}
