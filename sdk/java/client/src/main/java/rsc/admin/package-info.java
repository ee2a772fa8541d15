/** The settings that {@link rsc.Admin} takes, and its replies. */
@NullMarked
package rsc.admin;

import org.jspecify.annotations.NullMarked;
