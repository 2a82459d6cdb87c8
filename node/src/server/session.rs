//! The state of a source node's open job. All of it is a cache that any task can rebuild.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};
use bytes::Bytes;
use myrmex_engine::{PrivacyLimits, Registry};
use myrmex_model::record_filter::RecordFilter;
use myrmex_net::framing::Assignment;
use myrmex_proto::JobSpec;
use myrmex_support::lock_mutex;
use myrmex_support::secure_fs::{self, OverwritePolicy};

use crate::execution::{Worker, WorkerSettings};
use crate::policy::Policy;
use myrmex_storage::ProgressCallback;
use myrmex_storage::SiteTableBuffer;
use myrmex_storage::{Snapshot, TABLES_DIRECTORY, is_shard};

/// Stores the snapshot of the open job across a restart. It is never read by another release.
const PINNED_SNAPSHOT_FILE: &str = "job.json";

/// The location of a node's records.
pub enum RecordStore {
    /// A data directory, which may be ingested into at any time.
    Directory(PathBuf),
    /// The records that `myrmex run` has read for its single job, and the table buffer that all its sites
    /// share.
    InMemory(Box<Mutex<Option<Snapshot>>>, Arc<SiteTableBuffer>),
}

impl RecordStore {
    /// Returns the snapshot from when `job` first opened, or `None` if there was no shard, and a hash that
    /// identifies it.
    fn load_snapshot(&self, job: &JobSpec) -> Result<(Option<Snapshot>, blake3::Hash)> {
        let data_directory = match self {
            Self::Directory(data_directory) => data_directory,
            Self::InMemory(snapshot, _) => {
                return Ok((
                    Some(
                        lock_mutex(snapshot)
                            .take()
                            .context("its in-memory snapshot has already been consumed")?,
                    ),
                    blake3::hash(b""),
                ));
            }
        };
        let pinned = std::fs::read(data_directory.join(PINNED_SNAPSHOT_FILE)).ok().and_then(|json| {
            let (id, snapshot): (String, Option<Snapshot>) = serde_json::from_slice(&json).ok()?;
            (id == job.id).then(|| (snapshot, blake3::hash(&json)))
        });
        if let Some(pinned) = pinned {
            return Ok(pinned);
        }
        let snapshot = is_shard(data_directory).then(|| Snapshot::open(data_directory)).transpose()?;
        let json = serde_json::to_vec(&(&job.id, &snapshot))?;
        secure_fs::write_atomically(
            &data_directory.join(PINNED_SNAPSHOT_FILE),
            &json,
            OverwritePolicy::Replace,
        )?;
        Ok((snapshot, blake3::hash(&json)))
    }

    pub fn data_directory(&self) -> Option<&Path> {
        match self {
            Self::Directory(data_directory) => Some(data_directory),
            Self::InMemory(..) => None,
        }
    }

    pub fn unpin_snapshot(&self) {
        if let Some(data_directory) = self.data_directory() {
            // A leftover file is harmless: the next job replaces it.
            let _ = std::fs::remove_file(data_directory.join(PINNED_SNAPSHOT_FILE));
        }
    }
}

pub struct JobSession {
    pub job: JobSpec,
    min_vehicles: u32,
    limits: PrivacyLimits,
    /// Identifies the inputs of every response: the snapshot, the pseudonym key, `min_vehicles` and `limits`.
    pub fingerprint: String,
    /// `None` at a site without records.
    pub worker: Option<Worker>,
    /// The digest of each round whose state the worker holds.
    state_digests: Vec<blake3::Hash>,
    /// The digest and partial of the last round, cached in case the response was lost.
    last: Option<(blake3::Hash, Bytes)>,
}

