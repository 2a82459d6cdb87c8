//! `myrmex-node explain`: runs a job on this site alone, and shows what the node would send.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use clap::{ArgMatches, Args, Command, FromArgMatches};
use myrmex_engine::{Disclosure, PhaseEntry, Registry, Round, StageEntry};
use myrmex_model::record_filter::RecordFilter;
use myrmex_storage::Snapshot;
use myrmex_storage::spill_buffer::SpillSettings;
use myrmex_support::keyfile::LOCAL_KEY;
use myrmex_support::resources::ResourceOptions;
use myrmex_support::secure_fs::{self, OverwritePolicy};
use myrmex_support::terminal;
use myrmex_support::timezone::parse_zone;
use serde_json::{Value, json};

use crate::execution::{Worker, WorkerExecutor, WorkerSettings};
use crate::policy::Policy;
use crate::policy::explanation::Explanation;

pub const NAME: &str = "explain";

#[derive(Args)]
#[command(next_help_heading = "Site")]
struct ExplainArgs {
    /// The node's data directory
    #[arg(long, value_name = "DIR", env = "MYRMEX_DATA")]
    data: PathBuf,

    /// Write every partial in full to this file, as a line of JSON
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,

    /// The job's time zone, for times that have a UTC offset [default: as ingested]
    #[arg(long, value_name = "ZONE")]
    timezone: Option<String>,

    #[command(flatten)]
    filter: RecordFilter,

    #[command(flatten)]
    resources: ResourceOptions,
}

pub fn build_command(registry: &Registry) -> Command {
    let format_example = |stage: &str| format!("Example:\n  myrmex-node {NAME} {stage} --data shards/north");
    let stages = registry.iter_stages().map(|stage| {
        ExplainArgs::augment_args((stage.build_command)())
            .about(stage.about)
            .long_about(None)
            .after_help(format_example(&(stage.name.to_owned() + &stage.format_example_options())))
    });
    Command::new(NAME)
        .about("Show what a job would send from this site, and whether the policy allows it; nothing is sent")
        .after_help(format_example("groups"))
        .subcommand_value_name("STAGE")
        .subcommand_help_heading("Stages")
        .subcommand_required(true)
        .arg_required_else_help(true)
        .subcommands(stages)
}

pub fn run_command(registry: &Registry, matches: &ArgMatches) -> Result<()> {
    let (name, matches) = matches.subcommand().context("give a stage")?;
    let stage = registry.get_stage(name)?;
    ExplainArgs::from_arg_matches(matches)?.explain_job(registry, stage, &(stage.parse_params)(matches)?)
}

impl ExplainArgs {
    fn explain_job(self, registry: &Registry, stage: StageEntry, params: &Value) -> Result<()> {
        let Self { data, out, timezone, filter, resources } = self;
        resources.init_thread_pool()?;
        timezone.as_deref().map(parse_zone).transpose()?;
        let filter = RecordFilter { timezone, ..filter };
        filter.validate_options()?;
        let policy = Policy::read_from_directory(&data, registry)?.adapt_to_stage(stage);
        let settings = WorkerSettings {
            key: LOCAL_KEY,
            min_vehicles: policy.min_vehicles,
            limits: policy.limits,
            read_budget: Arc::default(),
            job_salt: 0,
            spill: SpillSettings::new(&data, resources.get_record_budget_bytes()),
        };
        let name = data.file_name().unwrap_or_default().to_string_lossy();
        let worker = Worker::open(&name, Snapshot::open(&data)?, &filter, settings, &|_| Ok(()))?;
        if worker.coverage().records == 0 {
            let checkpoints = worker.site().checkpoints.iter();
            filter.validate_checkpoints(&Vec::from_iter(
                checkpoints.map(|checkpoint| checkpoint.name.as_str()),
            ))?;
        }
        ensure!(
            worker.coverage().records > 0,
            "the job selects no records of enough vehicles, so the site would send none"
        );

        let mut explanation = Explanation::default();
        explanation.record_check(policy.check_stage(stage.name, registry));
        explanation.record_check(policy.check_filter(stage.name, &filter, registry));
        let mut json_lines = String::new();
        let on_round = &mut |round: &Round, phase: PhaseEntry, partial: &[u8]| {
            let authorization = policy.authorize_round(&(phase.get_requirements)(&round.broadcast)?);
            let disclosure = explanation.record_check(authorization).unwrap_or(round.disclosure);
            let fields = (phase.inspect_partial)(partial)?;
            explanation.add_round(round.phase, disclosure, partial.len(), &fields);
            if out.is_some() {
                json_lines += &format!(
                    "{}\n",
                    json!({ "phase": round.phase, "round": round.number, "partial": fields })
                );
            }
            Ok(())
        };
        // As on a cluster, a stage skips the optional phases above this level.
        let mut levels = [Disclosure::Places, Disclosure::VehicleSummaries].into_iter();
        let max_disclosure =
            levels.find(|&level| policy.check_disclosure(level).is_ok()).unwrap_or(Disclosure::Aggregates);
        WorkerExecutor { worker, registry, max_disclosure, on_round }.run_stage(stage, params)?;
        if let Some(out) = out {
            secure_fs::write_atomically(&out, json_lines.as_bytes(), OverwritePolicy::Refuse)?;
        }
        terminal::print_stdout(&explanation.to_string())
    }
}
