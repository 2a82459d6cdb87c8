//! The `console` and `login` subcommands.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};
use clap::Arg;
use myrmex_engine::Registry;
use myrmex_ingest::IngestOptions;
use myrmex_model::units::{Milliseconds, Quantity};
use myrmex_net::transport::Listener;
use myrmex_proto::LoginRequest;
use myrmex_support::keyfile::LOCAL_KEY;
use myrmex_support::resources::ResourceOptions;
use myrmex_support::secure_fs::create_temp_directory;
use myrmex_support::terminal;

use super::shared_args::{DataDirectoryArgs, ceil_to_seconds};
use super::signals::remove_on_signal;
use crate::cluster::CertificateAuthority;
use crate::console::{ConsoleOptions, SESSION_LIFETIME, create_console, is_on_loopback, print_link};
use crate::jobs::{JobBackend, JobQueue};
use crate::local::embedded::EmbeddedNodes;
use crate::local::sites;
use crate::result::TileOptions;
use crate::store::Store;

#[derive(clap::Args)]
#[command(mut_args(strip_console_prefix))]
pub struct ConsoleArgs {
    /// A file, a directory of files, or a node's data directory; each gets a node of its own
    #[arg(required = true, value_name = "SITE")]
    sites: Vec<PathBuf>,

    #[command(flatten)]
    console_options: ConsoleOptions,

    #[command(flatten)]
    tile_options: TileOptions,

    #[command(flatten)]
    ingest_options: IngestOptions,

    #[command(flatten)]
    resources: ResourceOptions,
}

/// Strips the `console` prefix from an option's long name, since only `serve` needs it.
fn strip_console_prefix(arg: Arg) -> Arg {
    match arg.get_long().and_then(|long| long.strip_prefix("console")).map(str::to_owned) {
        Some(rest) if rest.is_empty() => arg.long("listen").help(
            "Where it listens; beyond loopback it uses TLS [default: 127.0.0.1:7480, or the next free port]",
        ),
        Some(rest) => arg.long(rest[1..].to_owned()),
        None => arg,
    }
}

impl ConsoleArgs {
    pub fn run_command(self, registry: Arc<Registry>) -> Result<()> {
        self.resources.init_thread_pool()?;
        let scratch = create_temp_directory()?;
        let memory_bytes = self.resources.get_record_budget_bytes();
        let directory = scratch.path();
        remove_on_signal(vec![directory.to_owned()])?;
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?;
        // Bind first, so that a port conflict is reported before the files are read.
        let console_listener =
            runtime.block_on(self.console_options.bind_listener(directory, None, Listener::bind_tcp))?;
        let console_listener = console_listener.context("--listen needs an address")?;

        let sites = sites::load_shards(&self.sites, &self.ingest_options, memory_bytes, directory)?;
        let nodes = EmbeddedNodes {
            registry,
            key: LOCAL_KEY,
            min_vehicles: 1,
            memory_bytes,
            scratch: directory.into(),
            default_timezone: self.ingest_options.timezone,
        };
        let store = Store::open(directory, CertificateAuthority::generate_keys)?.into();
        let queue =
            JobQueue::new(store, JobBackend::Local(nodes, sites), self.tile_options.tiles, directory.into());
        let (console, console_server) = create_console(queue.clone(), console_listener);
        console.print_owner_link()?;
        terminal::print_stderr(
            "Ctrl-C stops the console, and removes its jobs: download what you want to keep.",
        );
        runtime.block_on(async {
            tokio::select! {
                failed = console_server => failed,
                failed = queue.process_jobs() => failed,
            }
        })
    }
}

#[derive(clap::Args)]
pub struct LoginArgs {
    #[command(flatten)]
    data_directory: DataDirectoryArgs,

    /// Print a bearer token for a program, and no link
    #[arg(long)]
    token: bool,

    /// How long the session or the token lasts, unless the coordinator restarts
    #[arg(long, value_name = "DURATION", default_value_t = Quantity::new(SESSION_LIFETIME.as_millis() as f64))]
    expires: Quantity<Milliseconds>,
}

impl LoginArgs {
    pub async fn run_command(self) -> Result<()> {
        let request = LoginRequest { token: self.token, ttl_seconds: ceil_to_seconds(self.expires) };
        let login = self
            .data_directory
            .create_client()
            .call_with_retry(async |operator| operator.login(request).await)
            .await?;
        if self.token {
            terminal::print_stdout(&login.secret)?;
            let url = &login.url;
            let lifetime = self.expires;
            terminal::print_stderr(&format!(
                "For {lifetime}, send it to {url}api/ as `Authorization: Bearer TOKEN`."
            ));
        } else {
            print_link(&login)?;
        }
        if is_on_loopback(&login.url.parse()?) && !Store::has_database(&self.data_directory.data) {
            terminal::print_stderr(
                "That address is on the coordinator's machine. From another, forward its port with `ssh -L`, \
                 or serve with --console 0.0.0.0:7480.",
            );
        }
        Ok(())
    }
}
