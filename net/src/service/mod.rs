//! Options, health checks and shutdown that both servers need under systemd, Compose or Kubernetes.

pub mod metrics;

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::Result;
use myrmex_model::units::{Bytes, Quantity};
use myrmex_support::terminal::LogFormat;
use tokio::signal::unix::{SignalKind, signal};
use tonic::transport::Server;
use tonic::transport::server::Router;

/// The default listen address of a coordinator or relay.
pub const DEFAULT_LISTEN: &str = "0.0.0.0:7443";

/// A request to join or renew is a few hundred bytes, and comes from an unauthenticated peer.
pub const MAX_ENROL_BYTES: usize = 16 << 10;

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Operations")]
pub struct SharedServerOptions {
    /// A TOML file of these options; MYRMEX_* variables override it, and the command line both
    #[arg(long, value_name = "FILE")]
    pub config: Option<std::path::PathBuf>,

    /// Serve Prometheus metrics at http://ADDR/metrics, to anyone who can reach it
    #[arg(long, value_name = "ADDR")]
    pub metrics: Option<SocketAddr>,

    /// [default: text at a terminal, and json elsewhere]
    #[arg(long, value_enum, value_name = "FORMAT")]
    pub log_format: Option<LogFormat>,

    /// The maximum size of one node's or relay's response in one round, compressed or decompressed
    #[arg(long, value_name = "SIZE", default_value = "512MiB")]
    pub max_answer: Quantity<Bytes>,
}

/// A gRPC server with the standard health service, which needs no certificate.
pub fn build_grpc_server() -> Router {
    let (_, health) = tonic_health::server::health_reporter();
    Server::builder().max_concurrent_streams(64).add_service(health)
}

/// Runs a server until it fails, or until SIGTERM or Ctrl-C.
///
/// A server persists its state before acting on it, so dropping the future is a safe shutdown.
pub fn run_until_stopped(server: impl Future<Output = Result<()>>) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?;
    let result = runtime.block_on(async {
        let mut interrupt = signal(SignalKind::interrupt())?;
        let mut terminate = signal(SignalKind::terminate())?;
        tokio::select! {
            result = server => return result,
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
        tracing::info!("stopping");
        Ok(())
    });
    runtime.shutdown_timeout(Duration::from_secs(3));
    result
}
