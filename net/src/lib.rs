//! Networking shared by nodes, relays, operators and the coordinator.
//!
//! A *member* joins with a [`token`] and then has an [`identity`]. Nodes and relays keep an [`uplink`]
//! to the [`hub`] above them, over [`tls`]. `docs/architecture.md` follows a task through these.

mod acceptor;
mod child;
pub mod connection;
pub mod enrolment;
pub mod framing;
mod handshake;
pub mod https;
pub mod hub;
pub mod identity;
pub mod membership;
pub mod reply;
pub mod service;
pub mod tls;
pub mod token;
pub mod transport;
pub mod uplink;

use std::time::Duration;

/// Interval at which each end of a stream sends a heartbeat.
pub const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(5);

/// Runs `work` on the blocking pool, to keep disk and rayon work off the I/O threads. A panic becomes an
/// error.
pub async fn run_blocking<T: Send + 'static>(
    work: impl FnOnce() -> anyhow::Result<T> + Send + 'static,
) -> anyhow::Result<T> {
    tokio::task::spawn_blocking(work).await?
}

/// Joins the messages of the error chain, without gRPC's wrappers and consecutive duplicates.
pub fn format_error_chain(error: &anyhow::Error) -> String {
    let mut causes: Vec<String> = Vec::new();
    for source in error.chain() {
        let text = source
            .downcast_ref::<tonic::Status>()
            .map_or_else(|| source.to_string(), |status| status.message().into());
        if text != "transport error" && causes.last() != Some(&text) {
            causes.push(text);
        }
    }
    causes.join(": ")
}
