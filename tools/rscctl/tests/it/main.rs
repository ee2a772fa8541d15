//! The real binary against real coordinators and a real Redis.

mod admin;
mod consume;
mod deployments;
mod dlq;
mod load;
mod local;
mod produce;
mod runbook;
mod users;
mod world;
