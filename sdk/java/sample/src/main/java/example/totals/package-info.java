/** Keeps an exact total for each customer in PostgreSQL. See docs/guides/spring.md. */
@NullMarked
package example.totals;

import org.jspecify.annotations.NullMarked;
