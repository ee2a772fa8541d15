//! Password hashes: Argon2id, with its costs stored beside each hash so that they can be raised later.

use argon2::{Algorithm, Argon2, Params, Version};
use aws_lc_rs::{constant_time, hmac};
use serde::{Deserialize, Serialize};

use crate::allocator;

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct PasswordHash {
    memory_kib: u32,
    passes: u32,
    salt: [u8; 16],
    hash: [u8; 32],
}

impl PasswordHash {
    /// Blocks for tens of milliseconds.
    pub(super) fn of(password: &str) -> Result<Self, argon2::Error> {
        let mut new = Self::unmatched();
        new.hash = new.derive(password)?;
        Ok(new)
    }

    /// A hash that no password matches, and that costs as much to check as any other.
    pub(super) fn unmatched() -> Self {
        Self {
            memory_kib: Params::DEFAULT_M_COST,
            passes: Params::DEFAULT_T_COST,
            salt: random_bytes(),
            hash: random_bytes(),
        }
    }

    /// Blocks for tens of milliseconds.
    pub(super) fn matches(&self, password: &str) -> bool {
        self.derive(password)
            .is_ok_and(|hash| constant_time::verify_slices_are_equal(&hash, &self.hash).is_ok())
    }

    /// A quick digest of a password together with this hash, so that it stops matching once the password changes.
    pub(super) fn digest(&self, key: &hmac::Key, name: &str, password: &str) -> [u8; 32] {
        let parts = [&self.hash[..], &name.len().to_le_bytes(), name.as_bytes(), password.as_bytes()];
        hmac::sign(key, &parts.concat()).as_ref().try_into().expect("SHA-256 has 32 bytes")
    }

    fn derive(&self, password: &str) -> Result<[u8; 32], argon2::Error> {
        let params = Params::new(self.memory_kib, self.passes, 1, None)?;
        let mut hash = [0; 32];
        let argon2 = Argon2::new(Algorithm::Argon2id, Version::V0x13, params);
        argon2.hash_password_into(password.as_bytes(), &self.salt, &mut hash)?;
        allocator::give_back();
        Ok(hash)
    }
}

pub(crate) fn random_bytes<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    aws_lc_rs::rand::fill(&mut bytes).expect("the operating system gives random bytes");
    bytes
}
