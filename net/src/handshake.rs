//! The server side of the TLS handshake, with limits on what unauthenticated peers can consume.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use myrmex_support::lock_mutex;
use rustls::ServerConfig;
use rustls::server::Acceptor;
use tokio::time::{Instant, sleep_until, timeout};
use tokio_rustls::LazyConfigAcceptor;
use tokio_rustls::server::TlsStream;

use crate::connection::{MonitoredSocket, Peer};

pub const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

/// The capacity of each [`PeerPool`].
const MAX_PENDING_PEERS: usize = 128;

/// The minimum interval between two signed handshakes. It also gives a peer at least `MAX_PENDING_PEERS`
/// intervals to answer the server's signature before it can be evicted.
const SIGNING_INTERVAL: Duration = Duration::from_millis(5);

/// A bounded set of peers by arrival order. When it is full, the oldest peer is disconnected instead of the
/// newest being rejected, so idle sockets cannot exclude a member.
#[derive(Default)]
struct PeerPool {
    peers: BTreeMap<u64, Peer>,
    next_id: u64,
}

/// Removes its peer from the pool on drop.
struct PoolEntry<'a> {
    pool: &'a Mutex<PeerPool>,
    id: u64,
}

impl<'a> PoolEntry<'a> {
    fn insert_peer(pool: &'a Mutex<PeerPool>, peer: &Peer) -> Self {
        let mut locked = lock_mutex(pool);
        if locked.peers.len() == MAX_PENDING_PEERS
            && let Some((_, oldest)) = locked.peers.pop_first()
        {
            oldest.close();
        }
        let id = locked.next_id;
        locked.next_id += 1;
        locked.peers.insert(id, peer.clone());
        Self { pool, id }
    }
}

impl Drop for PoolEntry<'_> {
    fn drop(&mut self) {
        lock_mutex(self.pool).peers.remove(&self.id);
    }
}

/// Performs the handshakes of one listener.
#[derive(Default)]
pub struct HandshakeLimiter {
    /// Peers that have not sent a ClientHello, or that wait for `SIGNING_INTERVAL`.
    unsigned: Mutex<PeerPool>,
    /// Peers that have cost a signature, and have not finished the handshake.
    signed: Mutex<PeerPool>,
    last_signed_at: tokio::sync::Mutex<Option<Instant>>,
}

impl HandshakeLimiter {
    /// Completes the handshake within [`HANDSHAKE_TIMEOUT`]. `build_config` may be expensive: it is called
    /// only after a valid ClientHello, and at most once per `SIGNING_INTERVAL`.
    pub async fn accept_tls(
        &self,
        socket: MonitoredSocket,
        build_config: impl FnOnce() -> Result<ServerConfig>,
    ) -> Result<TlsStream<MonitoredSocket>> {
        let peer = socket.peer.clone();
        let handshake = async {
            let unsigned_entry = PoolEntry::insert_peer(&self.unsigned, &peer);
            let started = LazyConfigAcceptor::new(Acceptor::default(), socket).await?;
            tokio::select! {
                biased;
                () = peer.wait_closed() => bail!("more than {MAX_PENDING_PEERS} handshakes are pending"),
                () = self.wait_for_signing_interval() => drop(unsigned_entry),
            }
            let _signed_entry = PoolEntry::insert_peer(&self.signed, &peer);
            let config = Arc::new(build_config()?);
            Ok(started.into_stream(config).await?)
        };
        timeout(HANDSHAKE_TIMEOUT, handshake).await.context("the TLS handshake timed out")?
    }

    async fn wait_for_signing_interval(&self) {
        let mut last_signed_at = self.last_signed_at.lock().await;
        let deadline = last_signed_at.map(|instant| instant + SIGNING_INTERVAL);
        if let Some(deadline) = deadline.filter(|deadline| *deadline > Instant::now()) {
            sleep_until(deadline).await;
        }
        *last_signed_at = Some(Instant::now());
    }
}
