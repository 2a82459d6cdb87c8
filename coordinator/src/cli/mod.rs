//! The `myrmex` command. Its stages and their options come from the registry.

mod backup;
mod console;
mod erasure;
mod formatting;
mod jobs;
mod list_files;
mod local;
mod members;
mod shared_args;
mod signals;
mod submit;

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use clap::{ArgMatches, Args, Command, FromArgMatches, Subcommand};
use myrmex_engine::{Registry, StageEntry};

use myrmex_net::service;
use myrmex_net::transport::Listener;
use myrmex_support::config;
use myrmex_support::man_pages::{self, Manual};
use myrmex_support::terminal;
use serde_json::Value;
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::{HealthCheckRequest, health_client::HealthClient};

use crate::cluster::ServeArgs;

use crate::jobs::options;
use shared_args::DataDirectoryArgs;

/// The commands that do not take a stage.
#[derive(Subcommand)]
enum BasicCommand {
    /// Simulate a province, find its groups and write the report
    #[command(after_help = "Example:\n  myrmex demo --out demo", display_order = 0)]
    Demo(local::DemoArgs),
    /// Explore files on this machine in a browser, until stopped
    #[command(after_help = "Example:\n  myrmex console sites/*", display_order = 2)]
    Console(console::ConsoleArgs),
    /// Run the coordinator of a cluster, until stopped
    #[command(after_help = "Example:\n  myrmex serve --data centre --advertise myrmex.example.org")]
    Serve(ServeArgs),
    /// Print a one-time token with which a node, relay or operator joins
    #[command(
        after_help = "Examples:\n  myrmex invite north --data centre\n  myrmex invite toll-7 --via city --data centre"
    )]
    Invite(members::InviteArgs),
    /// Become an operator of a cluster, from another machine
    #[command(after_help = "Example:\n  myrmex join TOKEN --data ~/.myrmex")]
    Join(members::JoinArgs),
    /// Print a one-time link into the coordinator's console, or a token for its API
    #[command(after_help = "Examples:\n  myrmex login --data centre\n  myrmex login --token --data centre")]
    Login(console::LoginArgs),
    /// List the sites and relays, each with its state and last record
    #[command(after_help = "Example:\n  myrmex nodes --data centre")]
    Nodes(members::NodesArgs),
    /// List the queue and the history
    #[command(after_help = "Example:\n  myrmex jobs --last 10 --data centre")]
    Jobs(jobs::JobsArgs),
    /// Show each site's state, time and bytes in each round of a job
    #[command(after_help = "Example:\n  myrmex show 12 --data centre")]
    Show(jobs::ShowArgs),
    /// Wait for a job, and write its result
    #[command(after_help = "Example:\n  myrmex fetch 12 --data centre --out result")]
    Fetch(submit::FetchArgs),
    /// Cancel a job, and stop its tasks on the nodes
    #[command(after_help = "Example:\n  myrmex cancel 12 --data centre")]
    Cancel(jobs::JobArgs),
    /// Ask the sites for the real ids and the records behind a finding
    #[command(
        after_help = "Example:\n  myrmex reveal 12 --group 1 --reason \"case 2024/17\" --data centre --out evidence"
    )]
    Reveal(submit::RevealArgs),
    /// Erase a job's result from the coordinator; its history stays
    #[command(after_help = "Example:\n  myrmex discard 12 --data centre")]
    Discard(jobs::JobArgs),
    /// Erase vehicles and their misreads at every site, and the coordinator's results that hold them
    #[command(
        after_help = "Example:\n  myrmex forget 'AB 123 CD' --reason \"request 2024/31\" --data centre"
    )]
    Forget(erasure::ForgetArgs),
    /// List the erasures, each with the sites that have confirmed it and those that are pending
    #[command(after_help = "Example:\n  myrmex erasures --data centre")]
    Erasures(erasure::ErasuresArgs),
    /// Revoke the access of a node, relay or operator immediately
    #[command(after_help = "Example:\n  myrmex revoke north --data centre")]
    Revoke(members::RevokeArgs),
    /// Copy the coordinator's keys, members, jobs and results, except reveals, to one file; it may be running
    #[command(after_help = "Example:\n  myrmex backup centre.backup --data centre")]
    Backup(backup::BackupArgs),
    /// Create a coordinator's directory from a backup
    #[command(
        after_help = "Example:\n  myrmex restore centre.backup --keep north,south,ada --data new-centre"
    )]
    Restore(backup::RestoreArgs),
    /// Fail unless the coordinator passes its gRPC health check
    #[command(after_help = "Example:\n  myrmex health --data centre")]
    Health(DataDirectoryArgs),
    #[command(flatten)]
    Manual(Manual),
}

