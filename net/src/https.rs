//! Accepts browser connections, with or without TLS.

use std::io;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use futures_util::StreamExt;
use rcgen::{CertificateParams, DnType, ExtendedKeyUsagePurpose, KeyPair, PKCS_ECDSA_P256_SHA256};
use rustls::ServerConfig;
use rustls::client::verify_server_name;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::server::ParsedCertificate;
use sha2::{Digest, Sha256};

use crate::acceptor::{ConnectionLimiter, accept_connections};
use crate::connection::MonitoredSocket;
use crate::handshake::HandshakeLimiter;
use crate::tls::{TLS_VERSIONS, get_crypto_provider};
use crate::transport::{Listener, Socket};
use myrmex_support::secure_fs::{self, OverwritePolicy};

/// Limits unauthenticated connections, so that they cannot exhaust the file descriptors that the cluster
/// needs.
const MAX_CONNECTIONS: usize = 256;

const DAY: Duration = Duration::from_secs(86_400);

/// Apple's systems reject certificates that are valid for more than 825 days.
const VALIDITY_DAYS: u32 = 800;

/// PEM files. They are read for each connection, so a renewed certificate needs no restart.
#[derive(Clone)]
pub struct Certificate {
    chain: PathBuf,
    key: PathBuf,
}

impl Certificate {
    pub fn open(chain: &Path, key: &Path) -> Result<Self> {
        let certificate = Self { chain: chain.to_owned(), key: key.to_owned() };
        certificate.load_server_config().map(|_| certificate)
    }

    /// Returns a self-signed certificate for `names`, stored in `directory`. It is reused for half of its
    /// validity period, so that a browser's security exception stays in effect.
    pub fn load_or_generate(directory: &Path, names: &[String]) -> Result<Self> {
        let self_signed = Self { chain: directory.join("console.crt"), key: directory.join("console.key") };
        if self_signed.validate_age_and_hostnames(names).is_ok() {
            return Ok(self_signed);
        }
        // Browsers do not support Ed25519, which the cluster's authority uses.
        let key = KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256)?;
        let mut params = CertificateParams::new(names)?;
        params.distinguished_name.push(DnType::CommonName, "Myrmex console");
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        let now = SystemTime::now();
        params.not_before = (now - DAY).into();
        params.not_after = (now + DAY * VALIDITY_DAYS).into();
        let certificate = params.self_signed(&key)?.pem();
        secure_fs::write_atomically(
            &self_signed.key,
            key.serialize_pem().as_bytes(),
            OverwritePolicy::Replace,
        )?;
        secure_fs::write_atomically(&self_signed.chain, certificate.as_bytes(), OverwritePolicy::Replace)?;
        Ok(self_signed)
    }

    fn validate_age_and_hostnames(&self, names: &[String]) -> Result<()> {
        ensure!(
            self.chain.metadata()?.modified()?.elapsed()? < DAY * (VALIDITY_DAYS / 2),
            "the certificate is past half of its {VALIDITY_DAYS} days of validity"
        );
        let certificate = CertificateDer::from_pem_file(&self.chain)?;
        for name in names {
            verify_server_name(
                &ParsedCertificate::try_from(&certificate)?,
                &ServerName::try_from(name.as_str())?,
            )?;
        }
        self.load_server_config().map(drop)
    }

    /// Returns the SHA-256 fingerprint in the format that browsers display.
    pub fn compute_fingerprint(&self) -> Result<String> {
        let hash = Sha256::digest(CertificateDer::from_pem_file(&self.chain)?);
        Ok(hash.iter().map(|byte| format!("{byte:02X}")).collect::<Vec<_>>().join(":"))
    }

    fn load_server_config(&self) -> Result<ServerConfig> {
        let chain_file = self.chain.display();
        let key_file = self.key.display();
        let chain =
            CertificateDer::pem_file_iter(&self.chain).and_then(Iterator::collect::<Result<Vec<_>, _>>);
        let chain = chain.with_context(|| format!("cannot read a PEM certificate from {chain_file}"))?;
        ensure!(!chain.is_empty(), "{chain_file} holds no PEM certificate");
        let key = PrivateKeyDer::from_pem_file(&self.key)
            .with_context(|| format!("cannot read a PEM private key from {key_file}"))?;
        ServerConfig::builder_with_provider(get_crypto_provider())
            .with_protocol_versions(TLS_VERSIONS)?
            .with_no_client_auth()
            .with_single_cert(chain, key)
            .with_context(|| format!("{key_file} is not the key of {chain_file}"))
    }
}

/// Yields the connections of `listener` that are within `MAX_CONNECTIONS` and, if there is a `certificate`,
/// complete the TLS handshake.
pub fn accept_browsers(listener: Listener, certificate: Option<Certificate>) -> Listener {
    let limiter = ConnectionLimiter::new(MAX_CONNECTIONS, Duration::MAX);
    let local = listener.local;
    let handshake_limiter = Arc::new(HandshakeLimiter::default());
    let admit = move |socket| {
        admit_connection(socket, certificate.clone(), handshake_limiter.clone(), limiter.clone())
    };
    Listener { sockets: Box::pin(accept_connections(listener, admit)), local }
}

async fn admit_connection(
    socket: Socket,
    certificate: Option<Certificate>,
    handshake_limiter: Arc<HandshakeLimiter>,
    limiter: ConnectionLimiter,
) -> Result<Socket> {
    let socket = MonitoredSocket::for_browser(socket);
    limiter.register_peer(socket.peer.clone())?;
    let Some(certificate) = certificate else { return Ok(Box::new(socket)) };
    let load_config = || {
        certificate.load_server_config().inspect_err(|error| {
            tracing::warn!(error = format!("{error:#}"), "the console has no certificate")
        })
    };
    Ok(Box::new(handshake_limiter.accept_tls(socket, load_config).await?))
}

impl axum::serve::Listener for Listener {
    type Io = Socket;
    type Addr = SocketAddr;

    /// Returns the local address, because `Socket` does not expose that of the peer.
    async fn accept(&mut self) -> (Socket, SocketAddr) {
        match self.sockets.next().await {
            Some(socket) => (socket, self.local),
            None => std::future::pending().await,
        }
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        Ok(self.local)
    }
}
