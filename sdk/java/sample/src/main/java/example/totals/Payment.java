package example.totals;

/** The payload of a record, whose key is the customer who paid. */
record Payment(long cents) {}