impl JobSession {
    pub fn open(
        site: &str,
        store: &RecordStore,
        job: &JobSpec,
        settings: WorkerSettings,
        report_progress: ProgressCallback<'_>,
    ) -> Result<Self> {
        let (snapshot, records) = store.load_snapshot(job)?;
        let filter = serde_json::from_str(&job.filter)?;
        let WorkerSettings { min_vehicles, limits, .. } = settings;
        let limits_hash = blake3::hash(&serde_json::to_vec(&limits)?).to_hex();
        let fingerprint = format!(
            "{} {} {min_vehicles} {}",
            &records.to_hex()[..16],
            settings.key.fingerprint(),
            &limits_hash[..8]
        );
        let mut worker = snapshot
            .map(|snapshot| Worker::open(site, snapshot, &filter, settings, report_progress))
            .transpose()?;
        if let (Some(worker), RecordStore::InMemory(_, tables)) = (&mut worker, store) {
            worker.tables = tables.clone();
        }
        Ok(Self {
            job: job.clone(),
            min_vehicles,
            limits,
            fingerprint,
            worker,
            state_digests: Vec::new(),
            last: None,
        })
    }

    /// Whether `assignment` is for this job, and the retained state is a prefix of its steps. It is not when
    /// the job has restarted without one of its sites.
    pub fn can_resume(&self, assignment: &Assignment, policy: &Policy) -> bool {
        let digests = assignment.compute_digests();
        let is_prefix = match digests.split_last() {
            Some((requested, earlier)) => {
                self.last.as_ref().is_some_and(|(last, _)| last == requested)
                    || earlier.starts_with(&self.state_digests)
            }
            None => true,
        };
        self.job == assignment.job
            && self.min_vehicles == policy.min_vehicles
            && self.limits == policy.limits
            && is_prefix
    }

    /// Returns the names against which the coordinator validates `--checkpoints`, if the job has that filter.
    pub fn list_checkpoint_names(&self) -> Result<Vec<String>> {
        let filter: RecordFilter = serde_json::from_str(&self.job.filter)?;
        let workers = self.worker.iter().filter(|_| !filter.checkpoints.is_empty());
        Ok(workers
            .flat_map(|worker| &worker.site().checkpoints)
            .map(|checkpoint| checkpoint.name.clone())
            .collect())
    }

    /// Writes the site tables of the last round, and returns their paths relative to `data_directory`.
    pub fn write_tables(&self, data_directory: &Path) -> Result<Vec<PathBuf>> {
        let directory = Path::new(TABLES_DIRECTORY).join(format!("job-{}", self.job.number));
        let names = self
            .worker
            .as_ref()
            .map(|worker| worker.tables.write_tables(&data_directory.join(&directory)))
            .transpose()?;
        let names = names.unwrap_or_default();
        if !names.is_empty() {
            myrmex_storage::start_table_retention(&data_directory.join(&directory))?;
        }
        Ok(names.into_iter().map(|name| directory.join(name)).collect())
    }

    /// Returns the partial of the last step, after replaying any earlier steps that this session has missed.
    pub fn run_steps(
        &mut self,
        assignment: &Assignment,
        registry: &Registry,
        report_progress: ProgressCallback<'_>,
    ) -> Result<Bytes> {
        let digests = assignment.compute_digests();
        if let Some((_, partial)) = self.last.as_ref().filter(|(last, _)| Some(last) == digests.last()) {
            return Ok(partial.clone());
        }
        let mut partial = Bytes::new();
        let missed = assignment.steps.iter().zip(digests).skip(self.state_digests.len());
        let step_count = missed.len() as f64;
        for ((phase, broadcast), digest) in missed {
            let phase = registry.get_phase(&self.job.stage, phase)?;
            let worker = self
                .worker
                .as_mut()
                .with_context(|| format!("the site holds no records for stage {}", self.job.stage))?;
            partial = worker
                .run_round(phase, broadcast, &|fraction| report_progress(fraction / step_count))?
                .into();
            self.state_digests.extend(phase.is_stateful.then_some(digest));
            self.last = Some((digest, partial.clone()));
        }
        Ok(partial)
    }
}
