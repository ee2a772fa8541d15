//! Identifiers of processes and records.

use std::fmt;

use rsc_protocol::Record;

/// One run of one process.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Pid(pub(crate) usize);

impl fmt::Display for Pid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "p{}", self.0)
    }
}

/// Numbers the records of a run in the order sent. It is a record's payload.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Serial(pub(crate) usize);

impl Serial {
    pub(crate) fn of(record: &Record) -> Self {
        Self(usize::from_le_bytes(record.fields[0].1[..].try_into().expect("a payload is a serial")))
    }
}

impl fmt::Debug for Serial {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "#{}", self.0)
    }
}
