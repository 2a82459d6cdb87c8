//! The commands of `myrmex-node` that inspect or change its shard.

use std::path::PathBuf;

use anyhow::{Context, Result};
use myrmex_ingest::{Ingest, IngestOptions, Sources};
use myrmex_model::part::Part;
use myrmex_support::resources::ResourceOptions;
use myrmex_support::terminal::{self, ProgressUnit};

use super::erasure_commands::{ForgetArgs, PruneArgs};
use super::revision_commands::{RevisionsArgs, RollbackArgs};
use super::shard_output::{log_change, print_with_coverage};
use super::verify::VerifyArgs;

#[derive(clap::Subcommand)]
pub enum ShardCommand {
    /// Add the passes or fixes in files or a database to a site's shard, atomically
    #[command(after_help = "Examples:\n  myrmex-node ingest --data shards/north exports/north/\n  \
                            myrmex-node ingest --data shards/north postgres://reader@db/traffic --table passes --cursor id")]
    Ingest(Box<IngestArgs>),

    /// List the ingests that the shard holds
    #[command(after_help = "Example:\n  myrmex-node revisions --data shards/north")]
    Revisions(RevisionsArgs),

    /// Undo one ingest
    #[command(after_help = "Example:\n  myrmex-node rollback --data shards/north 7")]
    Rollback(RollbackArgs),

    /// Check every chunk against its checksum, and fail if one is damaged or missing
    #[command(after_help = "Examples:\n  myrmex-node verify --data shards/north\n  \
                            myrmex-node verify --data shards/north --quarantine")]
    Verify(VerifyArgs),

    /// Delete the records before a date, and exclude them from later ingests
    #[command(after_help = "Examples:\n  myrmex-node prune --data shards/north --before 2024-01-01\n  \
                            myrmex-node prune --data shards/north --unblock")]
    Prune(PruneArgs),

    /// Delete a vehicle's records, and exclude it from later ingests
    #[command(after_help = "Example:\n  myrmex-node forget --data shards/north 'AB 123 CD'")]
    Forget(ForgetArgs),
}

#[derive(clap::Args)]
pub struct IngestArgs {
    /// The node's data directory; it is created if missing
    #[arg(long, value_name = "DIR", env = "MYRMEX_DATA", required_unless_present = "dry_run")]
    data: Option<PathBuf>,

    /// Files, directories, - for standard input, or the URL of a PostgreSQL or MySQL database
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,

    /// Show how the files would be read, and store nothing
    #[arg(long)]
    dry_run: bool,

    /// Roll back the earlier ingests of the same files, to read them with another zone or mapping
    #[arg(long, conflicts_with = "dry_run")]
    replace: bool,

    /// Ingest only this machine's partition, such as 2/4; passes are partitioned by checkpoint, and fixes by vehicle
    #[arg(long, value_name = "N/M")]
    part: Option<Part>,

    #[command(flatten)]
    options: IngestOptions,

    #[command(flatten)]
    resources: ResourceOptions,
}

impl ShardCommand {
    pub fn run_command(self) -> Result<()> {
        match self {
            Self::Ingest(args) => args.run_command(),
            Self::Revisions(args) => args.run_command(),
            Self::Rollback(args) => args.run_command(),
            Self::Verify(args) => args.run_command(),
            Self::Prune(args) => args.run_command(),
            Self::Forget(args) => args.run_command(),
        }
    }
}

impl IngestArgs {
    fn run_command(&self) -> Result<()> {
        self.resources.init_thread_pool()?;
        let sources = Sources::from_paths(&self.files, &self.options)?;
        let progress =
            terminal::create_progress_bar("reading".into(), ProgressUnit::Bytes, sources.total_bytes());
        let memory_bytes = self.resources.get_record_budget_bytes();
        let ingest = Ingest { sources: &sources, memory_bytes, part: self.part, progress: &progress };
        if self.dry_run {
            let (mappings, report) = ingest.dry_run(self.data.as_deref())?;
            progress.finish_and_clear();
            return terminal::print_stdout(&format!(
                "{mappings}{report}This was a dry run: nothing is stored."
            ));
        }
        let data = self.data.as_ref().context("give --data")?;
        let report = if self.replace { ingest.replace_in_shard(data) } else { ingest.into_shard(data) }?;
        terminal::finish_progress_bar(&progress, ProgressUnit::Bytes);
        if self.replace {
            log_change(data, "replace", serde_json::json!({ "stored": report.stored }))?;
        }
        print_with_coverage(data, &report.to_string())
    }
}
