//! The whole system on Redis as people run it: coordinators, the SDK and rscctl, through faults and bad input.

mod access;
mod bad_input;
mod clocks;
mod doctor;
mod environment;
mod failover;
mod losses;
mod managed;
mod placement;
mod restarts;
mod retention;
mod rollbacks;
mod traffic;
