//! Moving a group's position. `G` is `/streams/{streamPrefix}/groups/{consumerGroup}`.

use jiff::Timestamp;

use super::group::Group;

objects! {
    /// The body of `POST G/seek`.
    pub struct Seek {
        /// Where to.
        pub to: SeekTarget,
        /// With `TIME`: the group goes on at the first record stored then or later, by Redis's clock.
        #[cfg_attr(feature = "openapi", schema(value_type = Option<String>, format = DateTime))]
        pub time: Option<Timestamp>,
        /// Count the records, and change nothing.
        #[serde(default)]
        pub dry_run: bool,
    }

    /// Its reply.
    pub struct Sought {
        /// The group.
        pub group: Group,
        /// What a dry run found.
        pub estimate: Option<SeekEstimate>,
    }

    /// What a seek would do now.
    #[derive(Copy, Default)]
    pub struct SeekEstimate {
        /// Acknowledged records that the group would get again.
        pub replayed: u64,
        /// Unacknowledged records that it would never get.
        pub skipped: u64,
        /// Shards that were not counted to the end in time. The numbers are then too low.
        pub uncounted_shards: u32,
    }
}

string_enums! {
    /// Where a seek puts a group.
    pub enum SeekTarget {
        /// At the oldest record that is kept.
        Earliest,
        /// After the records that exist now.
        Latest,
        /// At a time.
        Time,
    }
}
