//! Carries W3C trace context in a record's fields, and makes OpenTelemetry spans of sends and handlers.
//!
//! A client has a [`Tracer`] only if it was given a provider. Without the feature `opentelemetry` the type has no values, so
//! the compiler removes every branch that needs one.

#[cfg_attr(feature = "opentelemetry", path = "spans.rs")]
#[cfg_attr(not(feature = "opentelemetry"), path = "absent.rs")]
mod spans;

pub(crate) use spans::{Span, Tracer};
