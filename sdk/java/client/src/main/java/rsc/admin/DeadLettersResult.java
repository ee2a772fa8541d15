package rsc.admin;

import java.util.List;

/**
 * The result of redriving or purging dead letters.
 *
 * @param done how many were redriven or purged
 * @param missing how many ids named no letter
 * @param failed those that failed, which are still dead letters
 */
public record DeadLettersResult(long done, long missing, List<Failure> failed) {
    /**
     * A letter that could not be redriven or purged.
     *
     * @param id the letter's id
     * @param cause why
     */
    public record Failure(String id, String cause) {}
}
