//! The coordinator's own part of an erasure: its record, its audit lines, and the purge of its store.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use myrmex_model::redaction::Redactor;
use myrmex_model::vehicle::Pseudonym;
use myrmex_proto::SealedErasure;
use myrmex_support::audit_log;
use serde_json::json;

use crate::cluster::coordinator::Coordinator;
use crate::jobs::has_ended;
use crate::jobs::vehicle_requests::SiteOutcomes;

/// Interval at which an erasure checks whether a reader of the store has finished.
const FLUSH_INTERVAL: Duration = Duration::from_millis(200);

impl Coordinator {
    /// Makes `erasure` pending at all sites, and returns its number. Blocks, and jobs must be paused.
    pub(super) fn begin_erasure(&self, erasure: &SealedErasure, reason: &str) -> Result<u64> {
        let number = self.store.insert_erasure(erasure, reason, &self.list_node_names())?;
        self.suspend_pending_sites()?;
        let SealedErasure { id, operator, vehicle_count, .. } = erasure;
        let details = json!({ "erasure": number, "id": id, "operator": operator, "reason": reason, "vehicles": vehicle_count });
        audit_log::append_event(&self.data_directory, "forget", details)?;
        tracing::info!(erasure = number, operator, "erasure started");
        Ok(number)
    }

    /// Purges `ids` and the pseudonyms in `outcomes` from the store, and then stores the outcomes. Jobs must be
    /// paused, so that none stores a result meanwhile.
    pub(super) async fn complete_erasure(
        self: &Arc<Self>,
        number: u64,
        ids: &[String],
        outcomes: SiteOutcomes,
    ) -> Result<()> {
        let pseudonyms = outcomes.values().flatten().flat_map(|report| &report.pseudonyms);
        let redactor = Redactor::new(ids, pseudonyms.copied().map(Pseudonym));
        let jobs = self.run_blocking(move |this| this.purge_store(number, &redactor)).await?;
        while !self.run_blocking(|this| this.store.try_flush_deletions()).await? {
            tokio::time::sleep(FLUSH_INTERVAL).await;
        }
        self.run_blocking(move |this| {
            let list_sites = |is_confirmed: bool| -> Vec<&String> {
                outcomes.iter().filter(|(_, outcome)| outcome.is_ok() == is_confirmed).map(|(site, _)| site).collect()
            };
            let details =
                json!({ "erasure": number, "confirmed": list_sites(true), "failed": list_sites(false), "jobs": jobs });
            audit_log::append_event(&this.data_directory, "erased", details)?;
            for (site, outcome) in &outcomes {
                this.store.complete_site_erasure(number, site, outcome)?;
                tracing::info!(erasure = number, site, error = outcome.as_ref().err(), "erasure ended at a site");
            }
            this.store.try_flush_deletions()?;
            this.suspend_pending_sites().map(drop)
        })
        .await
    }

    /// Returns the jobs that held a vehicle of `redactor`. Those that had not ended are cancelled.
    fn purge_store(&self, number: u64, redactor: &Redactor) -> Result<Vec<u64>> {
        let jobs = self.store.list_jobs_with_vehicles(redactor)?;
        for &job in &jobs {
            if !has_ended(&self.store.get_job(job)?) {
                self.queue.cancel_job(job, &format!("erasure {number}"))?;
            }
        }
        self.store.purge_jobs(number, &jobs, redactor)?;
        audit_log::mask_vehicles(&self.data_directory, redactor)?;
        Ok(jobs)
    }
}
