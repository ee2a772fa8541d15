//! The `rsc-coordinator` program.

use clap::Parser;

#[global_allocator]
static ALLOCATOR: rsc_coordinator::Allocator = rsc_coordinator::Allocator;

fn main() -> std::process::ExitCode {
    rsc_coordinator::run(rsc_coordinator::Cli::parse())
}
