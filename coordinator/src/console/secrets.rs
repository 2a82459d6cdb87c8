//! Maps random, expiring secrets to values. They are held in memory, so a restart invalidates them.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use anyhow::{Context, Result};
use jiff::Timestamp;
use myrmex_support::lock_mutex;

/// Values and expiry times, keyed by the hash of the secret so that lookup timing does not leak it.
type SecretMap<T> = HashMap<blake3::Hash, (T, Timestamp)>;

pub struct SecretStore<T>(Mutex<SecretMap<T>>);

impl<T> Default for SecretStore<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T: Clone> SecretStore<T> {
    /// Locks the map and removes expired entries. Uses the wall clock, which also advances during suspend.
    fn lock_unexpired(&self) -> MutexGuard<'_, SecretMap<T>> {
        let mut entries = lock_mutex(&self.0);
        let now = Timestamp::now();
        entries.retain(|_, (_, expires_at)| now < *expires_at);
        entries
    }

    pub fn issue_secret(&self, value: T, lifetime: Duration) -> Result<String> {
        let secret = myrmex_support::generate_random_hex::<32>()?;
        let expires_at = Timestamp::now()
            .checked_add(lifetime)
            .ok()
            .context("the secret's lifetime exceeds the range of timestamps")?;
        self.lock_unexpired().insert(blake3::hash(secret.as_bytes()), (value, expires_at));
        Ok(secret)
    }

    pub fn find_value(&self, secret: &str) -> Option<T> {
        self.lock_unexpired().get(&blake3::hash(secret.as_bytes())).map(|(value, _)| value.clone())
    }

    pub fn consume_secret(&self, secret: &str) -> Option<T> {
        self.lock_unexpired().remove(&blake3::hash(secret.as_bytes())).map(|(value, _)| value)
    }

    pub fn is_empty(&self) -> bool {
        self.lock_unexpired().is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secret_is_valid_until_consumed_or_expired() {
        let secrets = SecretStore::default();
        let [fresh, stale] =
            [3600, 0].map(|lifetime| secrets.issue_secret(lifetime, Duration::from_secs(lifetime)).unwrap());
        assert_eq!(
            [&fresh, &stale, &fresh[1..]].map(|secret: &str| secrets.find_value(secret)),
            [Some(3600), None, None]
        );
        assert_eq!([secrets.consume_secret(&fresh), secrets.consume_secret(&fresh)], [Some(3600), None]);
        assert!(secrets.is_empty());
    }
}
