package rsc.spring;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatExceptionOfType;

import java.io.IOException;
import java.net.Socket;
import java.net.URI;
import org.junit.jupiter.api.Test;
import rsc.AlreadyExistsException;

/** What an application that creates its streams at its start is told of keys that another program made. */
class UnadoptedIT extends Fixture {
    @Test
    void creatingIfAbsentSaysThatTheKeysAreInTheWay() throws IOException {
        URI redis = URI.create(CLUSTER.redis());
        try (Socket socket = new Socket(redis.getHost(), redis.getPort())) {
            socket.getOutputStream().write(("XADD " + out + ":0 * payload x\r\n").getBytes(UTF_8));
            assertThat((char) socket.getInputStream().read()).isEqualTo('$');
        }
        assertThatExceptionOfType(AlreadyExistsException.class).isThrownBy(() -> ADMIN.createStreamIfAbsent(out, 1));
        assertThatExceptionOfType(AlreadyExistsException.class).isThrownBy(() -> ADMIN.createGroupIfAbsent(out, "g"));
    }
}
