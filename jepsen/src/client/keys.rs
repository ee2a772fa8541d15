//! The keys of the records that clients make up.

pub(crate) fn key_name(key: u32) -> String {
    format!("key-{key}")
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;
    use crate::limits::{BUSY_SHARDS, KEYS};

    /// Otherwise a shard would look stuck for want of records.
    #[test]
    fn every_shard_of_every_count_has_a_key() {
        for count in 1..=BUSY_SHARDS as u32 {
            let shard =
                |key| rsc_protocol::shard_for_key(key_name(key).as_bytes(), count.try_into().unwrap());
            assert_eq!(HashSet::<_>::from_iter((0..KEYS).map(shard)).len(), count as usize);
        }
    }
}
