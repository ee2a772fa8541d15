//! Named producers. `S` is `/streams/{streamPrefix}`.

use crate::names::ProducerName;

objects! {
    /// What a stream remembers of a named producer.
    pub struct ProducerStatus {
        /// Its name.
        pub producer_name: ProducerName,
        /// All its records through this number are stored. Unless it is closed, some later ones may be too.
        pub stored_through: u64,
        /// How many runs have taken the name.
        pub runs: u64,
        /// Whether the last run closed. If not, it still runs or was cut short.
        pub closed: bool,
        /// The time since it was last heard of.
        pub idle_ms: u64,
    }

    /// The reply to `GET S/producers`.
    pub struct Producers {
        /// By name.
        pub producers: Vec<ProducerStatus>,
    }

    /// The reply to `DELETE S/producers/{producerName}`.
    pub struct ProducerForgotten {
        /// The name, which is now free.
        pub producer_name: ProducerName,
        /// Whether the stream knew it. A request that is repeated finds that it does not.
        pub was_known: bool,
    }
}
