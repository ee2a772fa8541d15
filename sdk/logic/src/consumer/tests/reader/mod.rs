//! One reader against one shard, with a file for each situation.

mod commits;
mod data_loss;
mod delivery;
mod held_keys;
mod hung_handlers;
mod notifications;
mod orphans;
mod ownership;
mod polling;
mod read_ahead;
mod redrives;
mod reshards;
mod revokes;
mod rig;
mod slices;
mod stages;
