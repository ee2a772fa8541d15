//! The reply to `GET /monitoring/health`.

use jiff::Timestamp;

use crate::names::StreamName;

objects! {
    /// The health of the cluster, as one node finds it.
    pub struct Health {
        /// `UP` if both parts are, `DOWN` without a leader, and otherwise `DEGRADED`.
        pub status: Condition,
        /// The node that answered.
        pub coordinator_id: String,
        /// `DOWN` unless every Redis primary answered this node within the last seconds, and `DEGRADED`
        /// while one refuses writes or cannot meet some stream's `minReplicas`.
        pub redis: Condition,
        /// The leader's duties: `DOWN` without a leader, `DEGRADED` while its work on some stream fails.
        pub r#loop: Condition,
        /// How often Redis was found to have lost data.
        pub loss_count: u64,
        /// What is wrong or unsafe, in words. Only for a caller with `READ`.
        pub problems: Option<Vec<String>>,
        /// The latest losses. Only for a caller with `READ`.
        pub losses: Option<Vec<LossEvent>>,
    }

    /// A time that Redis lost or rolled back data.
    pub struct LossEvent {
        /// Its number, from 1.
        pub number: u64,
        /// When the leader noticed.
        #[cfg_attr(feature = "openapi", schema(value_type = String, format = DateTime))]
        pub found_at: Timestamp,
        /// The stream where it was first seen.
        pub stream_prefix: StreamName,
        /// What was seen.
        pub cause: String,
    }
}

string_enums! {
    /// How a part is doing.
    pub enum Condition {
        /// It works.
        Up,
        /// It works in part.
        Degraded,
        /// It does not work.
        Down,
    }
}
