//! The store on real directories.

mod codec;
mod damage;
mod directory;
mod durability;
mod format;
mod store;
mod suite;
