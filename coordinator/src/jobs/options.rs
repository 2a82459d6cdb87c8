//! The stage-independent options of a queued job, shared by `submit` and the console.

use anyhow::Result;
use clap::parser::ValueSource;
use clap::{Arg, ArgAction, ArgMatches, Args, Command};
use myrmex_engine::StageEntry;
use myrmex_model::record_filter::RecordFilter;
use myrmex_model::units::{Milliseconds, Quantity};
use myrmex_proto::{JobDetail, SubmitRequest};
use myrmex_support::timezone::parse_zone;
use serde_json::{Map, Value, json};

/// The help heading of the options that apply only on a cluster.
pub const CLUSTER_HEADING: &str = "On the cluster";

#[derive(Args)]
#[command(next_help_heading = CLUSTER_HEADING)]
pub struct TimeoutOptions {
    /// Go on without sites that stay away or refuse; the result is marked, and a command's exit status is 3
    #[arg(long)]
    allow_partial: bool,

    /// How long a site may be away before it is given up on
    #[arg(long, value_name = "DURATION", default_value = "2min")]
    wait: Quantity<Milliseconds>,

    /// How long a site may work on one round before it is given up on
    #[arg(long, value_name = "DURATION", default_value = "6h")]
    round_limit: Quantity<Milliseconds>,
}

impl TimeoutOptions {
    /// Returns `request` with these options and a new random id.
    pub fn complete_request(&self, request: SubmitRequest) -> Result<SubmitRequest> {
        Ok(SubmitRequest {
            id: myrmex_support::generate_random_hex::<16>()?,
            allow_partial: self.allow_partial,
            wait_milliseconds: self.wait.amount() as u64,
            round_limit_milliseconds: self.round_limit.amount() as u64,
            ..request
        })
    }
}

#[derive(Args)]
pub struct QueryOptions {
    /// For the sites' audit logs; it makes the job a reveal, which only you can fetch. A job about one vehicle needs it
    #[arg(long, value_name = "TEXT", help_heading = CLUSTER_HEADING)]
    reason: Option<String>,

    /// List the groups that are new, changed or gone since this earlier job
    #[arg(long, value_name = "JOB", help_heading = "Comparing")]
    since: Option<u64>,

    #[command(flatten)]
    filter: RecordFilter,

    /// The time zone of all sites, such as Europe/Berlin, for times that have a UTC offset [default: as ingested]
    #[arg(long, value_name = "ZONE", help_heading = "Which records", value_parser = validate_timezone)]
    timezone: Option<String>,
}

fn validate_timezone(name: &str) -> Result<String> {
    parse_zone(name).map(|_| name.to_owned())
}

impl QueryOptions {
    /// Builds a request for `stage`. `matches` must come from a command with all the options of [`build_command`].
    pub fn build_request(
        self,
        stage: StageEntry,
        params: &Value,
        matches: &ArgMatches,
    ) -> Result<SubmitRequest> {
        self.filter.validate_options()?;
        Ok(SubmitRequest {
            stage: stage.name.into(),
            params: params.to_string(),
            filter: serde_json::to_string(&RecordFilter { timezone: self.timezone, ..self.filter })?,
            reason: self.reason.unwrap_or_default(),
            since: self.since,
            options: Some(collect_values(stage, matches, ValueSource::CommandLine).to_string()),
            ..SubmitRequest::default()
        })
    }
}

/// Returns a parser for all options of a job of `stage`.
pub fn build_command(stage: StageEntry) -> Command {
    hide_unsupported_options(
        TimeoutOptions::augment_args(QueryOptions::augment_args((stage.build_command)())),
        stage,
    )
    .no_binary_name(true)
    .disable_help_flag(true)
}

/// Hides `--since` if `stage` does not support comparison.
pub fn hide_unsupported_options(command: Command, stage: StageEntry) -> Command {
    command.mut_args(|arg| if arg.get_id() == "since" { arg.hide(stage.comparison.is_none()) } else { arg })
}

pub fn is_flag(arg: &Arg) -> bool {
    !arg.get_action().takes_values()
}

pub fn is_list(arg: &Arg) -> bool {
    matches!(arg.get_action(), ArgAction::Append)
}

/// Returns the options whose value comes from `source`, as a JSON object from long name to raw text.
pub fn collect_values(stage: StageEntry, matches: &ArgMatches, source: ValueSource) -> Value {
    let value = |arg: &Arg| {
        let id = Some(arg.get_id().as_str()).filter(|id| matches.value_source(id) == Some(source))?;
        let mut texts = matches.get_raw(id)?.map(|text| text.to_string_lossy());
        let value = match arg {
            _ if is_flag(arg) => (source == ValueSource::CommandLine).into(),
            _ if is_list(arg) => texts.collect(),
            _ => texts.next()?.into(),
        };
        Some((arg.get_long()?.to_owned(), value))
    };
    build_command(stage).get_arguments().filter_map(value).collect::<Map<_, _>>().into()
}

/// Returns a job and its request as the JSON of `show --json` and the console's API.
pub fn job_to_json(
    JobDetail { entry, request, rounds, files, withheld, fetches, .. }: JobDetail,
) -> Result<Value> {
    let mut job = json!(entry.unwrap_or_default());
    let request = request.unwrap_or_default();
    job["params"] = serde_json::from_str(&request.params)?;
    job["scope"] = serde_json::from_str(&request.filter)?;
    job["options"] = serde_json::from_str(request.options.as_deref().unwrap_or("null"))?;
    job["sites"] = json!(request.sites);
    job["allow_partial"] = json!(request.allow_partial);
    job["reason"] = json!(Some(request.reason).filter(|reason| !reason.is_empty()));
    job["rounds"] = json!(rounds);
    job["files"] = json!(files);
    job["withheld"] = json!(withheld);
    job["fetches"] = json!(fetches);
    Ok(job)
}
