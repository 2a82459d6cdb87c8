//! The normal form of vehicle ids, and the pseudonyms under which ids leave a site.

use std::fmt;
use std::hash::Hasher;

use serde::{Deserialize, Serialize};
use siphasher::sip::SipHasher24;

use crate::pseudonym_epoch::PseudonymEpoch;
pub use crate::spelling::normalise_plate;

/// A vehicle's identifier at the coordinator. It is equal at all sites that share a key, within one epoch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Pseudonym(pub u64);

impl fmt::Display for Pseudonym {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "v{:016x}", self.0)
    }
}

impl std::str::FromStr for Pseudonym {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let digits = text.strip_prefix(['v', 'V']).filter(|digits| digits.len() == 16);
        let number = digits.and_then(|digits| u64::from_str_radix(digits, 16).ok());
        number.map(Self).ok_or("give a pseudonym from a result, such as v03f9a1c27be45d80")
    }
}

/// The secret key that sites share and the coordinator does not have.
#[derive(Clone)]
pub struct PseudonymKey([u8; 32]);

impl PseudonymKey {
    pub const fn new(secret: [u8; 32]) -> Self {
        Self(secret)
    }

    /// Returns a digest that identifies the key without disclosing it.
    pub fn fingerprint(&self) -> String {
        blake3::Hash::from(blake3::derive_key("myrmex key fingerprint", &self.0)).to_hex()[..16].to_owned()
    }

    /// Returns the key of the pseudonyms and per-vehicle secrets of `epoch`.
    pub fn derive_epoch_key(&self, epoch: PseudonymEpoch) -> Self {
        if epoch == PseudonymEpoch::PERMANENT {
            return self.clone();
        }
        Self(blake3::derive_key("myrmex pseudonym epoch", &[&self.0[..], &epoch.0.to_le_bytes()].concat()))
    }

    /// Returns the secret with which sites encrypt ids for each other.
    pub fn derive_sealing_secret(&self) -> [u8; 32] {
        blake3::derive_key("myrmex sealed ids", &self.0)
    }

    pub fn pseudonymise_plate(&self, read: &str) -> Plate {
        let hash = blake3::keyed_hash(&self.0, normalise_plate(read).as_bytes());
        let read_word =
            |offset: usize| u64::from_le_bytes(std::array::from_fn(|byte| hash.as_bytes()[offset + byte]));
        Plate {
            read: read.into(),
            vehicle: Pseudonym(read_word(0)),
            read_pseudonym: Pseudonym(read_word(0)),
            secret: VehicleSecret(read_word(8)),
            is_misread: false,
        }
    }
}

/// One spelling of an id, and the vehicle that it is attributed to.
#[derive(Clone, Debug)]
pub struct Plate {
    pub read: Box<str>,
    pub vehicle: Pseudonym,
    /// The pseudonym of `read`, which no correction changes.
    pub read_pseudonym: Pseudonym,
    /// Whether the job has corrected it, so that `vehicle` belongs to another id than `read`.
    pub is_misread: bool,
    pub secret: VehicleSecret,
}

/// A per-vehicle secret. It is equal at all sites that share a key, and never leaves a site.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct VehicleSecret(u64);

impl VehicleSecret {
    /// Derives a token that is equal for one vehicle and one `context`. Tokens of different contexts cannot
    /// be linked without the secret.
    #[inline]
    pub fn derive_token(self, context: &[i64]) -> u64 {
        // SipHash is a fast keyed function for short inputs, and a job derives millions of tokens.
        let mut hasher = SipHasher24::new_with_keys(self.0, 0);
        context.iter().for_each(|word| hasher.write(&word.to_le_bytes()));
        hasher.finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pseudonym_depends_on_normalised_plate_and_key() {
        let (key, other_key) = (PseudonymKey::new([1; 32]), PseudonymKey::new([2; 32]));
        assert_eq!(
            key.pseudonymise_plate("苏A·12b45").vehicle,
            key.pseudonymise_plate("苏Ａ １２Ｂ４５").vehicle
        );
        assert_ne!(key.pseudonymise_plate("001").vehicle, key.pseudonymise_plate("1").vehicle);
        assert_ne!(key.pseudonymise_plate("1-23").vehicle, key.pseudonymise_plate("12-3").vehicle);
        assert_ne!(key.pseudonymise_plate("001").vehicle, other_key.pseudonymise_plate("001").vehicle);
    }
}
