//! Real nodes and a real Redis, driven over plain HTTP.

mod access;
mod bad_input;
mod cluster;
mod disks;
mod harness;
mod health_command;
mod held;
mod held_keys;
mod letters;
mod limits;
mod memory;
mod messages;
mod monitoring;
mod multiplex;
mod openapi;
mod queries;
mod redis_faults;
mod secured;
mod settings;
mod stored;
mod streams;
#[cfg(feature = "testing")]
mod test_cluster;
mod users;
mod version_1;
