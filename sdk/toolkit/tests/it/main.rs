//! The toolkit against real Redis servers.

#[macro_use]
mod world;

mod cache;
mod indexed;

mod convergence;
mod events;
mod examples;
mod faults;
mod layout;
mod requests;
mod structures;
