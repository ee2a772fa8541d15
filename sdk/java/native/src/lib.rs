//! The methods of the Java class `rsc.Native`, which documents them, over [`rsc_bindings`].
//!
//! Java holds numbers in place of pointers, so a call after a close is an exception and never a crash. Text crosses as UTF-8,
//! options as JSON, and records as [frames](frame).

#![cfg(feature = "jni")]

#[macro_use]
mod boundary;
#[macro_use]
mod direct;

mod call;
mod client;
mod consumer;
mod frame;
mod handles;
mod message;
mod producer;

/// Most blocks are freed by another thread than made them, which is slow with glibc's. The JVM keeps its own allocator.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;
