//! The names of the files and directories in a shard.

use std::path::Path;

use anyhow::{Result, ensure};

pub const CATALOGUE_FILE: &str = "catalogue.sqlite";
pub const CHUNKS_DIRECTORY: &str = "chunks";
pub(crate) const STAGING_DIRECTORY: &str = "staging";
pub const REJECTED_DIRECTORY: &str = "rejected";
/// Contains the damaged chunks that the catalogue no longer lists.
pub(crate) const QUARANTINE_DIRECTORY: &str = "quarantine";
/// Contains one directory for each job that has written tables at the site.
pub const TABLES_DIRECTORY: &str = "tables";

pub fn ensure_shard(directory: &Path) -> Result<()> {
    ensure!(is_shard(directory), "there is no shard in {}", directory.display());
    Ok(())
}

pub fn is_shard(directory: &Path) -> bool {
    directory.join(CATALOGUE_FILE).is_file()
}
