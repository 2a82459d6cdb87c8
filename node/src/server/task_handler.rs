//! Handles a source node's tasks: checks the site's policy, runs the round, and writes the audit log.

use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::stream::{BoxStream, StreamExt};
use myrmex_engine::{Disclosure, LimitViolation, PhaseRequirements, ReadBudget, Registry};
use myrmex_model::Error;
use myrmex_model::pseudonym_epoch::PseudonymEpoch;
use myrmex_model::vehicle::PseudonymKey;
use myrmex_net::framing::Assignment;
use myrmex_net::reply::SiteProgressCallback;
use myrmex_net::run_blocking;
use myrmex_net::uplink::Responder;
use myrmex_proto::{
    ActiveJob, JobSpec, Member, MemberStatus, SiteFailure, SiteInfo, TaskReport, TaskResponse, VehicleRequest,
};
use myrmex_storage::spill_buffer::SpillSettings;
use myrmex_support::keyfile::LOCAL_KEY;
use myrmex_support::lock_mutex;
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio_stream::wrappers::WatchStream;

use super::member_status::read_member_status;
use super::session::{JobSession, RecordStore};
use super::vehicle_requests::VehicleTask;
use crate::execution::WorkerSettings;
use crate::policy::{Policy, audit, pseudonym_lifetime};
use myrmex_model::coverage::Coverage;
use myrmex_storage::ProgressCallback;
use myrmex_storage::read_manifest;

const PROGRESS_INTERVAL: Duration = Duration::from_millis(200);

/// The configuration of a source node.
pub struct TaskHandlerConfig {
    pub name: String,
    pub registry: Arc<Registry>,
    pub record_store: RecordStore,
    /// Without a key, the node refuses every phase that identifies vehicles.
    pub key: Option<PseudonymKey>,
    /// Overrides the data directory's `policy.toml`.
    pub policy: Option<Policy>,
    /// Records beyond this many bytes are spilled to `spill_directory`.
    pub memory_bytes: usize,
    pub spill_directory: PathBuf,
}

/// Identifies a task by its job and last step. Any task but the latest is cancelled at its next partition.
#[derive(Clone, PartialEq)]
struct TaskKey {
    job_id: String,
    step: Option<blake3::Hash>,
}

pub struct TaskHandler {
    config: TaskHandlerConfig,
    latest_task: Mutex<Option<TaskKey>>,
    active_job: Mutex<ActiveJob>,
    session: Mutex<Option<JobSession>>,
    /// The id and budget of the latest job. It outlives the session, which a coordinator can have reopened.
    read_budget: Mutex<(String, Arc<ReadBudget>)>,
    status: watch::Sender<Vec<MemberStatus>>,
}

impl TaskHandler {
    pub fn new(config: TaskHandlerConfig) -> Arc<Self> {
        let source = Self {
            config,
            latest_task: Mutex::default(),
            active_job: Mutex::default(),
            session: Mutex::default(),
            read_budget: Mutex::default(),
            status: watch::Sender::default(),
        };
        source.refresh_status();
        Arc::new(source)
    }

    /// Notifies the hub if the site's status has changed, such as after an ingest. Blocks on disk I/O.
    pub fn refresh_status(&self) {
        let status = read_member_status(
            &self.config.name,
            self.config.record_store.data_directory(),
            &self.config.registry,
        );
        self.status.send_if_modified(|published| {
            *published != [status.clone()] && {
                *published = vec![status];
                true
            }
        });
    }

