//! Every decision that the coordinator makes, with no I/O, clock or randomness.
//!
//! - [`State`] is the replicated metadata. [`State::apply`] is its only way to change.
//! - [`Leader`] is what only the leader keeps, in memory: leases, held heartbeats, and the work that
//!   brings Redis in line with the state. It asks for commands and for steps on shards.
//!
//! The same inputs give the same outputs, so a server and a simulator can drive the same code.
//!
//! Each line imports only from those below it:
//!
//! ```text
//! leader                       heartbeats, plans, autoscaling and status, over those below
//! leases, planner, reconciler  members' timers; splits and merges of slices; the work on Redis
//! autoscaler                   the shard count that a write rate calls for
//! state                        all streams, `apply`, and the views for HTTP
//! stream, group, layout        one stream and its reshards; one group and its grants; keys, generations and cuts
//! stored, limits               the formats on disk; every bound and timing
//! ```

mod action;
mod assignor;
mod autoscaler;
mod barrier;
mod changes;
mod command;
mod decision;
mod dedup;
mod group;
mod heartbeat;
mod layout;
mod leader;
mod leases;
pub mod limits;
mod migration;
mod outcome;
mod placement;
mod planner;
mod reconciler;
mod rejection;
mod report;
mod request;
mod seek;
mod slices;
mod state;
pub mod stored;
mod stream;

pub use action::{Action, Step, StepId, StepResult};
pub use assignor::{Assignor, Move};
pub use autoscaler::KeySample;
pub use changes::{Changes, Event, FenceCause};
pub use command::{Command, Deployment, Finding, NewGroup, NewStream, Op, SeekTo, SettingsPatch};
pub use decision::Decision;
pub use heartbeat::Heartbeat;
pub use layout::Checkpoint;
pub use leader::Leader;
pub use leader::heartbeats::{HeartbeatAction, HeldHeartbeat, PendingHeartbeat};
pub use outcome::Outcome;
pub use rejection::Rejection;
pub use seek::SeekCount;
pub use state::held_keys::RedriveRoute;
pub use state::progress::{Answer, Progress};
pub use state::{Loss, State};
pub use stored::FORMAT;
