//! nftables rules for the network faults.

use std::rc::Rc;

use crate::world::{Machine, Target};

/// A machine, and an nftables expression for the packets that it shall not receive.
pub(super) type Rule = (Rc<Machine>, String);

/// The expression for packets from any of `machines`.
pub(super) fn from_any(machines: &[Rc<Machine>]) -> String {
    format!("ip saddr {{ {} }}", Vec::from_iter(machines.iter().map(|it| it.ip().to_string())).join(", "))
}

/// The rules under which nothing passes between two sides.
pub(super) fn between(one: &[Rc<Machine>], other: &[Rc<Machine>]) -> Vec<Rule> {
    let deaf = |side: &[Rc<Machine>], to| Vec::from_iter(side.iter().map(|it| (it.clone(), from_any(to))));
    [deaf(one, other), deaf(other, one)].concat()
}

pub(super) fn machines(targets: &[Target<'_>]) -> Vec<Rc<Machine>> {
    targets.iter().map(Target::machine).collect()
}
