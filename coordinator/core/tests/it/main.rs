//! Transcripts and seeded properties of the coordinator's decisions, on a virtual clock.

mod adoption;
mod assignor;
mod categories;
mod chaos;
mod costs;
mod format;
mod fuzz;
mod handover;
mod heartbeats;
mod leases;
mod losses;
mod packing;
mod placement;
mod reconciler;
mod reshards;
mod restore;
mod schema;
mod shards;
mod streams;
mod version1;
mod world;
