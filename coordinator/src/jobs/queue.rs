//! The job queue. Jobs run one at a time, so that each has all cores and memory of every node.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use myrmex_engine::Registry;
use myrmex_model::record_filter::RecordFilter;
use myrmex_net::hub::Hub;
use myrmex_net::{HEARTBEAT_INTERVAL, format_error_chain, membership, run_blocking};
use myrmex_proto::{ActiveJob, JobDetail, JobSpec, JobState, Member, Role, RoundEntry, SubmitRequest};
use tokio::sync::{Mutex, MutexGuard, watch};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::policy_check::check_site_policies;
use super::pseudonyms::pseudonymise_request;
use super::renewal::{prefer_renewed_baseline, queue_renewal};
use crate::driver::JobResult;
use crate::driver::{JobConfig, JobDriver};
use crate::local::embedded::EmbeddedNodes;
use crate::local::sites::ShardSite;
use crate::result::{OutputOptions, PreviousResult, TileServer};
use crate::store::{JobCompletion, Store, WithheldError, is_reveal};

/// Minimum interval between progress responses, since progress changes many times a second.
const PROGRESS_INTERVAL: Duration = Duration::from_millis(150);

/// The nodes that execute jobs.
pub enum JobBackend {
    Cluster(Arc<Hub>),
    /// Embedded nodes on the files of `myrmex console`, whose user owns the records.
    Local(EmbeddedNodes, Vec<ShardSite>),
}

pub struct JobQueue {
    pub store: Arc<Store>,
    pub backend: JobBackend,
    pub tiles: Option<TileServer>,
    /// Results are written to this directory before they are stored.
    scratch: PathBuf,
    running: watch::Sender<Option<RunningJob>>,
    /// Incremented on every change to any job.
    version: watch::Sender<u64>,
    /// Held by the running job until its result is stored, or by whoever has paused the queue.
    execution_lock: Mutex<()>,
    is_pause_requested: watch::Sender<bool>,
}

#[derive(Clone)]
struct RunningJob {
    job: u64,
    rounds: watch::Receiver<Vec<RoundEntry>>,
    cancelled: CancellationToken,
}

pub fn has_ended(detail: &JobDetail) -> bool {
    detail.entry.as_ref().is_none_or(|entry| entry.state().has_ended())
}

/// Expands `names` to node names. A relay selects all nodes below it, and an empty list selects all nodes.
fn resolve_node_names(members: &[Member], names: &[String]) -> Result<BTreeSet<String>> {
    let mut selected: Vec<&Member> = members.iter().filter(|_| names.is_empty()).collect();
    for name in names {
        let member = members.iter().find(|member| member.name == *name && member.role() != Role::Operator);
        selected.push(member.with_context(|| {
            format!("no node or relay named {name} has joined; `myrmex nodes` lists them")
        })?);
        selected.extend(membership::list_descendants(members, name));
    }
    let nodes: BTreeSet<String> =
        selected.iter().filter(|member| member.role() == Role::Node).map(|node| node.name.clone()).collect();
    ensure!(!nodes.is_empty(), "no node has joined yet: add one with `myrmex invite`");
    Ok(nodes)
}

impl JobBackend {
    pub fn registry(&self) -> &Registry {
        match self {
            Self::Cluster(hub) => &hub.registry,
            Self::Local(nodes, _) => &nodes.registry,
        }
    }

    fn select_sites(&self, names: &[String]) -> Result<BTreeSet<String>> {
        let sites = match self {
            Self::Cluster(hub) => return resolve_node_names(&hub.list_members(), names),
            Self::Local(_, sites) => sites,
        };
        let all: BTreeSet<String> = sites.iter().map(|site| site.name.clone()).collect();
        for name in names {
            ensure!(all.contains(name), "there is no site named {name}");
        }
        Ok(if names.is_empty() { all } else { names.iter().cloned().collect() })
    }

