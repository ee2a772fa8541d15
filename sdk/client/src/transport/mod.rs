//! How the SDK reaches the coordinators and Redis. Admin, producer and consumer are built on this.

mod channels;
pub(crate) mod connections;
pub(crate) mod coordinators;
mod http;
mod links;
mod liveness;
pub(crate) mod request;
pub(crate) mod routing;
