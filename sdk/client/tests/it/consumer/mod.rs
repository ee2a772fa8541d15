//! Consumers: their modes, their life in a group, and what they do when something dies.

mod adoption;
mod dead_letters;
mod faults;
mod fixtures;
mod formats;
mod group_admin;
mod handover;
mod key_order;
mod lifecycle;
mod modes;
mod multiplexing;
mod sequences;
mod stages;
mod testing;
mod version_1;
