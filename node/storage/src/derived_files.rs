//! Deletes the files outside the catalogue that hold copies of records.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::aggregate_cache;
use crate::layout::{QUARANTINE_DIRECTORY, TABLES_DIRECTORY};

/// Returns the directory of each job that has site tables.
pub(crate) fn list_table_directories(directory: &Path) -> Result<Vec<PathBuf>> {
    let entries =
        directory.join(TABLES_DIRECTORY).read_dir().into_iter().flatten().collect::<Result<Vec<_>, _>>()?;
    let jobs = entries.iter().filter(|entry| entry.file_name().as_encoded_bytes().starts_with(b"job-"));
    Ok(jobs.map(fs::DirEntry::path).collect())
}

/// Deletes the cached aggregates and the site tables, and returns the number of jobs that had tables. Call it
/// before a commit that removes records, so that a failure cannot leave copies of them.
pub(crate) fn remove_derived_files(directory: &Path) -> Result<usize> {
    let jobs = list_table_directories(directory)?;
    jobs.iter().try_for_each(fs::remove_dir_all)?;
    aggregate_cache::clear_cache(directory).context("cannot delete the cached aggregates")?;
    Ok(jobs.len())
}

/// Deletes all quarantined chunks, which cannot be filtered, and returns their number.
pub(crate) fn remove_quarantined_files(directory: &Path) -> Result<usize> {
    let quarantine = directory.join(QUARANTINE_DIRECTORY);
    let file_count = quarantine.read_dir().map_or(0, Iterator::count);
    match fs::remove_dir_all(&quarantine) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(0),
        removed => {
            removed.map(|()| file_count).with_context(|| format!("cannot delete {}", quarantine.display()))
        }
    }
}