/// Builds a command with one subcommand per stage, which has the options of the stage and of `A`.
fn build_stage_command<A: Args>(
    name: &'static str,
    about: &'static str,
    example_args: &str,
    registry: &Registry,
) -> Command {
    let example = |stage: &str, options: &str| {
        format!("Example:\n  myrmex {name} {stage} {example_args}{options} --out result")
    };
    let stages = registry.iter_stages().map(|stage| {
        options::hide_unsupported_options(
            A::augment_args(list_files::add_options((stage.build_command)())),
            stage,
        )
        .about(stage.about)
        .long_about(None)
        .after_help(example(stage.name, &stage.format_example_options()))
    });
    Command::new(name)
        .about(about)
        .after_help(example("groups", ""))
        .subcommand_value_name("STAGE")
        .subcommand_help_heading("Stages")
        .subcommand_required(true)
        .arg_required_else_help(true)
        .subcommands(stages)
}

pub fn build_command(registry: &Registry) -> Command {
    let run = "Mine files on this machine, with one embedded node for each site";
    let program = Command::new("myrmex")
        .subcommand(build_stage_command::<local::RunArgs>("run", run, "sites/*", registry).display_order(1))
        .subcommand(
            build_stage_command::<submit::SubmitArgs>(
                "submit",
                "Run a job on the cluster",
                "--data centre",
                registry,
            )
            .display_order(6),
        );
    man_pages::add_examples(BasicCommand::augment_subcommands(program))
        .about("Mines vehicle trajectories at the sites where they lie")
        .long_about(None)
        .after_help("Examples:\n  myrmex demo\n  myrmex run groups sites/* --out result")
        .version(env!("CARGO_PKG_VERSION"))
        .subcommand_required(true)
        .arg_required_else_help(true)
}

fn parse_stage_command<A: FromArgMatches>(
    registry: &Registry,
    matches: &ArgMatches,
) -> Result<(StageEntry, Value, A)> {
    let (name, matches) = matches.subcommand().context("no stage was given")?;
    let stage = registry.get_stage(name)?;
    Ok((stage, list_files::parse_params(stage, matches)?, A::from_arg_matches(matches)?))
}

pub fn main() -> Result<()> {
    let registry = Arc::new(myrmex_stages::registry());
    let matches = config::parse_args(build_command(&registry))?;
    match matches.subcommand() {
        Some(("run", matches)) => {
            terminal::init_cli_output();
            let (stage, params, args) = parse_stage_command(&registry, matches)?;
            local::run_stage(registry, stage, params, args)
        }
        Some(("submit", matches)) => {
            terminal::init_cli_output();
            let (stage, params, args) = parse_stage_command::<submit::SubmitArgs>(&registry, matches)?;
            block_on(args.run_command(
                stage,
                &params,
                matches.subcommand_matches(stage.name).unwrap_or(matches),
            ))
        }
        _ => BasicCommand::from_arg_matches(&matches)?.run_command(registry),
    }
}

impl BasicCommand {
    fn run_command(self, registry: Arc<Registry>) -> Result<()> {
        match &self {
            Self::Serve(serve) => terminal::init_server_logging(serve.operations.log_format),
            _ => terminal::init_cli_output(),
        }
        match self {
            Self::Demo(args) => local::run_demo(registry, &args),
            Self::Console(console) => console.run_command(registry),
            Self::Serve(serve) => service::run_until_stopped(serve.run_server(registry, Listener::bind_tcp)),
            Self::Invite(invite) => block_on(invite.run_command()),
            Self::Join(join) => block_on(join.run_command()),
            Self::Login(login) => block_on(login.run_command()),
            Self::Nodes(nodes) => block_on(nodes.run_command()),
            Self::Jobs(jobs) => block_on(jobs.run_command()),
            Self::Show(show) => block_on(show.run_command()),
            Self::Fetch(fetch) => block_on(fetch.run_command()),
            Self::Cancel(job) => block_on(job.cancel_job()),
            Self::Reveal(reveal) => block_on(reveal.run_command()),
            Self::Discard(job) => block_on(job.discard_result()),
            Self::Forget(forget) => block_on(forget.run_command()),
            Self::Erasures(erasures) => block_on(erasures.run_command()),
            Self::Revoke(revoke) => block_on(revoke.run_command()),
            Self::Backup(backup) => backup.run_command(),
            Self::Restore(restore) => restore.run_command(),
            Self::Health(data_directory) => block_on(check_health(&data_directory)),
            Self::Manual(manual) => manual.run_command(build_command(&registry)),
        }
    }
}

async fn check_health(data_directory: &DataDirectoryArgs) -> Result<()> {
    let health = HealthClient::new(data_directory.create_client().connect().await?)
        .check(HealthCheckRequest::default())
        .await?;
    ensure!(
        health.get_ref().status() == ServingStatus::Serving,
        "the coordinator is not serving: its health status is {}",
        health.get_ref().status().as_str_name()
    );
    terminal::print_stdout("serving")
}

fn block_on(command: impl Future<Output = Result<()>>) -> Result<()> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(command)
}
