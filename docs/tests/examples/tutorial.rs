//! The program of `docs/tutorial.md`, exactly as the page shows it. rscctl's test of the tutorial runs it.

include!(concat!(env!("OUT_DIR"), "/tutorial.rs"));
