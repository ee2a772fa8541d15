//! The real binary against real coordinators and a real Redis.

mod admin;
mod adopt;
mod apply;
mod autoscaling;
mod categories;
mod consume;
mod dashboards;
mod deployments;
mod dlq;
mod exec;
mod formats;
mod key_order;
mod load;
mod local;
mod manifests;
mod peek;
mod produce;
mod runbook;
mod stdio;
mod terraform;
mod toolkit;
mod top;
mod tutorial;
mod users;
mod warnings;
mod world;
