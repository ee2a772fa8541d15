//! The toolkit against real Redis servers.

#[macro_use]
mod world;
