//! `myrmex-node verify`.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use myrmex_model::format::format_count;
use myrmex_storage::{DamagedChunk, VerificationReport};
use myrmex_support::terminal;
use serde_json::json;

use super::shard_output::log_change;

#[derive(clap::Args)]
pub struct VerifyArgs {
    /// The node's data directory
    #[arg(long, value_name = "DIR", env = "MYRMEX_DATA")]
    data: PathBuf,

    /// Move the damaged chunks to quarantine/, so that their dates can be ingested again
    #[arg(long)]
    quarantine: bool,

    /// Print one object
    #[arg(long)]
    json: bool,
}

impl VerifyArgs {
    pub fn run_command(&self) -> Result<()> {
        let verify =
            if self.quarantine { myrmex_storage::quarantine_chunks } else { myrmex_storage::verify_shard };
        let report = verify(&self.data)?;
        if self.json {
            terminal::print_json(&report)
        } else {
            terminal::print_stdout(&format_report(&report))
        }?;
        if report.damaged.is_empty() {
            return Ok(());
        }
        ensure!(
            self.quarantine,
            "the shard has {}: restore from a backup, or run `myrmex-node verify --quarantine` and ingest the \
             missing dates again",
            format_count(report.damaged.len(), "damaged chunk")
        );
        let record_count: u64 = report.damaged.iter().map(|chunk| chunk.record_count).sum();
        log_change(
            &self.data,
            "quarantine",
            json!({ "chunks": report.damaged.len(), "records": record_count }),
        )
    }
}

fn format_report(report: &VerificationReport) -> String {
    let mut lines = Vec::new();
    for DamagedChunk { file, damage, record_count, first, last } in &report.damaged {
        lines.push(format!(
            "{file} {damage}: {}, from {first} to {last}",
            format_count(*record_count, "record")
        ));
    }
    lines.push(format!(
        "Verified {}: {} damaged.",
        format_count(report.chunk_count, "chunk"),
        report.damaged.len()
    ));
    if report.without_checksum_count > 0 {
        let chunks = format_count(report.without_checksum_count, "chunk");
        lines.push(format!("Only decoded, for lack of a checksum: {chunks}."));
    }
    if !report.missing_dates.is_empty() {
        lines.push(format!("Quarantined. Ingest these dates again: {}", report.missing_dates.join(", ")));
    }
    lines.join("\n")
}