    /// Announces the active job, so that nodes drop the state of any other. An empty `job_id` means none.
    fn set_active_job(&self, job_id: &str) {
        if let Self::Cluster(hub) = self {
            hub.set_active_job(ActiveJob { job_id: Some(job_id.into()) });
        }
    }
}

impl JobQueue {
    pub fn new(
        store: Arc<Store>,
        backend: JobBackend,
        tiles: Option<TileServer>,
        scratch: PathBuf,
    ) -> Arc<Self> {
        Arc::new(Self {
            store,
            backend,
            tiles,
            scratch,
            running: watch::Sender::default(),
            version: watch::Sender::default(),
            execution_lock: Mutex::default(),
            is_pause_requested: watch::Sender::default(),
        })
    }

    /// Runs `work` on the blocking thread pool. All synchronous methods of the queue block.
    pub async fn run_blocking<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let this = self.clone();
        run_blocking(move || work(&this)).await
    }

    /// Wakes the queue loop and all clients that follow a job.
    fn notify_change(&self) {
        self.version.send_modify(|version| *version += 1);
    }

    pub async fn submit_job(self: &Arc<Self>, request: SubmitRequest, operator: String) -> Result<u64> {
        let submitter = operator.clone();
        let request = self.run_blocking(move |this| this.prepare_request(request, &submitter)).await?;
        if let JobBackend::Cluster(hub) = &self.backend {
            check_site_policies(&request, &operator, hub).await?;
        }
        self.run_blocking(move |this| {
            let job = this.store.insert_job(&request, &operator)?;
            tracing::info!(job, stage = request.stage, operator, "job submitted");
            this.notify_change();
            Ok(job)
        })
        .await
    }

    /// Validates `request`, and resolves its sites, baseline and pseudonyms.
    fn prepare_request(&self, mut request: SubmitRequest, operator: &str) -> Result<SubmitRequest> {
        ensure!(!request.id.is_empty(), "the job request has an empty id");
        let stage = self.backend.registry().get_stage(&request.stage)?;
        let params = serde_json::from_str(&request.params)?;
        (stage.validate_params)(&params)?;
        serde_json::from_str::<RecordFilter>(&request.filter)?.validate_options()?;
        request.sites = self.backend.select_sites(&request.sites)?.into_iter().collect();
        prefer_renewed_baseline(&self.store, &mut request)?;
        if let Some(job) = request.since {
            let previous = self.store.get_visible_job(job, operator)?;
            ensure!(!previous.withheld, WithheldError(job));
            ensure!(
                is_reveal(&request) || !previous.request.as_ref().is_some_and(is_reveal),
                "job {job} is a reveal, so a comparison with it is one too: give --reason"
            );
        }
        self.load_previous_result(&request)?;
        if let JobBackend::Cluster(hub) = &self.backend {
            pseudonymise_request(&mut request, operator, &self.store, hub)?;
        }
        Ok(request)
    }

    /// Loads the result of job `request.since`, if that is set.
    fn load_previous_result(&self, request: &SubmitRequest) -> Result<Option<PreviousResult>> {
        let Some(job) = request.since else { return Ok(None) };
        let has_result = !self.store.get_job(job)?.files.is_empty();
        ensure!(
            has_result,
            "job {job} has no result to compare with: it is unfinished, failed, cancelled, discarded or expired"
        );
        let stage = self.backend.registry().get_stage(&request.stage)?;
        PreviousResult::from_files(format!("job {job}"), stage, |name| self.store.read_file(job, name))
            .map(Some)
    }

    fn find_running_job(&self, job: u64) -> Option<RunningJob> {
        self.running.borrow().clone().filter(|running| running.job == job)
    }

    fn get_current_rounds(&self, job: u64) -> Vec<RoundEntry> {
        self.find_running_job(job).map_or_default(|running| running.rounds.borrow().clone())
    }

    pub fn cancel_job(&self, job: u64, operator: &str) -> Result<()> {
        self.store.get_job(job)?;
        let message = format!("cancelled by {operator}");
        self.store.complete_job(
            job,
            JobCompletion {
                state: JobState::Cancelled,
                message,
                result: None,
                rounds: self.get_current_rounds(job),
            },
        )?;
        let state = self.store.get_job(job)?.entry.unwrap_or_default().state();
        ensure!(state == JobState::Cancelled, "job {job} has ended already: it is {state}");
        self.find_running_job(job).inspect(|running| running.cancelled.cancel());
        tracing::info!(job, operator, "job cancelled");
        self.notify_change();
        Ok(())
    }

    pub fn discard_result(&self, job: u64, operator: &str) -> Result<()> {
        ensure!(has_ended(&self.store.get_job(job)?), "job {job} has not ended: cancel it");
        self.store.discard_result(job)?;
        tracing::info!(job, operator, "result discarded");
        Ok(())
    }

    /// Waits up to `HEARTBEAT_INTERVAL` for the version to differ from `seen_version`, and then up to
    /// `PROGRESS_INTERVAL` for `job` to end, which batches updates.
    pub async fn wait_for_change(&self, job: u64, seen_version: u64) {
        let mut version = self.version.subscribe();
        let mut running = self.running.subscribe();
        let _ = timeout(HEARTBEAT_INTERVAL, version.wait_for(|&version| version != seen_version)).await;
        let job_ended = running.wait_for(|running| running.as_ref().is_none_or(|running| running.job > job));
        let _ = timeout(PROGRESS_INTERVAL, job_ended).await;
    }

    /// Returns `job` as `operator` may see it, with its rounds from `from_step` on. The last round is always
    /// included, since the job may have restarted.
    pub fn get_job_detail(&self, job: u64, from_step: u32, operator: &str) -> Result<JobDetail> {
        let version = *self.version.borrow();
        let detail = self.store.get_visible_job(job, operator)?;
        let mut rounds = match self.find_running_job(job).filter(|_| !has_ended(&detail)) {
            Some(running) => running.rounds.borrow().clone(),
            None => self.store.list_rounds(job)?,
        };
        rounds.drain(..rounds.len().saturating_sub(1).min(from_step as usize));
        Ok(JobDetail { rounds, version, fetches: self.store.list_fetches(job)?, ..detail })
    }

    /// Interrupts the running job, which resumes from its journal when the guard is dropped. Calls must not
    /// overlap.
    pub async fn pause_jobs(&self) -> MutexGuard<'_, ()> {
        self.is_pause_requested.send_replace(true);
        let guard = self.execution_lock.lock().await;
        self.is_pause_requested.send_replace(false);
        guard
    }

    /// Runs queued jobs in order. Returns only if the store fails.
    pub async fn process_jobs(self: &Arc<Self>) -> Result<()> {
        let mut version = self.version.subscribe();
        loop {
            version.mark_unchanged();
            match self.run_blocking(|this| this.store.find_next_job()).await? {
                Some(job) => self.process_job(job).await?,
                None => {
                    self.backend.set_active_job("");
                    version.changed().await?;
                }
            }
        }
    }

    async fn process_job(self: &Arc<Self>, job: u64) -> Result<()> {
        let (rounds, mut rounds_receiver) = watch::channel(Vec::new());
        let cancelled = CancellationToken::new();
        // Registered before the job starts, so that a cancellation finds it either queued or in `running`.
        self.running.send_replace(Some(RunningJob {
            job,
            rounds: rounds_receiver.clone(),
            cancelled: cancelled.clone(),
        }));
        let forward_progress = async {
            loop {
                self.notify_change();
                if rounds_receiver.changed().await.is_err() {
                    return std::future::pending().await;
                }
            }
        };
        if self.run_blocking(move |this| this.store.start_job(job)).await? {
            let result = tokio::select! {
                result = self.execute_and_store(job, rounds) => result,
                () = cancelled.cancelled() => Ok(()),
                never = forward_progress => never,
            };
            if let Err(error) = result {
                let message = format_error_chain(&error);
                let rounds = self.get_current_rounds(job);
                self.run_blocking(move |this| {
                    // The error of a reveal may name its vehicle, and the log cannot be erased.
                    let is_private = this.store.get_job(job)?.request.as_ref().is_some_and(is_reveal);
                    tracing::warn!(job, error = (!is_private).then_some(&message), "job failed");
                    this.store.complete_job(
                        job,
                        JobCompletion { state: JobState::Failed, message, result: None, rounds },
                    )
                })
                .await?;
            }
        }
        self.running.send_replace(None);
        self.notify_change();
        Ok(())
    }

    async fn execute_and_store(
        self: &Arc<Self>,
        job: u64,
        rounds: watch::Sender<Vec<RoundEntry>>,
    ) -> Result<()> {
        let mut is_pause_requested = self.is_pause_requested.subscribe();
        let (_guard, since, job_result) = loop {
            let guard = self.execution_lock.lock().await;
            // It is loaded again after a pause, since an erasure may have deleted it.
            let since = self
                .run_blocking(move |this| {
                    this.load_previous_result(&this.store.get_job(job)?.request.unwrap_or_default())
                })
                .await?;
            tokio::select! {
                biased;
                _ = is_pause_requested.wait_for(|&is_requested| is_requested) => tracing::info!(job, "job paused"),
                job_result = self.execute_job(job, rounds.clone()) => break (guard, since, job_result?),
            }
        };
        let rounds = self.get_current_rounds(job);
        self.run_blocking(move |this| {
            let state = if job_result.summary.complete { JobState::Done } else { JobState::Partial };
            let message = job_result.output.summary_lines.first().cloned().unwrap_or_default();
            let scratch = tempfile::tempdir_in(&this.scratch)?;
            let options = OutputOptions { tiles: this.tiles.clone(), since, write_report_data: true };
            let staged = job_result.write_files(scratch.path(), &options)?;
            this.store.complete_job(
                job,
                JobCompletion { state, message, result: Some((&staged, scratch.path())), rounds },
            )?;
            tracing::info!(job, state = state.name(), "job ended");
            match this.backend {
                JobBackend::Cluster(_) => queue_renewal(&this.store, job),
                JobBackend::Local(..) => Ok(()),
            }
        })
        .await
    }

    async fn execute_job(
        self: &Arc<Self>,
        number: u64,
        rounds: watch::Sender<Vec<RoundEntry>>,
    ) -> Result<JobResult> {
        let JobDetail { entry, request, .. } =
            self.run_blocking(move |this| this.store.get_job(number)).await?;
        let request = request.unwrap_or_default();
        let operator = entry.unwrap_or_default().operator;
        let SubmitRequest { id, stage, params, filter, sites, reason, pseudonym_epoch, .. } = request;
        tracing::info!(job = number, stage, "job started");
        self.backend.set_active_job(&id);
        let job = JobSpec {
            id,
            number,
            stage,
            params,
            filter,
            operator,
            reason,
            pseudonym_epoch,
            ..JobSpec::default()
        };
        let hub = match &self.backend {
            JobBackend::Cluster(hub) => hub.clone(),
            JobBackend::Local(nodes, shard_sites) => {
                let selected: Vec<_> =
                    shard_sites.iter().filter(|site| sites.contains(&site.name)).cloned().collect();
                let local_sites =
                    run_blocking(move || selected.iter().map(ShardSite::open).collect()).await?;
                return nodes.run_job(local_sites, job, rounds).await;
            }
        };
        let config = JobConfig {
            job,
            sites: sites.into_iter().collect(),
            allow_partial: request.allow_partial,
            offline_timeout: Duration::from_millis(request.wait_milliseconds),
            round_timeout: Duration::from_millis(request.round_limit_milliseconds),
            owns_records: false,
        };
        let (output, summary) =
            JobDriver::new(hub, config, Some(self.store.clone()), rounds).run_job().await?;
        Ok(JobResult { output, summary: summary.with_job_number(number), tables: None, rejected: Vec::new() })
    }
}
