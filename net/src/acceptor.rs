//! The accept loop and connection limit that the gRPC servers and the console share.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use futures_util::{Stream, StreamExt};
use tokio::sync::Semaphore;
use tokio::time::timeout;

use crate::connection::Peer;
use crate::transport::{Listener, Socket};

/// Runs `admit` on the sockets of `listener` concurrently, and yields the connections for which it succeeds.
pub fn accept_connections<Connection, Admission>(
    listener: Listener,
    admit: impl FnMut(Socket) -> Admission + Send,
) -> impl Stream<Item = Connection> + Send
where
    Connection: Send,
    Admission: Future<Output = Result<Connection>> + Send,
{
    listener.sockets.map(admit).buffer_unordered(usize::MAX).filter_map(|admitted| {
        std::future::ready(
            admitted.inspect_err(|error| tracing::debug!(%error, "rejected a connection")).ok(),
        )
    })
}

/// Limits the number and the duration of concurrent connections.
#[derive(Clone)]
pub struct ConnectionLimiter {
    permits: Arc<Semaphore>,
    max_duration: Duration,
}

impl ConnectionLimiter {
    pub fn new(max_connections: usize, max_duration: Duration) -> Self {
        Self { permits: Arc::new(Semaphore::new(max_connections)), max_duration }
    }

    /// Counts `peer` until its connection closes, and closes it after `max_duration`. Fails at the limit.
    pub fn register_peer(self, peer: Peer) -> Result<()> {
        let Self { permits, max_duration } = self;
        let permit = permits.try_acquire_owned()?;
        tokio::spawn(async move {
            let _ = timeout(max_duration, peer.wait_closed()).await;
            peer.close();
            drop(permit);
        });
        Ok(())
    }
}
