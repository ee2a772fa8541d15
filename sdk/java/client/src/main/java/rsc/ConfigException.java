package rsc;

/** An option, a name, a variable or a value is missing or not valid. */
public final class ConfigException extends RscException {
    private static final long serialVersionUID = 1;

    /** Makes one with this cause as its message. */
    public ConfigException(String message) {
        super(message);
    }
}
