//! Real nodes and a real Redis, driven over plain HTTP.

mod access;
mod bad_input;
mod cluster;
mod harness;
mod held;
mod redis_faults;
mod settings;
mod streams;
mod version_1;
