//! What the clients do. To add a workload, write one file and list it in [`ALL`].

mod event_store;
pub(crate) mod keys;
mod metadata;
mod pipeline;
mod records;
mod toolkit;
mod trimming;
mod workload;

pub(crate) use self::workload::Workload;

pub(crate) const ALL: &[Workload] = &[
    records::WORKLOAD,
    trimming::WORKLOAD,
    keys::WORKLOAD,
    pipeline::WORKLOAD,
    metadata::WORKLOAD,
    toolkit::WORKLOAD,
    event_store::WORKLOAD,
];
