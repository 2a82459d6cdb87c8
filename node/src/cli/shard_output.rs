//! The output that the commands that change a shard have in common.

use std::path::Path;

use anyhow::{Context, Result};
use myrmex_support::terminal;
use serde_json::Value;

use crate::policy::audit;

/// Prints `message`, followed by what the shard in `data` holds.
pub fn print_with_coverage(data: &Path, message: &str) -> Result<()> {
    let coverage = myrmex_storage::compute_coverage(&myrmex_storage::read_manifest(data)?);
    terminal::print_stdout(&format!("{message}The shard holds {coverage}"))
}

/// Appends a committed change to the audit log.
pub fn log_change(data: &Path, event: &str, details: Value) -> Result<()> {
    audit::append_shard_event(data, event, details)
        .with_context(|| format!("the {event} is committed, but not logged"))
}
