package rsc;

/** Takes records that the application settles by hand. */
@FunctionalInterface
public interface DeliveryHandler {
    /** The delivery may be settled later, on any thread. If this throws while it is unsettled, it is retried. */
    void handle(Delivery delivery) throws Exception;
}
