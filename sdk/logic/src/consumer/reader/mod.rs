//! Reads one slice of a shard under one grant: claims it, fetches ahead, delivers records and commits them.
//!
//! A record is delivered only if a recent fetch showed that the grant is still the newest, and only acknowledged
//! records are committed. After any failure the reader claims again before it does anything else, because the Redis
//! that answers next may have lost what the last one knew.

// Each file adds methods to `Reader`, and calls only those before it in this order: `state`, `relaying`, `stage`, `acks`, `given_up`, `hung`,
// `advance`, `outcomes`, `delivery`, `status`, `sequences`, `retry_actions`, `requests`.
mod acks;
mod advance;
mod delivery;
mod given_up;
mod hung;
mod outcomes;
mod relaying;
mod requests;
mod retry_actions;
mod sequences;
mod stage;
pub(super) mod state;
mod status;
