//! The `forget` and `erasures` subcommands.

use anyhow::{Result, anyhow};
use myrmex_model::erasure_request::validate_erasure_request;
use myrmex_model::format::format_count;
use myrmex_proto::{ErasureEntry, ErasureState, ErasuresRequest, ForgetRequest, SiteErasure};
use myrmex_support::terminal::{self, PartialResultError};

use super::formatting::{format_columns, format_local_time};
use super::shared_args::DataDirectoryArgs;
use crate::cluster::client::FOLLOW_RETRY_TIMEOUT;

#[derive(clap::Args)]
pub struct ForgetArgs {
    /// Real ids, in any case or spacing; at most 20
    #[arg(required = true, value_name = "VEHICLE")]
    vehicles: Vec<String>,

    /// The justification, for the audit logs; it must not contain the ids
    #[arg(long, value_name = "TEXT")]
    reason: String,

    /// Accept an id that no site has records of, and exclude it from later ingests
    #[arg(long)]
    allow_unknown: bool,

    #[command(flatten)]
    data_directory: DataDirectoryArgs,

    /// Print one object
    #[arg(long)]
    json: bool,
}

impl ForgetArgs {
    pub async fn run_command(self) -> Result<()> {
        let Self { vehicles, reason, allow_unknown, data_directory, json } = self;
        validate_erasure_request(&vehicles, &reason)?;
        let id = myrmex_support::generate_random_hex::<16>()?;
        let request = ForgetRequest { id, vehicles, reason, allow_unknown };
        let mut client = data_directory.create_client();
        let entry = loop {
            let response =
                client.call_with_retry(async |operator| operator.forget(request.clone()).await).await?;
            match response.entry {
                Some(entry) => break entry,
                None => client.retry_timeout = FOLLOW_RETRY_TIMEOUT,
            }
        };
        if json { terminal::print_json(&entry) } else { terminal::print_stdout(&format_erasure(&entry)) }?;
        if entry.sites.iter().all(|site| site.state() == ErasureState::Confirmed) {
            return Ok(());
        }
        terminal::print_stderr(&format!(
            "Erasure {} is incomplete. A pending site runs it when it attaches, and `myrmex erasures` shows when it \
             has. For a failed site, remove the cause and repeat this command.",
            entry.erasure
        ));
        Err(anyhow!(PartialResultError))
    }
}

#[derive(clap::Args)]
pub struct ErasuresArgs {
    #[command(flatten)]
    data_directory: DataDirectoryArgs,

    /// Print an array of objects
    #[arg(long)]
    json: bool,
}

impl ErasuresArgs {
    pub async fn run_command(self) -> Result<()> {
        let mut client = self.data_directory.create_client();
        let response =
            client.call_with_retry(async |operator| operator.erasures(ErasuresRequest {}).await).await?;
        match (self.json, &response.erasures[..]) {
            (true, erasures) => terminal::print_json(&erasures),
            (false, []) => terminal::print_stdout("There are no erasures yet."),
            (false, erasures) => {
                terminal::print_stdout(&erasures.iter().map(format_erasure).collect::<Vec<_>>().join("\n"))
            }
        }
    }
}

fn join_numbers(numbers: &[impl ToString]) -> String {
    numbers.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ")
}

fn format_erasure(entry: &ErasureEntry) -> String {
    let ErasureEntry { erasure, operator, reason, submitted, vehicles, unmatched, jobs, sites } = entry;
    let format_row = |site: &SiteErasure| {
        let is_confirmed = site.state() == ErasureState::Confirmed;
        [
            site.name.clone(),
            site.state().to_string(),
            site.ended.as_deref().map_or_default(format_local_time),
            if is_confirmed { site.records.to_string() } else { String::new() },
            site.message.clone().unwrap_or_default(),
        ]
    };
    let mut text = format!(
        "Erasure {erasure} of {}, by {operator} at {}: {reason}\n{}",
        format_count(*vehicles, "vehicle"),
        format_local_time(submitted),
        format_columns(["SITE", "STATE", "ENDED", ">RECORDS", "CAUSE"], sites.iter().map(format_row)),
    );
    if !jobs.is_empty() {
        text += &format!("The coordinator erased the results of these jobs: {}.\n", join_numbers(jobs));
    }
    if !unmatched.is_empty() {
        text += &format!(
            "No confirmed site had a record of the ids at these positions: {}.\n",
            join_numbers(unmatched)
        );
    }
    text
}
