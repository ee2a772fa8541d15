//! Measures Redis Stream Coordinator side by side with plain Redis and its peers.

fn main() {}
