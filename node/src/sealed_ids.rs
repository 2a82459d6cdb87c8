//! Encrypts vehicle ids under the sites' key, so that the coordinator can store them for a job or an
//! offline site without being able to read them or to test a guess.

use anyhow::{Context, Result};
use aws_lc_rs::aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use myrmex_model::vehicle::PseudonymKey;
use myrmex_support::generate_random_bytes;

/// The plaintext is padded to a multiple of this, which hides the length of an id.
const PADDING_BYTES: usize = 64;

/// The `context` of the ids in a job's parameters. They are sealed under the key of the job's epoch.
pub const JOB_CONTEXT: &str = "job parameters";

fn create_cipher(key: &PseudonymKey) -> Result<LessSafeKey> {
    Ok(LessSafeKey::new(UnboundKey::new(&AES_256_GCM, &key.derive_sealing_secret())?))
}

/// Returns a random nonce followed by the ciphertext, which opens only with the same `context`, such as
/// the id of an erasure.
pub fn seal_ids(key: &PseudonymKey, context: &str, ids: &[String]) -> Result<Vec<u8>> {
    let mut buffer = serde_json::to_vec(ids)?;
    buffer.resize(buffer.len().next_multiple_of(PADDING_BYTES), b' ');
    let nonce = generate_random_bytes::<NONCE_LEN>()?;
    create_cipher(key)?.seal_in_place_append_tag(
        Nonce::assume_unique_for_key(nonce),
        Aad::from(context),
        &mut buffer,
    )?;
    Ok([&nonce[..], &buffer].concat())
}

pub fn open_ids(key: Option<&PseudonymKey>, context: &str, sealed: &[u8]) -> Result<Vec<String>> {
    let open = || {
        let (nonce, ciphertext) = sealed.split_first_chunk::<NONCE_LEN>()?;
        let mut buffer = ciphertext.to_vec();
        let nonce = Nonce::assume_unique_for_key(*nonce);
        let plaintext =
            create_cipher(key?).ok()?.open_in_place(nonce, Aad::from(context), &mut buffer).ok()?;
        serde_json::from_slice(plaintext).ok()
    };
    open().context("it lacks the pseudonym key under which the ids were sealed")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sealed_ids_open_only_with_their_key_and_context() {
        let (key, ids) = (PseudonymKey::new([1; 32]), ["AB 123".to_owned()]);
        let sealed = seal_ids(&key, "first", &ids).unwrap();
        assert_eq!(open_ids(Some(&key), "first", &sealed).unwrap(), ids);
        assert_ne!(seal_ids(&key, "first", &ids).unwrap(), sealed);
        assert!(open_ids(Some(&key), "second", &sealed).is_err());
        assert!(open_ids(Some(&PseudonymKey::new([2; 32])), "first", &sealed).is_err());
        assert!(open_ids(None, "first", &sealed).is_err());
    }
}
