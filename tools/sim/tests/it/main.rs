//! The simulator's tests: a short campaign, replays, and its shard against the real one.

mod balance;
mod conformance;
mod requests;
mod seeds;
