//! The `jobs`, `show`, `cancel` and `discard` subcommands.

use anyhow::Result;
use indicatif::DecimalBytes;
use jiff::Timestamp;
use myrmex_proto::{CancelRequest, DiscardRequest, JobEntry, JobsRequest, RoundEntry, SiteRound, SiteState};
use myrmex_support::terminal;

use super::formatting::{format_columns, format_local_time, format_seconds};
use super::shared_args::DataDirectoryArgs;
use crate::driver::progress::format_round_label;

use crate::jobs::options::job_to_json;

#[derive(clap::Args)]
pub struct JobsArgs {
    #[command(flatten)]
    data_directory: DataDirectoryArgs,

    /// How many of the newest to list
    #[arg(long, value_name = "N", default_value = "100")]
    last: u32,

    /// Print an array of objects
    #[arg(long)]
    json: bool,
}

fn format_job_table(jobs: Vec<JobEntry>) -> String {
    let format_row = |entry: JobEntry| {
        let state = entry.state();
        let JobEntry { job, stage, operator, submitted, started, ended, message, .. } = entry;
        let parse = |time: Option<String>| time?.parse::<Timestamp>().ok();
        let elapsed =
            parse(started).map(|started| parse(ended).unwrap_or_else(Timestamp::now).duration_since(started));
        let elapsed = elapsed.map_or_default(|elapsed| format_seconds(elapsed.as_millis().max(0) as u64));
        [
            job.to_string(),
            stage,
            state.to_string(),
            operator,
            format_local_time(&submitted),
            elapsed,
            message.unwrap_or_default(),
        ]
    };
    format_columns(
        [">JOB", "STAGE", "STATE", "OPERATOR", "SUBMITTED", ">TOOK", "OUTCOME"],
        jobs.into_iter().map(format_row),
    )
}

impl JobsArgs {
    pub async fn run_command(self) -> Result<()> {
        let jobs = self
            .data_directory
            .create_client()
            .call_with_retry(async |operator| operator.jobs(JobsRequest { last: self.last }).await)
            .await?
            .jobs;
        match (self.json, jobs.is_empty()) {
            (true, _) => terminal::print_json(&jobs),
            (false, true) => terminal::print_stdout("There are no jobs yet. Start one with `myrmex submit`."),
            (false, false) => terminal::print_stdout(&format_job_table(jobs)),
        }
    }
}

#[derive(clap::Args)]
pub struct JobArgs {
    /// The job's number
    job: u64,

    #[command(flatten)]
    data_directory: DataDirectoryArgs,
}

impl JobArgs {
    pub async fn cancel_job(self) -> Result<()> {
        let Self { job, data_directory } = self;
        data_directory
            .create_client()
            .call_with_retry(async |operator| operator.cancel(CancelRequest { job }).await)
            .await?;
        terminal::print_stdout(&format!("Job {job} is cancelled."))
    }

    pub async fn discard_result(self) -> Result<()> {
        let Self { job, data_directory } = self;
        data_directory
            .create_client()
            .call_with_retry(async |operator| operator.discard(DiscardRequest { job }).await)
            .await?;
        terminal::print_stdout(&format!(
            "The result of job {job} is gone from the coordinator. Backups may still hold it."
        ))
    }
}

#[derive(clap::Args)]
pub struct ShowArgs {
    #[command(flatten)]
    job_args: JobArgs,

    /// Print one object
    #[arg(long)]
    json: bool,
}

impl ShowArgs {
    pub async fn run_command(self) -> Result<()> {
        let detail = self.job_args.data_directory.create_client().get_job(self.job_args.job).await?;
        if self.json {
            return terminal::print_json(&job_to_json(detail)?);
        }
        let rows = detail.rounds.iter().flat_map(|round| {
            let relays = round.relays.iter().map(move |relay| format_site_row(round, relay, " (relay)"));
            round.sites.iter().map(move |site| format_site_row(round, site, "")).chain(relays)
        });
        let rounds = format_columns(["ROUND", "SITE", "STATE", ">TIME", ">SENT", ">TRIES"], rows);
        terminal::print_stdout(&format!("{}\n{rounds}", format_job_table(Vec::from_iter(detail.entry))))?;
        if detail.fetches.is_empty() {
            return Ok(());
        }
        let rows = detail.fetches.into_iter().map(|fetch| {
            [format_local_time(&fetch.time), fetch.operator, fetch.file, fetch.part.to_string()]
        });
        terminal::print_stdout(&format!(
            "\n{}",
            format_columns(["FETCHED", "OPERATOR", "FILE", ">PART"], rows)
        ))
    }
}

fn format_site_row(round: &RoundEntry, site: &SiteRound, kind: &str) -> [String; 6] {
    let state = match site.state() {
        state @ SiteState::Working => format!("{state}, {:.0}%", 100.0 * site.completed_fraction),
        state => state.to_string(),
    };
    let [time, sent] = [format_seconds(site.milliseconds), DecimalBytes(site.bytes).to_string()]
        .map(|text| if site.state() == SiteState::Done { text } else { String::new() });
    let attempt_count = if site.attempt_count > 1 { site.attempt_count.to_string() } else { String::new() };
    [format_round_label(round), format!("{}{kind}", site.name), state, time, sent, attempt_count]
}
