//! Each of the coordinators' scenarios runs to its end, with its own checks on.

use crate::smoke;

#[test]
fn handover() {
    smoke("handover");
}

#[test]
fn takeover() {
    smoke("takeover");
}

#[test]
fn reshard() {
    smoke("reshard");
}

#[test]
fn failover() {
    smoke("failover");
}

#[test]
fn busy_cores() {
    smoke("busy-cores");
}

#[test]
fn changes() {
    smoke("changes");
}

#[test]
fn members() {
    smoke("members");
}

#[test]
fn joins() {
    smoke("joins");
}

#[test]
fn assignor() {
    smoke("assignor");
}
