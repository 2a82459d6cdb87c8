//! The `myrmex-node` command.

mod erasure_commands;
mod explain;
mod revision_commands;
mod shard_commands;
mod shard_output;
mod status;
mod verify;

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use myrmex_net::service;
use myrmex_net::transport::{self, Listener};
use myrmex_support::config;

use self::shard_commands::ShardCommand;
use self::status::NodeStatus;
use crate::policy::Policy;
use crate::server::ServeArgs;
use myrmex_support::keyfile;
use myrmex_support::man_pages::{self, Manual};
use myrmex_support::terminal;

/// Holds one site's records, and mines them where they lie.
#[derive(Parser)]
#[command(
    name = "myrmex-node",
    version,
    after_help = "Example:\n  myrmex-node ingest --data shards/north exports/"
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    #[command(flatten)]
    Shard(ShardCommand),

    /// Join a cluster and run its tasks, as a node or a relay, until stopped
    #[command(
        after_help = "Example:\n  myrmex-node serve --data shards/north --join TOKEN --pseudonym-key province.key"
    )]
    Serve(Box<ServeArgs>),

    /// Generate the pseudonym key that all sites share, and that the coordinator must never get
    #[command(after_help = "Example:\n  myrmex-node keygen province.key")]
    Keygen {
        /// Where to write it
        file: PathBuf,

        /// Do nothing if the file holds a key already
        #[arg(long)]
        if_missing: bool,
    },

    /// Show whether the node is connected, what it holds and what it allows
    #[command(after_help = "Example:\n  myrmex-node status --data shards/north")]
    Status {
        /// The node's data directory
        #[arg(long, value_name = "DIR", env = "MYRMEX_DATA")]
        data: PathBuf,

        /// Print one object
        #[arg(long)]
        json: bool,

        /// Fail unless it is running and connected, its policy can be read and no chunk is missing or truncated, as a health check
        #[arg(long)]
        check: bool,
    },

    #[command(flatten)]
    Manual(Manual),
}

pub fn build_command() -> clap::Command {
    man_pages::add_examples(Cli::command().subcommand(explain::build_command(&myrmex_stages::registry())))
}

pub fn main() -> Result<()> {
    let matches = config::parse_args(build_command())?;
    if let Some(matches) = matches.subcommand_matches(explain::NAME) {
        terminal::init_cli_output();
        return explain::run_command(&myrmex_stages::registry(), matches);
    }
    let Cli { command } = Cli::from_arg_matches(&matches)?;
    match &command {
        Command::Serve(serve) => terminal::init_server_logging(serve.operations.log_format),
        _ => terminal::init_cli_output(),
    }
    match command {
        Command::Shard(command) => command.run_command(),
        Command::Manual(manual) => manual.run_command(build_command()),
        Command::Serve(serve) => {
            serve.resources.init_thread_pool()?;
            service::run_until_stopped(serve.run_server(
                myrmex_stages::registry().into(),
                transport::create_tcp_dialer(),
                Listener::bind_tcp,
            ))
        }
        Command::Keygen { file, if_missing } => {
            if !(if_missing && file.exists()) {
                keyfile::generate_key_file(&file)?;
            }
            let key = keyfile::read_key(&file)?.fingerprint();
            let file = file.display();
            terminal::print_stdout(&format!(
                "{file} holds key {key}. Give it to every site, and never to the coordinator."
            ))
        }
        Command::Status { data, json, check } => {
            let registry = myrmex_stages::registry();
            let status = NodeStatus::read_from_directory(&data, &registry)?;
            if json { terminal::print_json(&status) } else { terminal::print_stdout(&status.to_string()) }?;
            if check {
                if myrmex_storage::is_shard(&data) {
                    myrmex_storage::check_chunk_sizes(&data)?;
                }
                if let Some(error) = &status.link.watch_error {
                    anyhow::bail!("the watched directory is not fully read: {error}");
                }
                ensure!(status.link.connected, "the node in {} is not connected", data.display());
                Policy::read_from_directory(&data, &registry)?;
            }
            Ok(())
        }
    }
}
