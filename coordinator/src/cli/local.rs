//! The `run` and `demo` subcommands, which run jobs on this machine.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use myrmex_engine::{Registry, StageEntry};
use myrmex_ingest::IngestOptions;
use myrmex_model::record_filter::RecordFilter;
use myrmex_support::resources::ResourceOptions;
use myrmex_support::secure_fs::create_temp_directory;
use myrmex_support::terminal;
use serde_json::Value;

use super::signals::remove_on_signal;
use crate::demo::{DEMO_STAGES, DemoInputs};
use crate::local::run::{LocalRun, PrivacyOptions, RunSettings};
use crate::result::{Destination, OutputOptions, PreviousResult, TileOptions};

#[derive(clap::Args)]
pub struct RunArgs {
    /// A file, a directory of files, or a node's data directory; each gets a node of its own
    #[arg(required = true, value_name = "SITE", help_heading = "Sites and result")]
    sites: Vec<PathBuf>,

    /// The directory for the result; an earlier result there is replaced
    #[arg(long, value_name = "DIR", help_heading = "Sites and result")]
    out: PathBuf,

    /// List the groups that are new, changed or gone since this earlier result; it may be --out itself
    #[arg(long, value_name = "DIR", help_heading = "Sites and result")]
    since: Option<PathBuf>,

    #[command(flatten)]
    privacy: PrivacyOptions,

    #[command(flatten)]
    tile_options: TileOptions,

    #[command(flatten)]
    filter: RecordFilter,

    #[command(flatten)]
    ingest_options: IngestOptions,

    #[command(flatten)]
    resources: ResourceOptions,
}

#[derive(clap::Args)]
pub struct DemoArgs {
    /// The directory for the results, and for the simulated files under sites/ and fleets/
    #[arg(long, value_name = "DIR", default_value = "myrmex-demo")]
    out: PathBuf,

    /// The random seed of the synthetic dataset
    #[arg(long, default_value = "1")]
    seed: u64,

    #[command(flatten)]
    resources: ResourceOptions,
}

pub fn run_stage(registry: Arc<Registry>, stage: StageEntry, params: Value, args: RunArgs) -> Result<()> {
    args.resources.init_thread_pool()?;
    let settings = args.privacy.load_settings(args.filter)?;
    let memory_bytes = args.resources.get_record_budget_bytes();
    let since = args.since.map(|directory| PreviousResult::from_directory(&directory, stage)).transpose()?;
    let output_options = OutputOptions { tiles: args.tile_options.tiles, since, write_report_data: false };
    let run = LocalRun {
        registry,
        stage,
        params,
        sites: args.sites,
        ingest_options: args.ingest_options,
        memory_bytes,
        settings,
        output_options,
    };
    let destination = Destination::prepare_directory(&args.out)?;
    let scratch = create_temp_directory()?;
    remove_on_signal(vec![scratch.path().to_owned(), destination.staging_path().to_owned()])?;
    terminal::print_stdout(&run.execute_job(&destination, scratch.path())?.to_string())
}

pub fn run_demo(registry: Arc<Registry>, args: &DemoArgs) -> Result<()> {
    args.resources.init_thread_pool()?;
    let inputs = DemoInputs::generate_files(&args.out, args.seed)?;
    let scratch = create_temp_directory()?;
    let mut runs = Vec::new();
    for &(line, input) in DEMO_STAGES {
        let arguments: Vec<&str> = line.split_whitespace().collect();
        let stage = registry.get_stage(arguments[0])?;
        let run = LocalRun {
            registry: registry.clone(),
            stage,
            params: stage.parse(&arguments[1..])?,
            sites: inputs.get_sites(input),
            ingest_options: IngestOptions::default(),
            memory_bytes: args.resources.get_record_budget_bytes(),
            settings: RunSettings::default(),
            output_options: OutputOptions::default(),
        };
        let out = if runs.is_empty() { args.out.clone() } else { args.out.join(stage.name) };
        runs.push((run, Destination::prepare_directory(&out)?));
    }
    let staging = runs.iter().map(|(_, destination)| destination.staging_path().to_owned());
    remove_on_signal(staging.chain([scratch.path().to_owned()]).collect())?;

    let mut text = String::new();
    for (run, destination) in runs {
        let about = run.stage.about;
        let published = run.execute_job(&destination, tempfile::tempdir_in(&scratch)?.path())?;
        text += &match text.is_empty() {
            true => format!("{published}\nOther stages, each with its own report.html:\n"),
            false => format!("  {:24} {about}\n", published.directory.display().to_string()),
        };
    }
    terminal::print_stdout(&text)
}
