//! A deterministic simulator: the real `rsc-core` and `rsc-logic`, in one thread on a virtual clock.
//!
//! A run is a function of its seed. The seed picks some features, a storm of them rages while every step is
//! checked, and then the faults stop and the system must converge.

/// Adds a line to the trace, if one is kept. The arguments are not evaluated otherwise.
macro_rules! trace {
    ($world:expr, $($line:tt)*) => {
        if $world.trace.is_some() {
            let line = format!($($line)*);
            $world.note(&line);
        }
    };
}

mod actors;
mod bounds;
mod campaign;
mod check;
mod coverage;
mod features;
mod plan;
mod run;
mod switchover;
mod world;

pub use campaign::Campaign;
pub use check::{Promise, Violation};
pub use coverage::Coverage;
pub use run::{Run, run};
