//! The harness as its users run it.

mod cleanup;
mod harness;
mod histories;
mod seeded;
