/** A real throwaway cluster for tests, and a JUnit extension that hands it to them. */
@NullMarked
package rsc.junit;

import org.jspecify.annotations.NullMarked;
