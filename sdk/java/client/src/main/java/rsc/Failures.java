package rsc;

import tools.jackson.databind.JsonNode;

/** Turns the native library's errors into exceptions, and a handler's exceptions into text. */
final class Failures {
    private Failures() {}

    /** The native library calls this too. Its table of errors has the kinds. */
    static RscException of(byte[] json) {
        JsonNode error = Json.MAPPER.readTree(json);
        String message = error.get("message").asString();
        RscException exception = switch (error.get("kind").asString()) {
            case "Config" -> new ConfigException(message);
            case "Auth" -> new AuthException(message);
            case "NotFound" -> new NotFoundException(message);
            case "AlreadyExists" -> new AlreadyExistsException(message);
            case "Refused" -> new RefusedException(message);
            case "Unavailable" -> new UnavailableException(message);
            case "NotStored" -> new NotStoredException(message);
            case "OutcomeUnknown" -> new OutcomeUnknownException(message);
            case "Flush" ->
                new FlushException(
                        message,
                        error.get("not_stored").asLong(),
                        error.get("unknown").asLong());
            case "Superseded" -> new SupersededException(message);
            case "ShutdownTimeout" -> new ShutdownTimeoutException(message);
            case "NotCommitted" -> new NotCommittedException(message);
            case "DataLoss" -> new DataLossException(message, -1);
            case "Conflict" -> new ConflictException(message);
            case "Closed" -> new ClosedException(message);
            default -> new RscException(message);
        };
        return exception.withCode(error.hasNonNull("code") ? error.get("code").asString() : null);
    }

    /** The text that status and dead letters show. */
    static String describe(Throwable error) {
        String name = error.getClass().getSimpleName();
        return error.getMessage() == null ? name : name + ": " + error.getMessage();
    }

    /** Marks the thread as interrupted again. */
    static InterruptException interrupted() {
        Thread.currentThread().interrupt();
        return new InterruptException("the thread was interrupted while it waited");
    }
}
