//! The coordinator's HTTP API as methods of one handle, with a file for each subject.

mod categories;
mod cluster;
mod dead_letters;
mod groups;
pub(crate) mod handle;
mod held_keys;
mod monitoring;
mod producers;
mod streams;
mod users;
