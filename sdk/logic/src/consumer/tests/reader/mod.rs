//! One reader against one shard, with a file for each situation.

mod commits;
mod data_loss;
mod delivery;
mod held_keys;
mod notifications;
mod orphans;
mod ownership;
mod polling;
mod read_ahead;
mod reshards;
mod revokes;
mod rig;
mod slices;
mod stages;
