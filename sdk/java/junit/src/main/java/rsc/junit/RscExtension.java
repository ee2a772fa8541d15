package rsc.junit;

import static java.util.stream.Collectors.toSet;

import java.util.Set;
import org.junit.jupiter.api.extension.AfterAllCallback;
import org.junit.jupiter.api.extension.AfterEachCallback;
import org.junit.jupiter.api.extension.ExtensionContext;
import org.junit.jupiter.api.extension.ParameterContext;
import org.junit.jupiter.api.extension.ParameterResolver;
import rsc.Client;
import rsc.admin.StreamDescription;

/**
 * Gives tests the {@linkplain Cluster#shared shared cluster} and a client of it, as parameters. It works with JUnit 5
 * and 6.
 *
 * <pre>
 * &#64;ExtendWith(RscExtension.class)
 * class OrdersIT {
 *     &#64;Test
 *     void aStreamIsCreated(Client client) {
 *         assertEquals(4, client.admin().createStream("orders", 4).shardCount());
 *     }
 * }
 * </pre>
 *
 * <p>A test and its {@code BeforeEach} and {@code AfterEach} methods get the same {@link Client}. After the test it is
 * closed, and the streams that were created since it was handed out are deleted. A client for a {@code BeforeAll} method
 * or a constructor lasts as long as its class. With JUnit's parallel execution no stream is deleted, as it may be another
 * test's.
 */
public final class RscExtension implements ParameterResolver, AfterEachCallback, AfterAllCallback {
    private record Scope(Client client, Set<String> earlierStreams) {}

    /** For JUnit. */
    public RscExtension() {}

    @Override
    public boolean supportsParameter(ParameterContext parameter, ExtensionContext context) {
        Class<?> type = parameter.getParameter().getType();
        return type == Cluster.class || type == Client.class;
    }

    @Override
    public Object resolveParameter(ParameterContext parameter, ExtensionContext context) {
        return parameter.getParameter().getType() == Cluster.class ? Cluster.shared() : client(context);
    }

    @Override
    public void afterEach(ExtensionContext context) {
        cleanUp(context);
    }

    @Override
    public void afterAll(ExtensionContext context) {
        cleanUp(context);
    }

    private synchronized Client client(ExtensionContext context) {
        Scope scope = store(context).get(Scope.class, Scope.class);
        if (scope == null) {
            Client client = Cluster.shared().client();
            scope = new Scope(client, streams(client));
            store(context).put(Scope.class, scope);
        }
        return scope.client();
    }

    private static void cleanUp(ExtensionContext context) {
        Scope scope = store(context).remove(Scope.class, Scope.class);
        if (scope == null) {
            return;
        }
        try {
            scope.client().close();
        } finally {
            if (!isParallel(context)) {
                deleteStreamsExcept(scope.earlierStreams());
            }
        }
    }

    private static boolean isParallel(ExtensionContext context) {
        return context.getConfigurationParameter("junit.jupiter.execution.parallel.enabled", Boolean::parseBoolean)
                .orElse(false);
    }

    private static void deleteStreamsExcept(Set<String> kept) {
        try (Client client = Cluster.shared().client()) {
            streams(client).stream().filter(name -> !kept.contains(name)).forEach(client.admin()::forceDeleteStream);
        }
    }

    private static Set<String> streams(Client client) {
        return client.admin().streams().stream().map(StreamDescription::name).collect(toSet());
    }

    /** The id is in the namespace, as a test would otherwise find the client of its class. */
    private static ExtensionContext.Store store(ExtensionContext context) {
        return context.getStore(ExtensionContext.Namespace.create(RscExtension.class, context.getUniqueId()));
    }
}
