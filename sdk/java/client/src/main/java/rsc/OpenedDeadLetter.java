package rsc;

import rsc.admin.DeadLetter;

/**
 * A dead letter with its record.
 *
 * @param letter the letter
 * @param record the key, the payload and the fields, as they were sent
 */
public record OpenedDeadLetter(DeadLetter letter, ProducerRecord record) {}
