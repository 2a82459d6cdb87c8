//! `myrmex-node prune` and `myrmex-node forget`.

use std::path::{Path, PathBuf};

use anyhow::Result;
use jiff::civil::DateTime;
use myrmex_model::format::format_count;
use myrmex_model::record_filter::parse_wall_clock_time;
use myrmex_model::time::LocalTime;
use myrmex_net::identity::Identity;
use myrmex_storage::ErasureCounts;
use myrmex_storage::spill_buffer::SpillSettings;
use myrmex_support::resources::ResourceOptions;
use myrmex_support::terminal;
use serde_json::json;

use super::shard_output::{log_change, print_with_coverage};
use crate::erasure::ErasureTargets;
use crate::erasure::misreads::find_local_misreads;
use crate::server::read_site_key;

#[derive(clap::Args)]
pub struct PruneArgs {
    /// The node's data directory
    #[arg(long, value_name = "DIR", env = "MYRMEX_DATA")]
    data: PathBuf,

    /// By the site's own clock, and not in the future: 2024-03-04 or 2024-03-04T06:00
    #[arg(long, value_name = "TIME", value_parser = parse_wall_clock_time, required_unless_present = "unblock")]
    before: Option<DateTime>,

    /// Prune even if no record remains
    #[arg(long)]
    yes: bool,

    /// Delete nothing, and let later ingests store the pruned dates again
    #[arg(long, conflicts_with_all = ["before", "yes"])]
    unblock: bool,
}

impl PruneArgs {
    pub fn run_command(&self) -> Result<()> {
        let Some(cutoff) = self.before.map(LocalTime::from_civil_time) else { return self.unblock_dates() };
        let counts = myrmex_storage::prune_records(&self.data, cutoff, self.yes)?;
        let details = json!({
            "before": cutoff.format_iso(None),
            "records": counts.record_count,
            "rejected_rows": counts.rejected_row_count,
        });
        log_change(&self.data, "prune", details)?;
        print_erasure(&self.data, &counts)
    }

    fn unblock_dates(&self) -> Result<()> {
        let Some(cutoff) = myrmex_storage::unblock_pruned_dates(&self.data)? else {
            return print_with_coverage(&self.data, "No date is blocked.\n");
        };
        let cutoff = cutoff.format_iso(None);
        log_change(&self.data, "unblock", json!({ "before": cutoff }))?;
        print_with_coverage(&self.data, &format!("Ingests accept records before {cutoff} again.\n"))
    }
}

#[derive(clap::Args)]
pub struct ForgetArgs {
    /// The node's data directory
    #[arg(long, value_name = "DIR", env = "MYRMEX_DATA")]
    data: PathBuf,

    /// Real ids, in any case or spacing
    #[arg(required = true, value_name = "VEHICLE")]
    vehicles: Vec<String>,

    /// Accept an id that has no records, and exclude it from later ingests
    #[arg(long)]
    allow_unknown: bool,

    /// The sites' key, to mask the vehicles' pseudonyms in the audit log [default: pseudonym.key in the data directory]
    #[arg(long, value_name = "FILE", env = "MYRMEX_PSEUDONYM_KEY")]
    pseudonym_key: Option<PathBuf>,

    #[command(flatten)]
    resources: ResourceOptions,
}

impl ForgetArgs {
    pub fn run_command(&self) -> Result<()> {
        let Self { data, vehicles: ids, resources, .. } = self;
        resources.init_thread_pool()?;
        let key = read_site_key(data, self.pseudonym_key.as_deref())?;
        let spill = SpillSettings::new(data, resources.get_record_budget_bytes());
        let misreads = &find_local_misreads(data, ids, &myrmex_stages::registry(), spill)?;
        let targets = ErasureTargets { ids, misreads };
        let counts = myrmex_storage::forget_vehicles(data, &targets.list_spellings(), self.allow_unknown)?;
        log_change(data, "forget", targets.build_audit_details(&counts))?;
        targets.mask_audit_log(data, key.as_ref())?;
        if key.is_none() && Identity::read_from_directory(data)?.is_some() {
            terminal::print_stderr(
                "warning: pseudonyms of these vehicles remain in the audit log: repeat this with --pseudonym-key",
            );
        }
        if !misreads.is_empty() {
            terminal::print_stdout(&format!("These misreads are included: {}.", misreads.join(", ")))?;
        }
        print_erasure(data, &counts)
    }
}

fn print_erasure(data: &Path, counts: &ErasureCounts) -> Result<()> {
    let &ErasureCounts { record_count, rejected_row_count, job_count, quarantined_file_count, .. } = counts;
    let mut message = format!(
        "Deleted {} and {}.",
        format_count(record_count, "record"),
        format_count(rejected_row_count, "rejected row")
    );
    if job_count > 0 {
        message += &format!(" Also deleted the site tables of {}.", format_count(job_count, "job"));
    }
    if quarantined_file_count > 0 {
        message += &format!(" Also deleted {}.", format_count(quarantined_file_count, "quarantined chunk"));
    }
    print_with_coverage(data, &format!("{message}\n"))
}
