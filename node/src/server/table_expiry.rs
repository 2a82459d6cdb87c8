//! Enforces the policy's retention of site tables while the node serves.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use jiff::SignedDuration;
use myrmex_engine::Registry;
use myrmex_net::{format_error_chain, run_blocking};
use serde_json::json;

use crate::policy::{Policy, audit};

const EXPIRY_INTERVAL: Duration = Duration::from_secs(3600);

/// Never returns. A failure is logged, and retried in the next interval.
pub(super) async fn enforce_table_retention(data_directory: PathBuf, registry: Arc<Registry>) -> Result<()> {
    loop {
        let (data_directory, registry) = (data_directory.clone(), registry.clone());
        if let Err(error) = run_blocking(move || expire_tables(&data_directory, &registry)).await {
            tracing::warn!(error = format_error_chain(&error), "cannot expire site tables");
        }
        tokio::time::sleep(EXPIRY_INTERVAL).await;
    }
}

fn expire_tables(data_directory: &Path, registry: &Registry) -> Result<()> {
    let Policy { table_days, expire_old_tables, .. } = Policy::read_from_directory(data_directory, registry)?;
    if table_days == 0 {
        return Ok(());
    }
    let retention = SignedDuration::from_hours(24 * i64::from(table_days));
    let tables = myrmex_storage::expire_tables(data_directory, retention, expire_old_tables)?;
    if !tables.is_empty() {
        audit::append_shard_event(data_directory, "expired", json!({ "tables": tables }))?;
        tracing::info!(job_count = tables.len(), "site tables expired");
    }
    Ok(())
}
