//! The cluster's erasures that this site has run, from which a restored coordinator repeats those that its
//! backup lacks.

use std::io::ErrorKind;
use std::path::Path;

use anyhow::{Context, Result};
use myrmex_proto::{SealedErasure, SealedErasureList};
use myrmex_support::secure_fs::{self, OverwritePolicy};
use prost::Message;

/// A [`SealedErasureList`].
const HISTORY_FILE: &str = "erasures.pb";

pub fn read_erasures(data_directory: &Path) -> Result<Vec<SealedErasure>> {
    let path = data_directory.join(HISTORY_FILE);
    let read = || match std::fs::read(&path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
        bytes => anyhow::Ok(SealedErasureList::decode(&bytes?[..])?.erasures),
    };
    read().with_context(|| format!("cannot read {}", path.display()))
}

/// Does nothing if the history has an erasure with the same id. Calls must not overlap.
pub fn add_erasure(data_directory: &Path, erasure: SealedErasure) -> Result<()> {
    let mut erasures = read_erasures(data_directory)?;
    if erasures.iter().any(|stored| stored.id == erasure.id) {
        return Ok(());
    }
    erasures.push(erasure);
    let bytes = SealedErasureList { erasures }.encode_to_vec();
    secure_fs::write_atomically(&data_directory.join(HISTORY_FILE), &bytes, OverwritePolicy::Replace)
}
