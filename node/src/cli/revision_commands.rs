//! `myrmex-node revisions` and `myrmex-node rollback`.

use std::path::PathBuf;

use anyhow::Result;
use myrmex_model::format::{format_count, format_thousands};
use myrmex_storage::IngestEntry;
use myrmex_support::terminal;
use serde_json::{Value, json};

use super::shard_output::{log_change, print_with_coverage};

#[derive(clap::Args)]
pub struct RevisionsArgs {
    /// The node's data directory
    #[arg(long, value_name = "DIR", env = "MYRMEX_DATA")]
    data: PathBuf,

    /// Print an array, with the size and BLAKE3 hash of each new file
    #[arg(long)]
    json: bool,
}

impl RevisionsArgs {
    pub fn run_command(&self) -> Result<()> {
        myrmex_storage::ensure_shard(&self.data)?;
        let ingests = myrmex_storage::read_ingests(&self.data)?;
        if self.json {
            return terminal::print_json(&ingests.iter().map(convert_to_json).collect::<Vec<_>>());
        }
        let header = ["Revision", "Time", "Stored", "Rejected", "Sources", "Dates", "Zone"].map(String::from);
        let rows = std::iter::once(header).chain(ingests.iter().map(format_cells));
        let lines = rows.map(|[revision, time, stored, rejected, sources, dates, zone]| {
            format!("{revision:>8}  {time:20}  {stored:>13}  {rejected:>9}  {sources:>7}  {dates:24}  {zone}")
        });
        terminal::print_stdout(&lines.collect::<Vec<_>>().join("\n"))
    }
}

fn format_dates(ingest: &IngestEntry) -> Option<[String; 2]> {
    ingest.span.map(|(first, last)| [first, last].map(|time| time.to_civil_time().date().to_string()))
}

fn format_cells(ingest: &IngestEntry) -> [String; 7] {
    [
        Some(ingest.revision.to_string()),
        ingest.time.clone(),
        Some(format_thousands(ingest.stored_count)),
        Some(format_thousands(ingest.rejected_count)),
        ingest.source_count.map(format_thousands),
        format_dates(ingest).map(|dates| dates.join(" to ")),
        ingest.zone.clone(),
    ]
    .map(|cell| cell.unwrap_or_else(|| "-".into()))
}

fn convert_to_json(ingest: &IngestEntry) -> Value {
    let files = ingest.files.iter().map(|file| json!({ "checksum": file.checksum, "bytes": file.bytes }));
    json!({
        "revision": ingest.revision,
        "time": ingest.time,
        "stored": ingest.stored_count,
        "duplicates": ingest.duplicate_count + ingest.already_stored_count,
        "rejected": ingest.rejected_count,
        "dates": format_dates(ingest),
        "zone": ingest.zone,
        "sources": ingest.source_count,
        "new_files": files.collect::<Vec<_>>(),
    })
}

#[derive(clap::Args)]
pub struct RollbackArgs {
    /// The node's data directory
    #[arg(long, value_name = "DIR", env = "MYRMEX_DATA")]
    data: PathBuf,

    /// The ingest to undo, as `revisions` lists it
    revision: u64,

    /// Also delete records that another ingest may have read too
    #[arg(long)]
    force: bool,
}

impl RollbackArgs {
    pub fn run_command(&self) -> Result<()> {
        let Self { data, revision, force } = self;
        let record_count = myrmex_storage::roll_back_ingest(data, *revision, *force)?;
        log_change(data, "rollback", json!({ "revision": revision, "records": record_count }))?;
        let records = format_count(record_count, "record");
        print_with_coverage(data, &format!("Rolled back revision {revision}, and deleted {records}.\n"))
    }
}
