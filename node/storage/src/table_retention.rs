//! Deletes the site tables of jobs at the end of their retention.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use jiff::{SignedDuration, Timestamp};
use myrmex_support::secure_fs::{self, OverwritePolicy};

use crate::derived_files::list_table_directories;

/// Holds the time at which a job wrote its tables, which a copy preserves, unlike a modification time. Tables
/// of a release without retention lack it.
const TIMESTAMP_FILE: &str = ".written";

/// Starts the retention of the tables in `job_directory`.
pub fn start_table_retention(job_directory: &Path) -> Result<()> {
    let time = Timestamp::now().to_string();
    secure_fs::write_atomically(
        &job_directory.join(TIMESTAMP_FILE),
        time.as_bytes(),
        OverwritePolicy::Replace,
    )
}

/// Deletes the tables that are older than `retention`, and returns the names of their directories. Tables
/// without a timestamp are deleted only if `includes_old_tables`, by their modification time.
pub fn expire_tables(
    data_directory: &Path,
    retention: SignedDuration,
    includes_old_tables: bool,
) -> Result<Vec<String>> {
    let mut expired = Vec::new();
    for directory in list_table_directories(data_directory)? {
        let timestamp_file = directory.join(TIMESTAMP_FILE);
        let stored = fs::read_to_string(&timestamp_file).ok().and_then(|text| text.trim().parse().ok());
        let written: Timestamp = match stored {
            Some(written) => written,
            None if includes_old_tables => directory.metadata()?.modified()?.try_into()?,
            None => continue,
        };
        if Timestamp::now().duration_since(written) >= retention {
            fs::remove_dir_all(&directory)
                .with_context(|| format!("cannot delete {}", directory.display()))?;
            expired.extend(directory.file_name().map(|name| name.display().to_string()));
        }
    }
    Ok(expired)
}
