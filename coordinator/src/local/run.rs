//! `myrmex run`: runs a job on this machine, with one embedded node per site.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use myrmex_engine::{Registry, StageEntry};
use myrmex_ingest::IngestOptions;
use myrmex_model::pseudonym_epoch::PseudonymEpoch;
use myrmex_model::record_filter::RecordFilter;
use myrmex_model::vehicle::PseudonymKey;
use myrmex_node::policy::MAX_MIN_VEHICLES;
use myrmex_proto::JobSpec;
use myrmex_support::keyfile::{self, LOCAL_KEY};
use serde_json::Value;
use tokio::sync::watch;

use crate::driver::JobResult;
use crate::driver::progress::ProgressDisplay;
use crate::local::embedded::EmbeddedNodes;
use crate::local::sites::{self, LocalSite};
use crate::result::{Destination, OutputOptions, PublishedResult};

pub struct LocalRun {
    pub registry: Arc<Registry>,
    pub stage: StageEntry,
    pub params: Value,
    pub sites: Vec<PathBuf>,
    pub ingest_options: IngestOptions,
    /// Memory budget of each node. Records beyond it spill to disk.
    pub memory_bytes: usize,
    pub settings: RunSettings,
    pub output_options: OutputOptions,
}

/// The settings that must equal those of a cluster for a local run to reproduce its result.
pub struct RunSettings {
    pub filter: RecordFilter,
    pub key: PseudonymKey,
    pub min_vehicles: u32,
}

impl Default for RunSettings {
    fn default() -> Self {
        Self { filter: RecordFilter::default(), key: LOCAL_KEY, min_vehicles: 1 }
    }
}

#[derive(clap::Args)]
pub(crate) struct PrivacyOptions {
    /// A cluster's key; with --pseudonym-epoch, the run finds exactly what that cluster finds
    #[arg(long, value_name = "FILE", help_heading = "As on a cluster")]
    pseudonym_key: Option<PathBuf>,

    /// The pseudonym_epoch in the summary.json of a cluster's job, or `current`
    #[arg(long, value_name = "N", help_heading = "As on a cluster", requires = "pseudonym_key", value_parser = parse_epoch)]
    pseudonym_epoch: Option<PseudonymEpoch>,

    /// Suppress aggregates of fewer vehicles, as a cluster's sites do below 3
    #[arg(long, value_name = "N", default_value = "1", help_heading = "As on a cluster",
          value_parser = clap::value_parser!(u32).range(1..=i64::from(MAX_MIN_VEHICLES)))]
    min_vehicles: u32,
}

fn parse_epoch(text: &str) -> Result<PseudonymEpoch, &'static str> {
    match text {
        "current" => Ok(PseudonymEpoch::from_timestamp(jiff::Timestamp::now())),
        number => number.parse().map(PseudonymEpoch).map_err(|_| "give a whole number, or `current`"),
    }
}

impl PrivacyOptions {
    /// Reads the key file, if there is one, and returns the settings of a run on the records of `filter`.
    pub fn load_settings(&self, filter: RecordFilter) -> Result<RunSettings> {
        let key = self.pseudonym_key.as_deref().map(keyfile::read_key).transpose()?.unwrap_or(LOCAL_KEY);
        let key = key.derive_epoch_key(self.pseudonym_epoch.unwrap_or(PseudonymEpoch::PERMANENT));
        Ok(RunSettings { filter, key, min_vehicles: self.min_vehicles })
    }
}

impl LocalRun {
    pub fn execute_job(self, destination: &Destination, scratch: &Path) -> Result<PublishedResult> {
        let Self { registry, stage, params, sites, ingest_options, memory_bytes, settings, output_options } =
            self;
        let RunSettings { filter, key, min_vehicles } = settings;
        filter.validate_options()?;
        let sites = sites::load_snapshots(&sites, &ingest_options, memory_bytes, scratch)?;
        let job = JobSpec {
            stage: stage.name.into(),
            params: params.to_string(),
            filter: serde_json::to_string(&filter)?,
            ..JobSpec::default()
        };
        let nodes = EmbeddedNodes {
            registry,
            key,
            min_vehicles,
            memory_bytes,
            scratch: scratch.to_owned(),
            default_timezone: ingest_options.timezone,
        };
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build()?;
        let staged = runtime
            .block_on(run_with_progress(&nodes, sites, job))?
            .write_files(destination.staging_path(), &output_options);
        destination.publish_result(
            staged.with_context(|| format!("cannot write the result to {}", destination.path().display()))?,
        )
    }
}

async fn run_with_progress(nodes: &EmbeddedNodes, sites: Vec<LocalSite>, job: JobSpec) -> Result<JobResult> {
    let (rounds, mut rounds_receiver) = watch::channel(Vec::new());
    let mut progress = ProgressDisplay::default();
    let display_progress = async {
        while rounds_receiver.changed().await.is_ok() {
            progress.show_rounds(&rounds_receiver.borrow_and_update());
        }
        std::future::pending().await
    };
    tokio::select! {
        biased;
        never = display_progress => never,
        job_result = nodes.run_job(sites, job, rounds) => job_result,
    }
}
