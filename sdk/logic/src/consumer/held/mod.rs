//! A reader's held keys: those that fail or wait, and whose records it sets aside so that the others go on.
//!
//! A held key's records are, in order: those in its queue in Redis, and then those diverted in the window. At most one
//! run of them is in the window at a time. The key is released when neither has any left.

// `keys` has the data and starts runs. `outcomes` and `updates` add methods to it.
mod keys;
mod outcomes;
mod updates;

pub(super) use keys::{HeldKeys, Pause};
pub(super) use outcomes::Setback;