    /// An error is final for this task. `None` means that a newer task has cancelled it.
    fn process_task(
        &self,
        assignment: &Assignment,
        latest_task: &TaskKey,
        on_progress: &SiteProgressCallback,
    ) -> Result<Option<(TaskReport, Bytes)>> {
        let is_latest = || lock_mutex(&self.latest_task).as_ref() == Some(latest_task);
        let progress = Mutex::new((0.0, Instant::now()));
        let report_progress = |fraction: f64| {
            let (completed, last_report_time) = &mut *lock_mutex(&progress);
            *completed += fraction;
            if last_report_time.elapsed() >= PROGRESS_INTERVAL {
                *last_report_time = Instant::now();
                // The hub reports completion, once the response has arrived.
                on_progress(&self.config.name, completed.min(0.99) as f32);
            }
            if is_latest() { Ok(()) } else { Err(Error::Unavailable("the task was cancelled".into())) }
        };
        let job = &assignment.job;
        let mut slot = lock_mutex(&self.session);
        let phase = assignment.get_phase_name();
        if !is_latest() {
            return Ok(None);
        }
        tracing::info!(job = job.number, phase, "task started");
        // The session is taken out, so that a round that fails midway leaves no partly updated state.
        match self.execute_task(slot.take(), assignment, &report_progress) {
            Ok((session, report, partial)) => {
                *slot = Some(session);
                tracing::info!(job = job.number, phase, bytes = partial.len(), "task completed");
                Ok(Some((report, partial)))
            }
            Err(_) if !is_latest() => {
                tracing::info!(job = job.number, phase, "task stopped");
                Ok(None)
            }
            Err(error) => {
                tracing::warn!(job = job.number, phase, error = format!("{error:#}"), "task refused");
                self.audit_refusal(job, phase, &error);
                Err(error)
            }
        }
    }

    fn audit_refusal(&self, job: &JobSpec, phase: &str, error: &anyhow::Error) {
        let mut details = json!({ "phase": phase, "why": format!("{error:#}") });
        if let Some(violation) = error.downcast_ref::<LimitViolation>() {
            details["limit"] = json!(violation);
        }
        // The task is refused even if the audit log cannot be written.
        let _ = self.write_audit_event("refused", job, details);
    }

    fn read_policy(&self) -> Result<Policy> {
        match (&self.config.policy, self.config.record_store.data_directory()) {
            (None, Some(data_directory)) => {
                Policy::read_from_directory(data_directory, &self.config.registry)
            }
            (fixed, _) => Ok(fixed.clone().unwrap_or_default()),
        }
    }

    /// Checks a job at its submission, without disturbing the running one.
    fn check_submission(&self, job: &JobSpec) -> Result<TaskReport> {
        let manifest =
            self.config.record_store.data_directory().and_then(|directory| read_manifest(directory).ok());
        let kind =
            manifest.filter(|manifest| !manifest.chunks.is_empty()).map(|manifest| manifest.header.kind);
        self.read_policy()
            .and_then(|policy| policy.check_options(job, kind, &self.config.registry))
            .inspect_err(|error| self.audit_refusal(job, "submission", error))?;
        Ok(TaskReport { name: self.config.name.clone(), ..TaskReport::default() })
    }

