//! Where a record stands in the input, and the error that names such a place.

use std::fmt;

use serde::Serialize;

/// What the records of an input are numbered by.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Unit {
    #[default]
    Line,
    /// A JSON array can be one long line.
    Element,
}

impl fmt::Display for Unit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Line => "line",
            Self::Element => "element",
        })
    }
}

/// Where in the input a record stands, from 1. No two records overlap.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Place {
    pub(crate) unit: Unit,
    pub(crate) first: u64,
    pub(crate) last: u64,
}

impl Place {
    pub(crate) fn line(number: u64) -> Self {
        Self { unit: Unit::Line, first: number, last: number }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.unit, self.first)
    }
}

/// Where the work stopped, and why.
#[derive(Debug, thiserror::Error)]
#[error("{place}: {cause}")]
pub(crate) struct BadInput {
    pub(crate) place: Place,
    pub(crate) cause: String,
}
