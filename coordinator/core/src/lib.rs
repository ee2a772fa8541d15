//! Every decision that the coordinator makes, with no I/O, clock or randomness.
//!
//! - [`State`] is the replicated metadata. [`State::apply`] is its only way to change.
//! - [`Leader`] is what only the leader keeps, in memory: leases, held heartbeats, and the work that
//!   brings Redis in line with the state. It asks for commands and for steps on shards.
//!
//! The same inputs give the same outputs, so a server and a simulator can drive the same code.

mod assignor;
mod beat;
mod changes;
mod command;
mod group;
mod leader;
mod placement;
mod rejection;
mod state;
mod steering;
pub mod stored;
pub mod tuning;

pub use assignor::{Assignor, Move};
pub use beat::Beat;
pub use changes::{Changes, Event, FenceCause};
pub use command::{Command, Deployment, Finding, NewGroup, NewStream, Op, Outcome, SeekTo, SettingsPatch};
pub use leader::{Action, Call, Leader, Step, StepId, StepResult, Triage};
pub use rejection::Rejection;
pub use state::{Answer, Checkpoint, Loss, Progress, State};
pub use steering::SeekCount;

/// The number of the latest [stored] format: the serialized shape of [`State`], [`Command`], [`Outcome`] and
/// [`Rejection`], and what each command does. Whoever stores them writes the format's number in front.
pub const FORMAT: u32 = 3;
