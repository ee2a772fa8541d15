//! The event store on real Redis and real coordinators.

mod appending;
mod feed;
mod layout;
mod losses;
mod packed;
mod projections;
mod reading;
mod world;