    fn execute_task(
        &self,
        session: Option<JobSession>,
        assignment: &Assignment,
        report_progress: ProgressCallback<'_>,
    ) -> Result<(JobSession, TaskReport, Bytes)> {
        let TaskHandlerConfig { name, registry, record_store, .. } = &self.config;
        let job = &assignment.job;
        let policy = self.read_policy()?.adapt_to_stage(registry.get_stage(&job.stage)?);
        let requirements = self.authorize_task(assignment, &policy)?;
        let epoch = pseudonym_lifetime::authorize_epoch(job, &policy, record_store.data_directory())?;
        let mut session = match session.filter(|session| session.can_resume(assignment, &policy)) {
            Some(session) => session,
            None => {
                let details = audit::describe_opened_job(job, policy.min_vehicles, epoch);
                self.write_audit_event("opened", job, details)?;
                JobSession::open(
                    name,
                    record_store,
                    job,
                    self.build_settings(job, &policy, epoch),
                    report_progress,
                )?
            }
        };
        let mut report = TaskReport {
            name: name.clone(),
            snapshot_fingerprint: session.fingerprint.clone(),
            ..TaskReport::default()
        };
        let (Some(requirements), Some((phase, _))) = (requirements, assignment.steps.last()) else {
            let is_allowed =
                |disclosure| self.config.key.is_some() && policy.check_disclosure(disclosure).is_ok();
            let empty_coverage = Coverage::default();
            report.site_info = Some(SiteInfo {
                coverage: serde_json::to_string(
                    session.worker.as_ref().map_or(&empty_coverage, |worker| worker.coverage()),
                )?,
                key_fingerprint: self.config.key.as_ref().map_or_default(PseudonymKey::fingerprint),
                min_vehicles: policy.min_vehicles,
                allows_vehicle_summaries: is_allowed(Disclosure::VehicleSummaries),
                allows_places: is_allowed(Disclosure::Places),
                checkpoint_names: session.list_checkpoint_names()?,
            });
            return Ok((session, report, Bytes::new()));
        };
        let partial = session.run_steps(assignment, registry, report_progress)?;
        let files = record_store
            .data_directory()
            .map(|data_directory| session.write_tables(data_directory))
            .transpose()?;
        if let Some(files) = files.filter(|files| !files.is_empty()) {
            self.write_audit_event("kept", job, json!({ "phase": phase, "files": files }))?;
        }
        self.audit_response(job, phase, &requirements, partial.len())?;
        Ok((session, report, partial))
    }

    /// Checks every step against `policy`, and returns the requirements of the last one.
    fn authorize_task(&self, assignment: &Assignment, policy: &Policy) -> Result<Option<PhaseRequirements>> {
        let job = &assignment.job;
        policy.check_options(job, None, &self.config.registry)?;
        let mut last = None;
        // The last step may disclose state that an earlier step has retained, so each must be allowed.
        for (phase, broadcast) in &assignment.steps {
            let requirements =
                last.insert((self.config.registry.get_phase(&job.stage, phase)?.get_requirements)(
                    broadcast,
                )?);
            let disclosure = policy.authorize_round(requirements)?;
            requirements.disclosure = disclosure;
            ensure!(
                disclosure == Disclosure::Aggregates || self.config.key.is_some(),
                "it has no pseudonym key, and {} names vehicles: start its node with --pseudonym-key",
                job.stage,
            );
            ensure!(
                disclosure != Disclosure::Records || !job.reason.trim().is_empty(),
                "a reveal needs a reason"
            );
        }
        Ok(last)
    }

    fn build_settings(&self, job: &JobSpec, policy: &Policy, epoch: PseudonymEpoch) -> WorkerSettings {
        let (job_id, read_budget) = &mut *lock_mutex(&self.read_budget);
        if *job_id != job.id {
            (*job_id, *read_budget) = (job.id.clone(), Arc::default());
        }
        let job_hash = blake3::hash(job.id.as_bytes());
        WorkerSettings {
            key: self.config.key.as_ref().map_or(LOCAL_KEY, |key| key.derive_epoch_key(epoch)),
            min_vehicles: policy.min_vehicles,
            limits: policy.limits,
            read_budget: read_budget.clone(),
            job_salt: u64::from_le_bytes(std::array::from_fn(|index| job_hash.as_bytes()[index])),
            spill: self.build_spill_settings(),
        }
    }

    fn build_spill_settings(&self) -> SpillSettings {
        SpillSettings::new(&self.config.spill_directory, self.config.memory_bytes)
    }

    fn process_vehicle_request(
        &self,
        assignment: &Assignment,
        request: &VehicleRequest,
    ) -> Result<TaskReport> {
        let TaskHandlerConfig { name, registry, record_store, key, .. } = &self.config;
        let task = VehicleTask {
            data_directory: record_store.data_directory().context("it has no data directory")?,
            registry,
            key: key.as_ref(),
            spill: self.build_spill_settings(),
            job: &assignment.job,
            request,
            misread_pairs: assignment.steps.first().map(|(_, broadcast)| &broadcast[..]),
        };
        let report = task.execute(|| {
            *lock_mutex(&self.latest_task) = None;
            let mut session = lock_mutex(&self.session);
            *session = None;
            record_store.unpin_snapshot();
            session
        })?;
        self.refresh_status();
        Ok(TaskReport { name: name.clone(), vehicle_report: Some(report), ..TaskReport::default() })
    }

