//! Detects damage to a chunk's file.

use std::path::PathBuf;

use serde::Serialize;

#[derive(Clone, Debug, PartialEq)]
pub struct Checksum {
    pub bytes: u64,
    /// BLAKE3, in hexadecimal.
    pub hash: String,
}

impl Checksum {
    pub(crate) fn from_content(content: &[u8]) -> Self {
        Self { bytes: content.len() as u64, hash: blake3::hash(content).to_string() }
    }

    pub(crate) fn verify_content(&self, content: &[u8]) -> Result<(), Damage> {
        self.verify_size(content.len() as u64)?;
        if *self == Self::from_content(content) { Ok(()) } else { Err(Damage::WrongChecksum) }
    }

    pub(crate) fn verify_size(&self, bytes: u64) -> Result<(), Damage> {
        if bytes == self.bytes { Ok(()) } else { Err(Damage::WrongSize) }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, thiserror::Error)]
#[serde(rename_all = "snake_case")]
pub enum Damage {
    #[error("is missing")]
    Missing,
    #[error("has the wrong size")]
    WrongSize,
    #[error("does not match its checksum")]
    WrongChecksum,
    /// The device reports an I/O error, or a chunk without a checksum does not decode.
    #[error("cannot be read")]
    Unreadable,
}

/// The error of reading a damaged chunk.
#[derive(Debug, thiserror::Error)]
#[error(
    "the chunk {path} {damage}: restore it from a backup, or run `myrmex-node verify --quarantine` at the site \
     and ingest its dates again"
)]
pub struct DamagedChunkError {
    pub path: PathBuf,
    pub damage: Damage,
}
