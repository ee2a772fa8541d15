//! The program of the README, exactly as the page shows it. rscctl's test of the README runs it.

include!(concat!(env!("OUT_DIR"), "/hello.rs"));
