//! Held keys: those that a group has set aside while they fail or wait. `G` is
//! `/streams/{streamPrefix}/groups/{consumerGroup}`.

use super::dead_letters::{Base64, LetterId};
use crate::ids::{EntryId, ShardIndex};
use crate::slice::KeyHash;

objects! {
    /// What a group holds, in one shard or in all.
    #[derive(Copy, Default)]
    pub struct HeldCounts {
        /// Held keys.
        pub keys: u64,
        /// Their records, which are part of the lag.
        pub records: u64,
        /// The size of those.
        pub bytes: u64,
    }

    /// A key whose records are set aside until its first one succeeds or is given up.
    pub struct HeldKey {
        /// The shard that holds it.
        pub shard_index: ShardIndex,
        /// What names it in a request.
        pub key_hash: KeyHash,
        /// The start of the key, as text for people. Null for the records without a key.
        pub key: Option<String>,
        /// Why it is held.
        pub state: HeldState,
        /// The shard that its first record was stored in.
        pub record_shard_index: ShardIndex,
        /// That record's id.
        pub record_id: EntryId,
        /// How often that record was delivered.
        pub attempts: u32,
        /// Its last error.
        pub error: Option<String>,
        /// The time until its next attempt.
        pub retry_in_ms: u64,
        /// The time since the key became held.
        pub for_ms: u64,
        /// The key's records that wait, with the first.
        pub records: u64,
        /// Their size.
        pub bytes: u64,
    }

    /// The reply to `GET G/held-keys`.
    pub struct HeldKeys {
        /// By shard, and then by hash.
        pub keys: Vec<HeldKey>,
        /// The `after` of the next page, or null at the end. A page may be short and not the last.
        pub next: Option<String>,
    }

    /// The body of `POST G/held-keys/retry` and `POST G/held-keys/skip`. It has exactly one of the first three fields.
    #[derive(Default)]
    pub struct HeldKeyRequest {
        /// The key, as text.
        pub key: Option<String>,
        /// The key, as bytes.
        pub key_base64: Option<Base64>,
        /// The key's hash, as listed.
        pub key_hash: Option<KeyHash>,
        /// The shard that holds it, as listed. When absent, every shard that holds keys is tried.
        pub shard_index: Option<ShardIndex>,
        /// For a skip: gives up all its records, and not only the first.
        #[serde(default)]
        pub all: bool,
        /// For a skip of the first record: nothing is given up unless that has this id, so that a repeat is harmless.
        pub record_id: Option<EntryId>,
        /// For a skip: kept with the letters.
        pub reason: Option<String>,
    }

    /// Their reply. A key that is not held is `NOT_FOUND`.
    #[derive(Default)]
    pub struct HeldKeyDone {
        /// How many records became dead letters.
        pub skipped: u64,
        /// The first of those letters.
        pub letter: Option<LetterId>,
        /// The records that the key still has. After `all`, those that there was no time for.
        pub remaining: u64,
    }
}

impl HeldKeyRequest {
    /// The hash of the key that it names. None unless it names the key in exactly one way.
    pub fn hash(&self) -> Option<KeyHash> {
        match (&self.key, &self.key_base64, self.key_hash) {
            (Some(text), None, None) => Some(KeyHash::of(Some(text.as_bytes()))),
            (None, Some(Base64(bytes)), None) => Some(KeyHash::of(Some(bytes))),
            (None, None, hash) => hash,
            _ => None,
        }
    }
}

string_enums! {
    /// Why a key is held.
    pub enum HeldState {
        /// Its first record has failed, and is being retried.
        Failing,
        /// Its handler asked for a delay.
        Delayed,
        /// Its first record is in progress, or is next: it has no outcome yet.
        Pending,
    }
}
