//! A deterministic simulator: the real `rsc-core` and `rsc-logic`, in one thread on a virtual clock.
//!
//! A run is a function of its seed. The seed picks some features, which are injected during a fault phase while every
//! step is checked. Then the faults stop, and the system must converge.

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
mod balance;
mod campaign;
mod check;
mod clients;
mod coverage;
mod faults;
mod feature;
mod ids;
mod limits;
mod oracle;
mod plan;
mod promise;
mod run;
mod switchover;
mod world;

pub use balance::{BalanceRun, run_balance};
pub use campaign::Campaign;
pub use coverage::Coverage;
pub use promise::{Promise, Violation};
pub use run::{Run, run};
