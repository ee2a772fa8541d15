//! Every scenario, in the order of the table in the docs.

mod parallel_keys;

use crate::bench::Scenario;

#[rustfmt::skip]
pub(crate) const ALL: &[Scenario] = &[
    // Records
    parallel_keys::SCENARIO,
    // Coordination
    // Toolkit
    // Event store
];
