package rsc;

import org.jspecify.annotations.Nullable;

/** The base of every exception of this package. By itself, it is a fault in the client. */
public class RscException extends RuntimeException {
    private static final long serialVersionUID = 1;

    private @Nullable String code;

    /** Makes one with this cause as its message. */
    public RscException(String message) {
        super(message);
    }

    /** The HTTP API's code, such as {@code STREAM_NOT_FOUND}, if the error has one. */
    public @Nullable String code() {
        return code;
    }

    final RscException withCode(@Nullable String code) {
        this.code = code;
        return this;
    }
}
