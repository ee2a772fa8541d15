//! The real binary against real coordinators and a real Redis.

mod admin;
mod consume;
mod local;
mod produce;
mod world;
