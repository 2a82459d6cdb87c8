//! Executes one job, locally or on a cluster: the stage requests rounds, and the sites reply.
//!
//! A stage is a function of its partials. A job therefore resumes by replaying the stage on the partials
//! in the journal, and continues without a site by restarting on the remaining sites.

mod config;
mod errors;
mod job_result;
pub mod progress;
mod round;
mod site_validation;
mod stage_thread;

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Result, anyhow};
use myrmex_engine::{Convergence, Disclosure, StageOutput};
use myrmex_model::codec::PROTOCOL_VERSION;
use myrmex_net::framing::Assignment;
use myrmex_net::hub::Hub;
use myrmex_net::reply::Reply;
use myrmex_net::run_blocking;
use myrmex_proto::{Role, RoundEntry, SiteRound, SiteState};
use tokio::sync::watch;
use tokio::time::Instant;

use crate::result::{SiteSummary, Summary};
use crate::store::Store;
pub use config::JobConfig;
use errors::SiteChanged;
pub use errors::SitesUnavailable;
pub use job_result::JobResult;
use round::RoundDispatcher;
use site_validation::SiteMetadata;
use stage_thread::{StageEvent, StageThread};

/// Maximum number of restarts caused by [`SiteChanged`].
const MAX_RESTARTS: u32 = 3;

pub struct JobDriver {
    hub: Arc<Hub>,
    config: JobConfig,
    journal: Option<Arc<Store>>,
    /// The finished rounds, followed by the current one.
    rounds: watch::Sender<Vec<RoundEntry>>,
    offline_since: BTreeMap<String, Instant>,
}

impl JobDriver {
    pub fn new(
        hub: Arc<Hub>,
        config: JobConfig,
        journal: Option<Arc<Store>>,
        rounds: watch::Sender<Vec<RoundEntry>>,
    ) -> Self {
        Self { hub, config, journal, rounds, offline_since: BTreeMap::new() }
    }

    pub async fn run_job(mut self) -> Result<(StageOutput, Summary)> {
        let job = self.config.job.number;
        let journal = self.journal.clone();
        let mut missing = BTreeMap::new();
        let mut restart_count = 0;
        if let Some(store) = journal.clone() {
            missing = run_blocking(move || store.get_missing_sites(job)).await?;
        }
        loop {
            self.config.sites.retain(|site| !missing.contains_key(site));
            let error = match self.run_attempt().await {
                Ok((output, summary)) => return Ok((output, summary.with_missing_sites(missing))),
                Err(error) => error,
            };
            match error.downcast_ref() {
                Some(SitesUnavailable(unavailable))
                    if self.config.allow_partial && unavailable.len() < self.config.sites.len() =>
                {
                    missing.extend(unavailable.clone());
                }
                None if error.is::<SiteChanged>() && restart_count < MAX_RESTARTS => restart_count += 1,
                _ => return Err(error),
            }
            tracing::warn!(job, cause = %error, "job restarted");
            if let Some(store) = journal.clone() {
                let missing = missing.clone();
                run_blocking(move || store.restart_job(job, &missing)).await?;
            }
        }
    }

    async fn run_attempt(&mut self) -> Result<(StageOutput, Summary)> {
        let job = self.config.job.clone();
        let stage = self.hub.registry.get_stage(&job.stage)?;
        let params = serde_json::from_str::<serde_json::Value>(&job.params)?;
        self.rounds.send_replace(Vec::new());
        let mut assignment =
            Assignment { sites: self.config.sites.iter().cloned().collect(), steps: Vec::new(), job };
        let replies = self.execute_round(&assignment, 1, &BTreeMap::new()).await?;
        let sites = site_validation::validate_sites(
            replies.iter().flat_map(|reply| &reply.response.covered),
            &serde_json::from_str(&assignment.job.filter)?,
        )?;
        self.validate_relay_parts(&sites)?;
        assignment.sites.retain(|site| sites[site].coverage.records > 0);

        // On a cluster, records are disclosed only by an explicitly requested reveal.
        let max_disclosure = assignment.sites.iter().map(|site| sites[site].max_disclosure).min();
        let allowed = max_disclosure.filter(|_| !self.config.owns_records).unwrap_or(Disclosure::Records);
        let thread = StageThread::spawn(stage, params.clone(), allowed)?;
        let mut disclosures = vec![Disclosure::Aggregates];
        let output = loop {
            let round = match thread.next_event().await? {
                StageEvent::RoundRequested(round) => round,
                StageEvent::Converging(convergence) => {
                    self.record_convergence(convergence);
                    continue;
                }
                StageEvent::Done(output) => break *output?,
            };
            assignment.steps.push((round.phase.into(), round.broadcast.into()));
            let replies = self.execute_round(&assignment, round.number, &sites).await?;
            thread.send_partials(replies.into_iter().filter_map(|reply| reply.partial).collect())?;
            if !self.hub.registry.get_phase(stage.name, round.phase)?.is_stateful {
                assignment.steps.pop();
            }
            disclosures.push(round.disclosure);
        };
        let rounds =
            disclosures[1..].iter().filter(|disclosure| **disclosure != Disclosure::Records).count() as u32;
        let key = assignment.sites.first().map(|site| sites[site].key.clone());
        let mut summary =
            Summary::new(stage.name, params, rounds, self.build_site_summaries(sites, &disclosures), &output);
        summary.filter = serde_json::from_str(&assignment.job.filter)?;
        let identifies_vehicles =
            |disclosure: &Disclosure| matches!(disclosure, Disclosure::VehicleSummaries | Disclosure::Places);
        summary.pseudonyms = !self.config.owns_records && disclosures.iter().any(identifies_vehicles);
        summary.key = key.filter(|_| summary.pseudonyms);
        summary.pseudonym_epoch = (!self.config.owns_records).then_some(assignment.job.pseudonym_epoch);
        Ok((output, summary))
    }

