//! The `invite`, `join`, `nodes` and `revoke` subcommands.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use myrmex_model::format::format_thousands;
use myrmex_model::units::{Milliseconds, Quantity};
use myrmex_net::enrolment::redeem_token;
use myrmex_net::identity::Identity;
use myrmex_net::{token, transport};
use myrmex_proto::{InviteRequest, MemberEntry, MembersRequest, RevokeRequest, RevokeResponse, Role};
use myrmex_support::secure_fs::{self, OverwritePolicy};
use myrmex_support::terminal;
use tonic::{Code, Status};

use super::formatting::{format_columns, format_local_time};
use super::shared_args::{DataDirectoryArgs, ceil_to_seconds};
use crate::store::Store;

/// Retry timeout with `--via`: a relay that has just started needs time to connect and report its address.
const RELAY_RETRY_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
pub struct InviteArgs {
    /// The member's name in results and logs; each name gets its own token
    #[arg(required = true, value_name = "NAME")]
    names: Vec<String>,

    #[command(flatten)]
    data_directory: DataDirectoryArgs,

    /// The member's role
    #[arg(long, default_value = "node",
          value_parser = PossibleValuesParser::new(Role::ALL.map(Role::name)).try_map(|name| Role::from_name(&name).ok_or("unknown role")))]
    role: Role,

    /// The relay that it attaches to [default: the coordinator itself]
    #[arg(long, value_name = "RELAY")]
    via: Option<String>,

    /// How long the token can be used
    #[arg(long, value_name = "DURATION", default_value = "24h")]
    expires: Quantity<Milliseconds>,

    /// Write each token to DIR/NAME, and print none
    #[arg(long, value_name = "DIR")]
    save: Option<PathBuf>,

    /// Skip names that have already joined
    #[arg(long)]
    if_missing: bool,
}

impl InviteArgs {
    pub async fn run_command(self) -> Result<()> {
        let mut client = self.data_directory.create_client();
        if self.via.is_some() {
            client.retry_timeout = RELAY_RETRY_TIMEOUT;
        }
        self.save.as_deref().map(secure_fs::create_directory).transpose()?;
        for name in self.names {
            let via = self.via.clone().unwrap_or_default();
            let ttl_seconds = ceil_to_seconds(self.expires);
            let request = InviteRequest { name: name.clone(), role: self.role.into(), via, ttl_seconds };
            let has_joined = |error: &anyhow::Error| {
                error.downcast_ref().is_some_and(|status: &Status| status.code() == Code::AlreadyExists)
            };
            let token =
                match client.call_with_retry(async |operator| operator.invite(request.clone()).await).await {
                    Err(error) if self.if_missing && has_joined(&error) => continue,
                    invited => invited?.token,
                };
            match &self.save {
                Some(directory) => secure_fs::write_atomically(
                    &directory.join(&name),
                    format!("{token}\n").as_bytes(),
                    OverwritePolicy::Replace,
                )?,
                None => terminal::print_stdout(&token)?,
            }
            let command = if self.role == Role::Operator {
                "myrmex join TOKEN --data DIR"
            } else {
                "myrmex-node serve --data DIR --join TOKEN"
            };
            terminal::print_stderr(&format!(
                "The token for {name} works once, within {}: {command}",
                self.expires
            ));
        }
        Ok(())
    }
}

#[derive(clap::Args)]
pub struct JoinArgs {
    /// From `myrmex invite NAME --role operator`
    #[arg(env = "MYRMEX_JOIN", hide_env_values = true)]
    token: String,

    /// A directory of your own, for your key
    #[arg(long, value_name = "DIR", env = "MYRMEX_DATA")]
    data: PathBuf,

    /// Dial this address, and not the one in the token
    #[arg(long, value_name = "ADDR")]
    upstream: Option<String>,
}

impl JoinArgs {
    pub async fn run_command(self) -> Result<()> {
        let token = token::decode_token(&self.token)?;
        let data = self.data.display();
        ensure!(
            token.role() == Role::Operator,
            "the token is for a {}: use it with `myrmex-node serve --join`",
            token.role().name()
        );
        let is_free = !Store::has_database(&self.data)
            && Identity::read_from_directory(&self.data)?
                .is_none_or(|identity| identity.role == Role::Operator);
        ensure!(is_free, "{data} is the directory of a coordinator or a node; an operator needs their own");
        let identity =
            redeem_token(&self.data, &token, self.upstream.as_deref(), &transport::create_tcp_dialer())
                .await
                .context("cannot join")?;
        terminal::print_stdout(&format!(
            "You are operator {} at {}. Give commands --data {data}.",
            identity.name, identity.address
        ))
    }
}

#[derive(clap::Args)]
pub struct NodesArgs {
    #[command(flatten)]
    data_directory: DataDirectoryArgs,

    /// List the operators too
    #[arg(long)]
    all: bool,

    /// Print an array of objects
    #[arg(long)]
    json: bool,
}

impl NodesArgs {
    pub async fn run_command(self) -> Result<()> {
        let mut members = self
            .data_directory
            .create_client()
            .call_with_retry(async |operator| operator.members(MembersRequest {}).await)
            .await?
            .members;
        members.retain(|member| self.all || member.role() != Role::Operator);
        if self.json {
            return terminal::print_json(&members);
        }
        if members.is_empty() {
            return terminal::print_stdout("There are no nodes yet. Add one with `myrmex invite NAME`.");
        }
        let format_row = |member: MemberEntry| {
            let role = member.role().to_string();
            let state = member.state().to_string();
            let MemberEntry { name, online, via, records, last_record, last_seen, error_message, .. } =
                member;
            let last_seen = last_seen.filter(|_| !online).map(|time: String| format_local_time(&time));
            [
                Some(name),
                Some(role),
                Some(state),
                via,
                records.map(format_thousands),
                last_record,
                last_seen,
                error_message,
            ]
            .map(Option::unwrap_or_default)
        };
        terminal::print_stdout(&format_columns(
            ["NAME", "ROLE", "STATE", "VIA", ">RECORDS", "LAST RECORD", "LAST SEEN", "TROUBLE"],
            members.into_iter().map(format_row),
        ))
    }
}

#[derive(clap::Args)]
pub struct RevokeArgs {
    /// A node, relay or operator, or an invitation that is still open
    name: String,

    #[command(flatten)]
    data_directory: DataDirectoryArgs,
}

impl RevokeArgs {
    pub async fn run_command(self) -> Result<()> {
        let Self { name, data_directory } = self;
        let RevokeResponse { disconnected_members, enrolled, cancelled } = data_directory
            .create_client()
            .call_with_retry(async |operator| operator.revoke(RevokeRequest { name: name.clone() }).await)
            .await?;
        terminal::print_stdout(&format!("{name} is revoked."))?;
        cancelled
            .iter()
            .try_for_each(|job| terminal::print_stdout(&format!("Their job {job} is cancelled.")))?;
        if !enrolled.is_empty() {
            terminal::print_stdout(&format!(
                "These joined with their tokens, and are still members: {}.",
                enrolled.join(", ")
            ))?;
        }
        if !disconnected_members.is_empty() {
            terminal::print_stdout(&format!(
                "These attach through it, and are offline until a new relay joins under its name: {}.",
                disconnected_members.join(", ")
            ))?;
        }
        Ok(())
    }
}
