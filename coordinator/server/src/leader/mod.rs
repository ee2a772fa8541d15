//! What a node keeps and does while it leads. All of it is dropped when the node stops leading.

mod categories;
mod counters;
mod foreign_readers;
mod leadership;
mod monitor;
mod requests;
mod state;
mod tasks;

pub(crate) use self::counters::GroupCounters;
pub(crate) use self::leadership::{LeaderLocation, Leadership};
pub(crate) use self::monitor::measure::with_held_keys;
pub(crate) use self::monitor::sample::{GroupSample, Owners, Sample, StreamSample, owners_of, primary_share};
pub(crate) use self::requests::{HeartbeatRequest, LeaderReport};
pub(crate) use self::state::LeaderState;
pub(crate) use self::tasks::{RedisStatus, lead};