    fn audit_response(
        &self,
        job: &JobSpec,
        phase: &str,
        requirements: &PhaseRequirements,
        bytes: usize,
    ) -> Result<()> {
        if requirements.disclosure == Disclosure::Records {
            let vehicles: Vec<String> =
                requirements.audited_vehicles.iter().map(ToString::to_string).collect();
            return self.write_audit_event("revealed", job, json!({ "vehicles": vehicles, "bytes": bytes }));
        }
        let details = json!({ "phase": phase, "what": requirements.disclosure.to_string(), "bytes": bytes });
        self.write_audit_event("sent", job, details)
    }

    fn write_audit_event(&self, event: &str, job: &JobSpec, details: Value) -> Result<()> {
        self.config
            .record_store
            .data_directory()
            .map_or(Ok(()), |data_directory| audit::append_event(data_directory, event, job, details))
    }

    /// Frees the session and the pinned snapshot of a job that has ended.
    fn release_job(&self) {
        let mut session = lock_mutex(&self.session);
        let latest_task = lock_mutex(&self.latest_task).clone().map(|latest_task| latest_task.job_id);
        let ended_session = session.take_if(|session| Some(&session.job.id) != latest_task.as_ref());
        if latest_task.is_none() && lock_mutex(&self.active_job).job_id.as_deref() == Some("") {
            self.config.record_store.unpin_snapshot();
        }
        if let Some(ended_session) = ended_session {
            tracing::info!(job = ended_session.job.number, "job released");
        }
    }
}

impl Responder for TaskHandler {
    fn watch_statuses(&self) -> BoxStream<'static, Vec<MemberStatus>> {
        WatchStream::new(self.status.subscribe()).boxed()
    }

    fn handle_task(
        self: Arc<Self>,
        assignment: Assignment,
        on_progress: SiteProgressCallback,
    ) -> BoxFuture<'static, (TaskResponse, Bytes)> {
        let latest_task =
            TaskKey { job_id: assignment.job.id.clone(), step: assignment.compute_digests().pop() };
        if assignment.job.vehicle_request.is_none() && !assignment.job.is_policy_check {
            *lock_mutex(&self.latest_task) = Some(latest_task.clone());
        }
        Box::pin(async move {
            let site = self.config.name.clone();
            let process = move || match &assignment.job.vehicle_request {
                Some(request) => {
                    Ok(Some((self.process_vehicle_request(&assignment, request)?, Bytes::new())))
                }
                None if assignment.job.is_policy_check => {
                    Ok(Some((self.check_submission(&assignment.job)?, Bytes::new())))
                }
                None => self.process_task(&assignment, &latest_task, &on_progress),
            };
            match run_blocking(process).await {
                Ok(Some((report, partial))) => {
                    (TaskResponse { covered: vec![report], ..TaskResponse::default() }, partial)
                }
                Ok(None) => Default::default(),
                Err(error) => {
                    let failure =
                        SiteFailure { site, reason: format!("{error:#}"), is_protocol_violation: false };
                    (TaskResponse { failures: vec![failure], ..TaskResponse::default() }, Bytes::new())
                }
            }
        })
    }

    fn set_active_job(self: Arc<Self>, active_job: ActiveJob) {
        let Some(running_job) = active_job.job_id.clone() else { return };
        if std::mem::replace(&mut *lock_mutex(&self.active_job), active_job.clone()) != active_job {
            lock_mutex(&self.latest_task).take_if(|latest_task| latest_task.job_id != running_job);
            tokio::task::spawn_blocking(move || self.release_job());
        }
    }

    fn set_members(&self, _: Vec<Member>) {}
}
