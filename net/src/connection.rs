//! Socket wrappers that count received bytes, can be closed by a handler, and time out when idle.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::{Instant, Sleep};
use tokio_util::sync::{CancellationToken, WaitForCancellationFutureOwned};
use tonic::transport::server::Connected;

use crate::transport::Socket;

/// Four heartbeat intervals. Any received byte resets it, so a large message on a slow link does not time
/// out.
pub const IDLE_TIMEOUT: Duration = Duration::from_secs(20);

/// Long enough for a request to wait while the store writes a large result.
const BROWSER_IDLE_TIMEOUT: Duration = Duration::from_secs(120);

/// The remote end of a connection. Handlers find it in the extensions of their request.
#[derive(Clone, Default)]
pub struct Peer {
    /// The hash of its certificate's public key, if it presented one.
    pub key: Option<String>,
    received_bytes: Arc<AtomicU64>,
    closed: CancellationToken,
}

impl Peer {
    pub fn from_request<T>(request: &tonic::Request<T>) -> Self {
        request.extensions().get::<Self>().cloned().unwrap_or_default()
    }

    /// Includes the framing of gRPC and TLS.
    pub fn bytes_received(&self) -> u64 {
        self.received_bytes.load(Ordering::Relaxed)
    }

    pub fn close(&self) {
        self.closed.cancel();
    }

    pub async fn wait_closed(&self) {
        self.closed.cancelled().await;
    }
}

/// Wraps the raw socket, below TLS, to count bytes and enforce the idle timeout.
pub struct MonitoredSocket {
    socket: Socket,
    pub peer: Peer,
    closed: Pin<Box<WaitForCancellationFutureOwned>>,
    idle_timer: Option<Pin<Box<Sleep>>>,
    /// Whether sent bytes also reset the idle timer, which then uses `BROWSER_IDLE_TIMEOUT`.
    is_browser: bool,
}

impl MonitoredSocket {
    pub fn new(socket: Socket) -> Self {
        let mut monitored = Self::without_timeout(socket);
        monitored.idle_timer = Some(Box::pin(tokio::time::sleep(IDLE_TIMEOUT)));
        monitored
    }

    /// For a browser, which sends no heartbeat and sends nothing during a download.
    pub fn for_browser(socket: Socket) -> Self {
        let mut monitored = Self::new(socket);
        monitored.is_browser = true;
        monitored.reset_idle_timer();
        monitored
    }

    /// For an in-process pipe, which is idle only while the whole process is suspended.
    pub fn without_timeout(socket: Socket) -> Self {
        let peer = Peer::default();
        let closed = Box::pin(peer.closed.clone().cancelled_owned());
        Self { socket, closed, peer, idle_timer: None, is_browser: false }
    }

    fn reset_idle_timer(&mut self) {
        if let Some(idle_timer) = &mut self.idle_timer {
            idle_timer
                .as_mut()
                .reset(Instant::now() + if self.is_browser { BROWSER_IDLE_TIMEOUT } else { IDLE_TIMEOUT });
        }
    }

    fn check_open(&mut self, cx: &mut Context<'_>) -> io::Result<()> {
        if self.closed.as_mut().poll(cx).is_ready() {
            return Err(io::ErrorKind::ConnectionAborted.into());
        }
        if self.idle_timer.as_mut().is_some_and(|idle_timer| idle_timer.as_mut().poll(cx).is_ready()) {
            return Err(io::Error::new(
                io::ErrorKind::TimedOut,
                format!("idle timeout: no data received for {IDLE_TIMEOUT:?}"),
            ));
        }
        Ok(())
    }
}

impl Drop for MonitoredSocket {
    fn drop(&mut self) {
        self.peer.close();
    }
}

impl AsyncRead for MonitoredSocket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let initial_length = buffer.filled().len();
        let polled = Pin::new(&mut self.socket).poll_read(cx, buffer);
        let byte_count = buffer.filled().len() - initial_length;
        self.peer.received_bytes.fetch_add(byte_count as u64, Ordering::Relaxed);
        if byte_count > 0 {
            self.reset_idle_timer();
        }
        self.check_open(cx)?;
        polled
    }
}

impl AsyncWrite for MonitoredSocket {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.check_open(cx)?;
        let polled = Pin::new(&mut self.socket).poll_write(cx, bytes);
        if self.is_browser && polled.is_ready() {
            self.reset_idle_timer();
        }
        polled
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_shutdown(cx)
    }
}

/// A connection that a server has accepted, as gRPC reads and writes it.
pub struct AcceptedSocket {
    pub socket: Socket,
    pub peer: Peer,
}

impl Connected for AcceptedSocket {
    type ConnectInfo = Peer;

    fn connect_info(&self) -> Peer {
        self.peer.clone()
    }
}

impl AsyncRead for AcceptedSocket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_read(cx, buffer)
    }
}

impl AsyncWrite for AcceptedSocket {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.socket).poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_shutdown(cx)
    }
}
