//! The retention options of `myrmex serve`, and the task that enforces them.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use myrmex_model::units::{Milliseconds, Quantity};
use myrmex_net::{format_error_chain, run_blocking};

use crate::store::{RetentionPolicy, Store};

const MIN_RETENTION: Duration = Duration::from_secs(1);
const MAX_EXPIRY_INTERVAL: Duration = Duration::from_secs(60);

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Retention")]
pub struct RetentionOptions {
    /// How long a job's result and rounds are stored after it has ended
    #[arg(long, value_name = "DURATION", default_value = "90d")]
    retention: Quantity<Milliseconds>,

    /// The same for a reveal, which is any job with a reason
    #[arg(long, value_name = "DURATION", default_value = "7d")]
    reveal_retention: Quantity<Milliseconds>,

    /// Also expire results that were stored by a release without retention
    #[arg(long)]
    expire_old_results: bool,
}

impl RetentionOptions {
    pub(super) fn build_policy(&self) -> Result<RetentionPolicy> {
        let validate_duration = |option: &str, value: Quantity<Milliseconds>| {
            let duration = Duration::from_millis(value.amount() as u64);
            ensure!(duration >= MIN_RETENTION, "{option} must be at least {MIN_RETENTION:?}, not {value}");
            Ok(duration)
        };
        Ok(RetentionPolicy {
            results: validate_duration("--retention", self.retention)?,
            reveals: validate_duration("--reveal-retention", self.reveal_retention)?,
            includes_old_results: self.expire_old_results,
        })
    }
}

/// Expires results periodically. A failure is logged, and retried in the next interval.
pub(super) async fn enforce_retention(store: Arc<Store>, policy: RetentionPolicy) -> Infallible {
    let interval = MAX_EXPIRY_INTERVAL.min(policy.results).min(policy.reveals);
    loop {
        let store = store.clone();
        if let Err(error) = run_blocking(move || store.expire_results(policy)).await {
            tracing::warn!(error = format_error_chain(&error), "cannot expire results");
        }
        tokio::time::sleep(interval).await;
    }
}
