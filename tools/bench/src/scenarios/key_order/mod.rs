//! The scenarios of groups ordered by key.

pub(super) mod drain;
pub(super) mod isolation;
pub(super) mod keeping_up;
mod members;
mod work;
