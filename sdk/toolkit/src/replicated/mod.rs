//! A value, a list, a set and a map that every process reads from its own memory.
//!
//! Writes go to Redis and come back through the log.

mod change;
mod copy;
mod list;
mod map;
mod replica;
mod sequence;
mod set;
mod stored;
mod structure;
mod table;
mod value;

pub use change::{Change, Changes, Data};
pub use list::List;
pub use map::Map;
pub use set::Set;
pub use stored::Stored;
pub use table::Key;
pub use value::Value;
