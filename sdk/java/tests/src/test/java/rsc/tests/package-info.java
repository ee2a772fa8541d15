/** Uses the client as an application does, from outside its package. */
@NullMarked
package rsc.tests;

import org.jspecify.annotations.NullMarked;
