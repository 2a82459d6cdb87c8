//! Runs a new erasure at the sites that are online: checks the ids, finds their misreads, and erases them.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use myrmex_model::codec;
use myrmex_model::pseudonym_epoch::PseudonymEpoch;
use myrmex_model::record_filter::RecordFilter;
use myrmex_net::format_error_chain;
use myrmex_proto::{ActiveJob, ForgetRequest, JobSpec, SealedErasure, VehicleAction};
use tokio::sync::watch;

use super::SITE_TIMEOUT;
use crate::cluster::coordinator::Coordinator;
use crate::driver::{JobConfig, JobDriver};
use crate::jobs::vehicle_requests::{
    SiteOutcomes, build_vehicle_request, describe_failures, send_vehicle_request,
};

/// How long the search for misreads waits for a site that has disconnected.
const OFFLINE_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) fn build_job_spec(id: &str, operator: &str, reason: &str) -> JobSpec {
    JobSpec {
        id: id.into(),
        stage: "forget".into(),
        operator: operator.into(),
        reason: reason.into(),
        pseudonym_epoch: PseudonymEpoch::from_timestamp(Timestamp::now()).0,
        ..JobSpec::default()
    }
}

/// Fails if every one of `sites` has reported, and an id matches nothing at all of them.
fn ensure_ids_match(ids: &[String], sites: &BTreeSet<String>, checks: &SiteOutcomes) -> Result<()> {
    let reports = || checks.values().flatten();
    let is_unknown = |index: &usize| reports().all(|report| report.matches.get(*index) != Some(&true));
    let unknown_ids: Vec<String> =
        (0..ids.len()).filter(is_unknown).map(|index| format!("{:?}", ids[index])).collect();
    ensure!(
        unknown_ids.is_empty() || reports().count() < sites.len(),
        "no record or rejected row at any site matches {}, so nothing was deleted: correct the id, or give \
         --allow-unknown to erase it from stored results and block it in later ingests",
        unknown_ids.join(", ")
    );
    Ok(())
}

impl Coordinator {
    pub(super) async fn execute_request(
        self: &Arc<Self>,
        request: ForgetRequest,
        operator: String,
    ) -> Result<()> {
        let ForgetRequest { id, vehicles: ids, reason, allow_unknown } = request;
        let job = build_job_spec(&id, &operator, &reason);
        if self.run_blocking(move |this| this.store.find_erasure(&id)).await?.is_some() {
            return Ok(());
        }
        let sites = self.list_node_names();
        ensure!(!sites.is_empty(), "no node has joined yet, so there is nothing to erase");
        let check = build_vehicle_request(&job, VehicleAction::Check, &ids, &[]);
        let checks = send_vehicle_request(&self.hub, &sites, check, None, SITE_TIMEOUT).await?;
        let reports = || checks.values().flatten();
        let sealed_ids = reports().map(|report| report.sealed_ids.clone()).find(|sealed| !sealed.is_empty());
        ensure!(
            sealed_ids.is_some() || (checks.len() == sites.len() && reports().next().is_some()),
            "nothing was deleted, because an erasure needs an online site that allows it and has the pseudonym key: {}",
            describe_failures(&sites, &checks)
        );
        if !allow_unknown {
            ensure_ids_match(&ids, &sites, &checks)?;
        }

        let _pause = self.queue.pause_jobs().await;
        let sites_with_passes =
            checks.iter().filter(|(_, outcome)| outcome.as_ref().is_ok_and(|report| report.has_passes));
        let search =
            self.search_misreads(&job, sites_with_passes.map(|(site, _)| site.clone()).collect()).await;
        self.hub.set_active_job(ActiveJob { job_id: Some(String::new()) });
        let (searched_sites, misread_pairs) = search.unwrap_or_else(|error| {
            tracing::warn!(
                error = format_error_chain(&error),
                "each site searches only its own passes for misreads"
            );
            Default::default()
        });

        let sealed_ids = sealed_ids.unwrap_or_default();
        let request = build_vehicle_request(&job, VehicleAction::Erase, &ids, &sealed_ids);
        let erasure = SealedErasure { id: job.id, operator, vehicle_count: ids.len() as u32, sealed_ids };
        let number = self.run_blocking(move |this| this.begin_erasure(&erasure, &reason)).await?;
        let other_sites = &sites - &searched_sites;
        let (mut outcomes, other_outcomes) = tokio::try_join!(
            send_vehicle_request(
                &self.hub,
                &searched_sites,
                request.clone(),
                Some(misread_pairs),
                SITE_TIMEOUT
            ),
            send_vehicle_request(&self.hub, &other_sites, request, None, SITE_TIMEOUT),
        )?;
        outcomes.extend(other_outcomes);
        self.complete_erasure(number, &ids, outcomes).await
    }

    /// Runs the registry's misread source as a job of which nothing is stored, since a spelling that is rare at
    /// one site may be another vehicle elsewhere. Returns the sites that took part, and the encoded pairs.
    async fn search_misreads(
        self: &Arc<Self>,
        erasure: &JobSpec,
        mut sites: BTreeSet<String>,
    ) -> Result<(BTreeSet<String>, Vec<u8>)> {
        // A site that has just attached may be suspended for an earlier erasure.
        let pending = self.run_blocking(Self::suspend_pending_sites).await?;
        sites.retain(|site| pending.iter().all(|erasure| !erasure.sites.contains(site)));
        // A single site finds the same misreads by itself.
        if sites.len() < 2 {
            return Ok(Default::default());
        }
        let source = self.hub.registry.get_misread_source().context("no stage finds misreads")?;
        let job = JobSpec {
            stage: source.stage.into(),
            params: self.hub.registry.get_stage(source.stage)?.parse(&[])?.to_string(),
            filter: serde_json::to_string(&RecordFilter::default())?,
            ..erasure.clone()
        };
        self.hub.set_active_job(ActiveJob { job_id: Some(job.id.clone()) });
        let config = JobConfig {
            job,
            sites,
            allow_partial: true,
            offline_timeout: OFFLINE_TIMEOUT,
            round_timeout: SITE_TIMEOUT,
            owns_records: false,
        };
        let (output, summary) =
            JobDriver::new(self.hub.clone(), config, None, watch::Sender::default()).run_job().await?;
        let pairs = (source.read_pairs)(&output)?;
        Ok((summary.sites.into_iter().map(|site| site.name).collect(), codec::encode(&pairs)?))
    }
}
