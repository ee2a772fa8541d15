//! What the clients do. To add a workload, write one file and list it in [`ALL`].

mod event_store;
mod metadata;
mod records;
mod toolkit;
mod trimming;
mod workload;

pub(crate) use self::workload::Workload;

pub(crate) const ALL: &[Workload] =
    &[records::WORKLOAD, trimming::WORKLOAD, metadata::WORKLOAD, toolkit::WORKLOAD, event_store::WORKLOAD];
