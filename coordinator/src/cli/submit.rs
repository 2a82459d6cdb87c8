//! The `submit`, `reveal` and `fetch` subcommands, which run jobs on a cluster and download their results.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::ArgMatches;
use myrmex_engine::{Stage, StageEntry};
use myrmex_model::vehicle::Pseudonym;
use myrmex_proto::{MemberState, MembersRequest, SubmitRequest};
use myrmex_stages::reveal;
use myrmex_support::terminal::{self, PartialResultError};
use serde_json::Value;

use super::shared_args::DataDirectoryArgs;
use super::signals::remove_on_signal;
use crate::cluster::client::Client;
use crate::jobs::options::{CLUSTER_HEADING, QueryOptions, TimeoutOptions};
use crate::result::Destination;

/// How a job is run, whatever it is.
#[derive(clap::Args)]
#[command(next_help_heading = "Cluster and result")]
struct LaunchArgs {
    #[command(flatten)]
    data_directory: DataDirectoryArgs,

    /// The directory for the result; an earlier result there is replaced
    #[arg(long, value_name = "DIR", required_unless_present = "detach", conflicts_with = "detach")]
    out: Option<PathBuf>,

    /// Print the job's number and return; `myrmex fetch` gets the result
    #[arg(long)]
    detach: bool,

    /// Only these nodes, or all nodes below these relays [default: all]
    #[arg(long, value_name = "NAME,...", value_delimiter = ',')]
    sites: Vec<String>,

    #[command(flatten)]
    timeouts: TimeoutOptions,
}

impl LaunchArgs {
    async fn submit_job(self, client: &mut Client, mut request: SubmitRequest) -> Result<()> {
        // Fail before the sites do any work if `--out` is not writable.
        self.out.as_deref().map(Destination::prepare_directory).transpose()?;
        if !self.sites.is_empty() {
            request.sites = self.sites.iter().map(|site| site.trim().into()).collect();
        }
        let request = self.timeouts.complete_request(request)?;
        let job = client.call_with_retry(async |operator| operator.submit(request.clone()).await).await?.job;
        let Some(out) = self.out else { return terminal::print_stdout(&job.to_string()) };
        terminal::print_stderr(&format!(
            "Job {job} is in the queue. It continues if this command exits; `myrmex cancel {job}` stops it."
        ));
        wait_and_fetch(client, job, &out).await
    }
}

async fn wait_and_fetch(client: &mut Client, job: u64, out: &Path) -> Result<()> {
    let detail = client.follow_job(job).await?;
    let destination = Destination::prepare_directory(out)?;
    remove_on_signal(vec![destination.staging_path().to_owned()])?;
    let published = client.fetch_result(detail, &destination).await?;
    terminal::print_stdout(&published.to_string())?;
    ensure!(published.staged.complete, PartialResultError);
    Ok(())
}

#[derive(clap::Args)]
pub struct SubmitArgs {
    #[command(flatten)]
    launch: LaunchArgs,

    /// Use the pseudonyms of this earlier job, while the sites allow them [default: those of the current 30 days]
    #[arg(long, value_name = "JOB", help_heading = CLUSTER_HEADING)]
    pseudonyms_of: Option<u64>,

    #[command(flatten)]
    query: QueryOptions,
}

impl SubmitArgs {
    pub async fn run_command(self, stage: StageEntry, params: &Value, matches: &ArgMatches) -> Result<()> {
        let request = self.query.build_request(stage, params, matches)?;
        let request = SubmitRequest { pseudonyms_of: self.pseudonyms_of, ..request };
        let mut client = self.launch.data_directory.create_client();
        self.launch.submit_job(&mut client, request).await
    }
}

#[derive(clap::Args)]
pub struct FetchArgs {
    /// The job's number
    job: u64,

    #[command(flatten)]
    data_directory: DataDirectoryArgs,

    /// The directory for the result; an earlier result there is replaced
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
}

impl FetchArgs {
    pub async fn run_command(self) -> Result<()> {
        Destination::prepare_directory(&self.out)?;
        wait_and_fetch(&mut self.data_directory.create_client(), self.job, &self.out).await
    }
}