    fn record_convergence(&self, Convergence { measure, value, goal }: Convergence) {
        self.rounds.send_modify(|rounds| {
            if let Some(round) = rounds.last_mut() {
                round.convergence = Some(myrmex_proto::Convergence { measure: measure.into(), value, goal });
            }
        });
    }

    /// Validates the `--part` nodes of each relay. A relay is skipped if the job selects only some of its nodes.
    fn validate_relay_parts(&self, sites: &BTreeMap<String, SiteMetadata>) -> Result<()> {
        let mut by_relay = BTreeMap::<String, Vec<String>>::new();
        for node in self.hub.list_members().into_iter().filter(|member| member.role() == Role::Node) {
            by_relay.entry(node.via).or_default().push(node.name);
        }
        let mut fully_selected = by_relay
            .values()
            .filter(|nodes| !self.config.owns_records && nodes.iter().all(|node| sites.contains_key(node)));
        fully_selected.try_for_each(|nodes| {
            site_validation::validate_parts(nodes.iter().map(|node| (node, &sites[node])))
        })
    }

    /// Returns the replies of a round: from the journal if it has the same digest, otherwise from the sites.
    async fn execute_round(
        &mut self,
        assignment: &Assignment,
        number: u32,
        sites: &BTreeMap<String, SiteMetadata>,
    ) -> Result<Vec<Reply>> {
        let job = assignment.job.number;
        let step = self.rounds.borrow().len() as u32;
        let phase = assignment.get_phase_name();
        let request_key =
            format!("{PROTOCOL_VERSION} {:?} {:?}", assignment.sites, assignment.compute_digests().last());
        let digest = blake3::hash(request_key.as_bytes()).to_string();
        if let Some(store) = self.journal.clone() {
            let digest = digest.clone();
            let phase = self.hub.get_last_phase(assignment)?;
            if let Some((entry, replies)) =
                run_blocking(move || store.load_round(job, step, &digest, phase)).await?
            {
                tracing::info!(job, step, phase = entry.phase, "round loaded from the journal");
                self.rounds.send_modify(|rounds| rounds.push(entry));
                return Ok(replies);
            }
        }

        tracing::info!(job, step, phase, round = number, "round started");
        let initial_status = |name: &String| SiteRound {
            name: name.clone(),
            state_name: SiteState::Offline.name().into(),
            records: sites.get(name).map_or(0, |site| site.coverage.records),
            ..SiteRound::default()
        };
        let entry = RoundEntry {
            step,
            phase: phase.into(),
            round: number,
            sites: assignment.sites.iter().map(initial_status).collect(),
            ..RoundEntry::default()
        };
        self.rounds.send_modify(|rounds| rounds.push(entry));
        let dispatcher = RoundDispatcher {
            hub: &self.hub,
            config: &self.config,
            rounds: &self.rounds,
            offline_since: &mut self.offline_since,
        };
        let mut replies = dispatcher.collect_replies(assignment).await?;
        let mut reports = replies.iter().flat_map(|reply| &reply.response.covered);
        if let Some(report) = reports.find(|report| {
            sites
                .get(&report.name)
                .is_some_and(|site| site.snapshot_fingerprint != report.snapshot_fingerprint)
        }) {
            return Err(SiteChanged(report.name.clone()).into());
        }
        if let Some(store) = self.journal.clone() {
            let entry = self
                .rounds
                .borrow()
                .last()
                .cloned()
                .ok_or_else(|| anyhow!("job {job} has no round entry for step {step}"))?;
            replies =
                run_blocking(move || store.save_round(job, &entry, &digest, &replies).map(|()| replies))
                    .await?;
        }
        tracing::info!(job, step, phase, round = number, "round finished");
        Ok(replies)
    }

    /// `disclosures` has the disclosure level of each step.
    fn build_site_summaries(
        &self,
        sites: BTreeMap<String, SiteMetadata>,
        disclosures: &[Disclosure],
    ) -> Vec<SiteSummary> {
        let rounds = self.rounds.borrow();
        let summary = |(name, SiteMetadata { coverage, min_vehicles, .. }): (String, SiteMetadata)| {
            let bytes = |is_reveal: bool| {
                let rounds = rounds
                    .iter()
                    .zip(disclosures)
                    .filter(|(_, disclosure)| (**disclosure == Disclosure::Records) == is_reveal);
                let statuses =
                    rounds.flat_map(|(round, _)| &round.sites).filter(|status| status.name == name);
                statuses.fold(0, |sum, status| status.bytes.saturating_add(sum))
            };
            SiteSummary {
                bytes_sent: bytes(false),
                bytes_revealed: bytes(true),
                name,
                min_vehicles,
                coverage,
            }
        };
        sites.into_iter().map(summary).collect()
    }
}
