//! Short transcripts, one for each situation, and random runs against `rsc-model`'s shards.

mod random;
mod support;
mod transcripts;
