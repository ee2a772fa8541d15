//! Transcripts and seeded properties of the coordinator's decisions, on a virtual clock.

mod adoption;
mod assignor;
mod categories;
mod chaos;
mod costs;
mod drain;
mod format;
mod fuzz;
mod handover;
mod heartbeats;
mod held_keys;
mod leases;
mod losses;
mod order;
mod packing;
mod placement;
mod planner;
mod reconciler;
mod reshards;
mod restore;
mod schema;
mod shards;
mod streams;
mod version1;
mod workers;
mod world;
