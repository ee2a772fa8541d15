//! Transcripts and seeded histories of the consumer's decisions.

mod histories;
mod membership;
mod reader;
mod support;
