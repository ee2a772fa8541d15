//! The toolkit against real Redis servers.

#[macro_use]
mod world;

mod cache;
mod convergence;
mod events;
mod eviction;
mod examples;
mod faults;
mod indexed;
mod layout;
mod requests;
mod structures;
mod values;
