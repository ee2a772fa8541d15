//! The real binary against real coordinators and a real Redis.

mod admin;
mod adopt;
mod consume;
mod deployments;
mod dlq;
mod load;
mod local;
mod produce;
mod runbook;
mod terraform;
mod users;
mod world;
