package rsc.spring;

import org.springframework.boot.health.contributor.Health;
import org.springframework.boot.health.contributor.HealthIndicator;

/** Down when a listener has died. An outage of Redis or the coordinators is not that, since listeners wait it out. */
record ListenerHealthIndicator(StreamListeners listeners) implements HealthIndicator {
    @Override
    public Health health() {
        Health.Builder health = Health.up();
        for (ListenerInfo listener : listeners.all()) {
            String id = listener.id();
            Throwable failure = listeners.failure(id);
            if (failure != null) {
                health.down().withDetail(id, "died: " + failure.getMessage());
            } else {
                health.withDetail(id, listeners.isRunning(id) ? "running" : "stopped");
            }
        }
        return health.build();
    }
}
