//! The file that holds the sites' pseudonym key: 64 hexadecimal digits.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use myrmex_model::vehicle::PseudonymKey;

use crate::secure_fs::{self, OverwritePolicy};

/// The default name of the key file in a node's data directory.
pub const DEFAULT_FILE_NAME: &str = "pseudonym.key";

/// The key for runs in which no pseudonym leaves the process. It is constant, to make results reproducible.
pub const LOCAL_KEY: PseudonymKey = PseudonymKey::new([0; 32]);

pub fn generate_key_file(path: &Path) -> Result<()> {
    ensure!(!path.exists(), "{} exists already, and a new key would change every pseudonym", path.display());
    let digits = crate::random::generate_random_hex::<32>()?;
    secure_fs::write_atomically(path, format!("{digits}\n").as_bytes(), OverwritePolicy::Refuse)
}

/// Whether users other than the owner can read a file. Group access to a file of root does not count, since
/// that is how Kubernetes (`fsGroup`) and systemd (`LoadCredential`) hand a secret to a service.
fn is_readable_by_others(mode: u32, owner_uid: u32) -> bool {
    mode & 0o004 != 0 || (mode & 0o040 != 0 && owner_uid != 0)
}

/// Reads the key, and fails if other users can read its file.
pub fn read_key(path: &Path) -> Result<PseudonymKey> {
    let read = || {
        let text = std::fs::read_to_string(path)?;
        let secret = blake3::Hash::from_hex(text.trim_start_matches('\u{feff}').trim());
        let secret = secret.ok().context("the file was not created by `myrmex-node keygen`")?;
        let metadata = path.metadata()?;
        ensure!(
            !is_readable_by_others(metadata.mode(), metadata.uid()),
            "other users can read it (mode {:04o}): run `chmod 600 {}`, or give a Kubernetes secret `defaultMode: 0440`",
            metadata.mode() & 0o777,
            path.display()
        );
        anyhow::Ok(PseudonymKey::new(*secret.as_bytes()))
    };
    read().with_context(|| format!("cannot read the pseudonym key in {}", path.display()))
}

#[cfg(test)]
mod tests {
    use super::is_readable_by_others;

    #[test]
    fn group_access_is_accepted_only_on_a_file_of_root() {
        let check_modes = |uid| [0o400, 0o600, 0o440, 0o604].map(|mode| is_readable_by_others(mode, uid));
        assert_eq!(check_modes(0), [false, false, false, true]);
        assert_eq!(check_modes(1000), [false, false, true, true]);
    }
}
