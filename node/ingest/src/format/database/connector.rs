//! Connects to one of a server's endpoints, and bounds every wait for that server.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use tokio::runtime::Runtime;
use tokio::time::{sleep, timeout};

use crate::source::database_url::{DatabaseUrl, Endpoint};
use crate::source::tls_mode::TlsMode;

/// Number of consecutive failed probes after which a connection counts as lost. One is not enough, because the
/// response may be in transit.
const MAX_FAILED_PROBES: u32 = 2;

const TLS_HINT: &str = "cannot connect with TLS (sslrootcert=FILE names a trusted authority, sslmode=verify-ca \
                        accepts any host name, and sslmode=disable disables TLS)";

#[derive(Clone, Copy)]
pub struct Timeouts {
    pub connect: Duration,
    /// Maximum wait for one response or row, even from a server that is executing the query.
    read: Duration,
    /// Wait before each probe.
    pub idle: Duration,
}

impl Timeouts {
    pub fn from_url(address: &DatabaseUrl) -> Result<Self> {
        Ok(Self {
            connect: address.parse_timeout("connect_timeout", 20)?,
            read: address.parse_timeout("read_timeout", 3600)?,
            idle: address.parse_timeout("keepalives_idle", 15)?,
        })
    }

    /// Returns the idle time for TCP keepalives, which Linux limits to 32767 seconds.
    pub fn get_tcp_keepalive(&self) -> Duration {
        self.idle.min(Duration::from_secs(32_767))
    }

    /// Awaits `response`. While it is overdue, calls `probe_session`, which returns whether a second connection
    /// shows that the server will not send it. That distinguishes a slow query from a lost connection, even
    /// behind a proxy or tunnel that answers TCP keepalives.
    pub async fn await_response<T>(
        &self,
        response: impl Future<Output = Result<T>>,
        probe_session: impl AsyncFn() -> bool,
    ) -> Result<T> {
        let detect_loss = async {
            let mut failed_count = 0;
            while failed_count < MAX_FAILED_PROBES {
                sleep(self.idle).await;
                let is_lost = timeout(self.connect, Box::pin(probe_session())).await.unwrap_or(true);
                failed_count = if is_lost { failed_count + 1 } else { 0 };
            }
        };
        tokio::select! {
            biased;
            result = response => result,
            outcome = async { timeout(self.read, detect_loss).await } => match outcome {
                Ok(()) => bail!("the connection timed out: the server stopped responding during a query"),
                Err(_) => bail!("the query timed out: no data within read_timeout={} seconds", self.read.as_secs()),
            },
        }
    }
}

pub fn create_runtime() -> Result<Runtime> {
    Ok(tokio::runtime::Builder::new_current_thread().enable_all().build()?)
}

/// Calls `connect` with each endpoint and whether to use TLS, until it succeeds. After an error for which
/// `is_wrong_password` holds, the same endpoint is not tried again.
pub async fn connect_first<T>(
    endpoints: &[Endpoint],
    timeouts: &Timeouts,
    connect: impl AsyncFn(&Endpoint, bool) -> Result<T>,
    is_wrong_password: impl Fn(&anyhow::Error) -> bool,
) -> Result<T> {
    let mut messages = Vec::new();
    for endpoint in endpoints {
        let prefix = if endpoints.len() > 1 {
            format!("{}:{}: ", endpoint.host, endpoint.port)
        } else {
            String::new()
        };
        for &uses_tls in endpoint.tls_mode.list_attempts() {
            let Ok(result) = timeout(timeouts.connect, connect(endpoint, uses_tls)).await else {
                messages.push(format!(
                    "{prefix}timed out after connect_timeout={} seconds",
                    timeouts.connect.as_secs()
                ));
                break;
            };
            match result {
                Ok(connection) => return Ok(connection),
                Err(error) => {
                    messages.push(format!("{prefix}{error:#}"));
                    if is_wrong_password(&error) {
                        break;
                    }
                }
            }
        }
    }
    messages.dedup();
    let requires_tls = endpoints.iter().any(|endpoint| endpoint.tls_mode >= TlsMode::Require);
    Err(anyhow!(messages.join("; "))).context(if requires_tls { TLS_HINT } else { "cannot connect" })
}
