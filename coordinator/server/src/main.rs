//! The `rsc-coordinator` program.

use clap::Parser;

fn main() -> std::process::ExitCode {
    rsc_coordinator::run(rsc_coordinator::Cli::parse())
}
