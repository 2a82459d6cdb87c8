//! Dialers and listeners. Tests substitute a simulated network for TCP.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::future::BoxFuture;
use futures_util::stream::{self, BoxStream};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};

pub trait AsyncStream: AsyncRead + AsyncWrite + Unpin + Send {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send> AsyncStream for T {}

pub type Socket = Box<dyn AsyncStream>;

/// Connects to `host:port`.
pub type Dialer = Arc<dyn Fn(String) -> BoxFuture<'static, io::Result<Socket>> + Send + Sync>;

pub struct Listener {
    pub sockets: BoxStream<'static, Socket>,
    pub local: SocketAddr,
}

fn disable_nagle(stream: TcpStream) -> io::Result<Socket> {
    stream.set_nodelay(true)?;
    Ok(Box::new(stream))
}

pub fn create_tcp_dialer() -> Dialer {
    Arc::new(|address| Box::pin(async move { disable_nagle(TcpStream::connect(address).await?) }))
}

pub const DEFAULT_PORT: u16 = 7443;

/// Returns `address`, with `port` appended if it has none.
pub fn with_default_port(address: &str, port: u16) -> String {
    if let Ok(host) = address.parse::<std::net::IpAddr>() {
        return SocketAddr::new(host, port).to_string();
    }
    let has_port = address.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok());
    if has_port { address.to_owned() } else { format!("{address}:{port}") }
}

pub async fn bind_tcp_listener(address: &str) -> Result<TcpListener> {
    TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address}"))
}

impl Listener {
    pub async fn bind_tcp(address: &str) -> Result<Self> {
        let listener = bind_tcp_listener(address).await?;
        let local = listener.local_addr()?;
        let sockets = stream::unfold(listener, async |listener| {
            loop {
                match listener.accept().await.and_then(|(stream, _)| disable_nagle(stream)) {
                    Ok(socket) => return Some((socket, listener)),
                    Err(error) => {
                        // Usually the file descriptor limit, which clears as connections close.
                        tracing::warn!(%error, "cannot accept a connection");
                        tokio::time::sleep(Duration::from_millis(200)).await;
                    }
                }
            }
        });
        Ok(Self { sockets: Box::pin(sockets), local })
    }

    /// Returns the address for remote peers: `advertised`, whose port is optional, or else the bound address,
    /// with the host name in place of a wildcard.
    pub fn get_public_address(&self, advertised: Option<&str>) -> String {
        match advertised {
            Some(address) => with_default_port(address, self.local.port()),
            None if self.local.ip().is_unspecified() => {
                format!("{}:{}", gethostname::gethostname().display(), self.local.port())
            }
            None => self.local.to_string(),
        }
    }

    /// Returns the address for processes on this machine.
    pub fn get_local_address(&self) -> String {
        match self.local {
            SocketAddr::V4(wildcard) if wildcard.ip().is_unspecified() => {
                format!("127.0.0.1:{}", wildcard.port())
            }
            SocketAddr::V6(wildcard) if wildcard.ip().is_unspecified() => {
                format!("[::1]:{}", wildcard.port())
            }
            local => local.to_string(),
        }
    }
}

/// Exponential backoff from 100 ms to 5 s, with jitter.
#[derive(Default)]
pub struct Backoff {
    failures: u32,
}

impl Backoff {
    pub async fn sleep(&mut self) {
        let delay = Duration::from_millis(100 << self.failures.min(6)).min(Duration::from_secs(5));
        self.failures += 1;
        // Jitter keeps all nodes from reconnecting to a restarted coordinator at the same time.
        let jitter = myrmex_support::generate_random_bytes().map_or(0, |[byte]| byte);
        tokio::time::sleep(delay - delay * u32::from(jitter) / 1024).await;
    }

    /// Whether to log the next failure: true for failures 1, 2, 4, 8 and so on.
    pub fn should_log_failure(&self) -> bool {
        (self.failures + 1).is_power_of_two()
    }
}

#[cfg(test)]
mod tests {
    use super::with_default_port;

    #[test]
    fn default_port_is_added_only_when_missing() {
        let completed =
            ["host", "host:1", "::1", "[::1]", "[::1]:1"].map(|address| with_default_port(address, 7));
        assert_eq!(completed, ["host:7", "host:1", "[::1]:7", "[::1]:7", "[::1]:1"]);
    }
}