#[derive(clap::Args)]
pub struct RevealArgs {
    /// The job whose finding it is; its sites, time range and area apply
    job: u64,

    #[command(flatten)]
    params: reveal::Params,

    /// All vehicles of these groups, by their numbers in the job's main table
    #[arg(long, value_name = "N,...", value_delimiter = ',')]
    group: Vec<u64>,

    /// The justification; each site writes it to its audit log
    #[arg(long, value_name = "TEXT")]
    reason: String,

    #[command(flatten)]
    launch: LaunchArgs,
}

impl RevealArgs {
    pub async fn run_command(self) -> Result<()> {
        let Self { job, mut params, group, reason, launch } = self;
        ensure!(!reason.trim().is_empty(), "a reveal needs a reason, but --reason is blank");
        ensure!(
            !params.vehicles.is_empty() || !group.is_empty(),
            "name the vehicles by their pseudonyms, or give --group"
        );
        let mut client = launch.data_directory.create_client();
        let detail = client.follow_job(job).await?;
        let request = detail.request.unwrap_or_default();
        if !group.is_empty() {
            // A stage that finds groups lists their members in the table that has the stage's name.
            let file_name = format!("{}.csv", request.stage);
            ensure!(detail.files.contains(&file_name), "job {job}: its result has no groups of vehicles");
            let mut table = Vec::new();
            client.download_file(job, &file_name, &mut table).await?;
            params
                .vehicles
                .extend(parse_group_members(&table, &group).with_context(|| format!("job {job}"))?);
        }
        let sites = list_participating_sites(&mut client, job).await?;
        let filter = request.filter;
        let stage = <reveal::Reveal as Stage>::NAME.into();
        let params = serde_json::to_string(&params)?;
        launch
            .submit_job(
                &mut client,
                SubmitRequest {
                    stage,
                    params,
                    filter,
                    sites,
                    reason,
                    pseudonyms_of: Some(job),
                    ..SubmitRequest::default()
                },
            )
            .await
    }
}

/// Returns the sites that contributed to the result of `job` and have not been revoked.
async fn list_participating_sites(client: &mut Client, job: u64) -> Result<Vec<String>> {
    let members =
        client.call_with_retry(async |operator| operator.members(MembersRequest {}).await).await?.members;
    let sites =
        client.get_job(job).await?.rounds.pop().unwrap_or_default().sites.into_iter().map(|site| site.name);
    let has_joined = |site: &String| {
        members.iter().any(|member| {
            member.name == *site && matches!(member.state(), MemberState::Online | MemberState::Offline)
        })
    };
    let (sites, revoked): (Vec<String>, Vec<String>) = sites.partition(has_joined);
    ensure!(!sites.is_empty(), "every site of job {job} has been revoked");
    if !revoked.is_empty() {
        terminal::print_stderr(&format!(
            "These sites of job {job} have been revoked, and are skipped: {}.",
            revoked.join(", ")
        ));
    }
    Ok(sites)
}

/// The columns of a job's main table that `--group` reads, matched by name.
#[derive(serde::Deserialize)]
struct MemberRow {
    group: u64,
    vehicle: String,
}

/// Returns the vehicles of `groups` from the CSV text of a job's main table.
fn parse_group_members(table: &[u8], groups: &[u64]) -> Result<BTreeSet<Pseudonym>> {
    let mut table = csv::Reader::from_reader(table);
    let header = table.headers()?;
    let has_columns = ["group", "vehicle"].iter().all(|name| header.iter().any(|column| column == *name));
    ensure!(has_columns, "its result has no groups of vehicles");
    let rows: Vec<MemberRow> = table.deserialize().collect::<Result<_, _>>()?;
    if let Some(absent) = groups.iter().find(|&&group| rows.iter().all(|row| row.group != group)) {
        anyhow::bail!("its result has no group {absent}");
    }
    let selected = rows.iter().filter(|row| groups.contains(&row.group));
    selected.map(|row| row.vehicle.parse().map_err(anyhow::Error::msg)).collect()
}
