package rsc.spring;

import org.springframework.boot.health.contributor.Health;
import org.springframework.boot.health.contributor.HealthIndicator;

/** Down when a listener has died or hangs. An outage of Redis or the coordinators is neither: it waits that out. */
record ListenerHealthIndicator(StreamListeners listeners) implements HealthIndicator {
    @Override
    public Health health() {
        Health.Builder health = Health.up();
        for (ListenerInfo listener : listeners.all()) {
            String id = listener.id();
            Throwable failure = listeners.failure(id);
            if (failure != null) {
                health.down().withDetail(id, "died: " + failure.getMessage());
            } else if (listeners.isOverdue(id)) {
                health.down().withDetail(id, "out of its group: a call has outlasted processingTimeout");
            } else {
                health.withDetail(id, listeners.isRunning(id) ? "running" : "stopped");
            }
        }
        return health.build();
    }
}
