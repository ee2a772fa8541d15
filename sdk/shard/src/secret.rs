//! The secret with which the records on a shard's channel are encrypted and authenticated.
//!
//! Redis grants channels apart from keys, so a user who may not touch a shard may still subscribe and publish on its
//! channel. The secret is the guard's field `secret`, which such a user cannot read. A producer seals its records with
//! it, and the script that stores them signs their ids with it.

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use aws_lc_rs::aead::{AES_256_GCM_SIV, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use aws_lc_rs::constant_time::verify_slices_are_equal;
use aws_lc_rs::digest::{SHA1_FOR_LEGACY_USE_ONLY, SHA256, digest};
use rsc_protocol::ShardKey;
use uuid::Uuid;

use crate::limits::KNOWN_SECRETS;

/// A secret begins with its name, which is public. A script tells by it whether a producer has the current one.
const NAME_BYTES: usize = 8;

pub(crate) struct Secret {
    text: String,
    key: LessSafeKey,
    /// A server's databases share their channels, and a guard that is copied to another keeps its secret.
    database: [u8; 8],
}

impl Secret {
    /// The text of a new one, from the system's generator. Redis keeps a hash compact up to values of this length.
    pub(crate) fn generate() -> String {
        format!("{}{}", Uuid::new_v4().simple(), Uuid::new_v4().simple())
    }

    /// None if `text` is no secret, such as an empty one.
    pub(crate) fn parse(text: &str, database: i64) -> Option<Self> {
        let key = digest(&SHA256, text.as_bytes().get(NAME_BYTES..)?);
        let key = LessSafeKey::new(UnboundKey::new(&AES_256_GCM_SIV, key.as_ref()).ok()?);
        Some(Self { text: text.into(), key, database: database.to_le_bytes() })
    }

    /// Returns the secret's name, a nonce, and the encrypted `batch` with its tag. Under GCM-SIV a nonce that comes
    /// twice shows only whether the batches are equal.
    pub(crate) fn seal(&self, (random, counter): (u64, u64), mut batch: Vec<u8>) -> Option<Vec<u8>> {
        let nonce = (u128::from(counter) << 64 | u128::from(random)).to_le_bytes();
        let nonce: &[u8; NONCE_LEN] = nonce.first_chunk()?;
        self.key.seal_in_place_append_tag(Nonce::from(nonce), Aad::from(self.database), &mut batch).ok()?;
        Some([&self.text.as_bytes()[..NAME_BYTES], nonce, &batch].concat())
    }

    /// The batch that [`Self::seal`] was given, if it had this secret.
    pub(crate) fn open(&self, sealed: &[u8]) -> Option<Vec<u8>> {
        let (nonce, encrypted) = sealed.get(NAME_BYTES..)?.split_first_chunk::<NONCE_LEN>()?;
        let mut batch = encrypted.to_vec();
        let length =
            self.key.open_in_place(Nonce::from(nonce), Aad::from(self.database), &mut batch).ok()?.len();
        batch.truncate(length);
        Some(batch)
    }

    /// What `admission.lua` puts before a message. SHA-1 is the only hash that a script has. The secret stands on both
    /// sides, so nobody without it can extend a message or search for a collision.
    pub(crate) fn signature(&self, message: &[u8]) -> Vec<u8> {
        let signed = [self.text.as_bytes(), message, self.text.as_bytes()].concat();
        let hash = digest(&SHA1_FOR_LEGACY_USE_ONLY, &signed);
        let digits = hash.as_ref().iter().flat_map(|byte| [byte >> 4, byte & 0xf]);
        digits.map(|digit| b"0123456789abcdef"[usize::from(digit)]).collect()
    }

    pub(crate) fn has_signed(&self, message: &[u8], signature: &[u8]) -> bool {
        verify_slices_are_equal(&self.signature(message), signature).is_ok()
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Secret").finish_non_exhaustive()
    }
}

/// The secrets that appends have been told. One that is out of date or forgotten costs its readers a fetch.
#[derive(Debug, Default)]
pub(crate) struct KnownSecrets(Mutex<HashMap<ShardKey, Arc<Secret>>>);

impl KnownSecrets {
    pub(crate) fn get(&self, shard: &ShardKey) -> Option<Arc<Secret>> {
        self.lock().get(shard).cloned()
    }

    pub(crate) fn set(&self, shard: &ShardKey, secret: Option<Secret>) {
        let mut known = self.lock();
        if known.len() >= KNOWN_SECRETS {
            known.clear();
        }
        match secret {
            Some(secret) => known.insert(shard.clone(), Arc::new(secret)),
            None => known.remove(shard),
        };
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<ShardKey, Arc<Secret>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
