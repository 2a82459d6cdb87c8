//! TLS 1.3 under the coordinator's certificate authority. All connections between members use it.
//!
//! A certificate only authenticates a key. The member list authorizes it.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use futures_util::{Stream, StreamExt};
use hyper_util::rt::TokioIo;
use myrmex_proto::Upstream;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, PrivatePkcs8KeyDer, ServerName, TrustAnchor};
use rustls::server::{ParsedCertificate, WebPkiClientVerifier};
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use tonic::transport::{Channel, Endpoint};

use crate::acceptor::{ConnectionLimiter, accept_connections};
use crate::connection::{AcceptedSocket, MonitoredSocket};
use crate::handshake::{HANDSHAKE_TIMEOUT, HandshakeLimiter};
use crate::identity::Identity;
use crate::transport::{Dialer, Listener, Socket};

/// Peers without a certificate only join, renew or check health, so their number and duration are limited.
const MAX_UNAUTHENTICATED_CONNECTIONS: usize = 256;
const UNAUTHENTICATED_TIMEOUT: Duration = Duration::from_secs(30);

/// Named explicitly, because a database driver enables TLS 1.2 in rustls for the whole build.
pub(crate) const TLS_VERSIONS: &[&rustls::SupportedProtocolVersion] = &[&rustls::version::TLS13];

/// The name in the certificate of a relay, or of the coordinator for the empty name.
pub fn derive_server_name(member: &str) -> String {
    match member {
        "" => "coordinator.myrmex".into(),
        relay => format!("r{}.relay.myrmex", &blake3::hash(relay.as_bytes()).to_hex()[..32]),
    }
}

/// Hashes a SubjectPublicKeyInfo. The hash identifies a member in the member list.
pub fn hash_public_key(public_key_info: &[u8]) -> String {
    blake3::hash(public_key_info).to_hex().to_string()
}

/// Returns the parameters to connect to and verify `member`, under the CA certificate `authority`.
pub fn build_upstream(authority: CertificateDer<'_>, member: &str, address: String) -> Result<Upstream> {
    let mut store = RootCertStore::empty();
    store.add(authority)?;
    Ok(Upstream {
        address,
        server_name: derive_server_name(member),
        authority_subject: store.roots[0].subject.to_vec().into(),
        authority_key: store.roots[0].subject_public_key_info.to_vec().into(),
    })
}

pub fn get_crypto_provider() -> Arc<rustls::crypto::CryptoProvider> {
    rustls::crypto::aws_lc_rs::default_provider().into()
}

fn build_root_store(upstream: &Upstream) -> RootCertStore {
    let anchor = TrustAnchor {
        subject: upstream.authority_subject.to_vec().into(),
        subject_public_key_info: upstream.authority_key.to_vec().into(),
        name_constraints: None,
    };
    RootCertStore { roots: vec![anchor] }
}

fn get_chain_and_key(identity: &Identity) -> (Vec<CertificateDer<'static>>, PrivateKeyDer<'static>) {
    (vec![identity.certificate.clone().into()], PrivatePkcs8KeyDer::from(identity.key.clone()).into())
}

/// Connects without retrying. The connection is unauthenticated if `identity` is `None`.
pub async fn open_socket(dial: &Dialer, upstream: &Upstream, identity: Option<&Identity>) -> Result<Socket> {
    let builder = ClientConfig::builder_with_provider(get_crypto_provider())
        .with_protocol_versions(TLS_VERSIONS)?
        .with_root_certificates(build_root_store(upstream));
    let mut config = match identity.map(get_chain_and_key) {
        Some((chain, key)) => builder.with_client_auth_cert(chain, key)?,
        None => builder.with_no_client_auth(),
    };
    config.alpn_protocols = vec![b"h2".to_vec()];
    let name = ServerName::try_from(upstream.server_name.clone())?;
    let connect = async {
        let socket = MonitoredSocket::new(dial(upstream.address.clone()).await?);
        TlsConnector::from(Arc::new(config)).connect(name, socket).await.map_err(describe_handshake_error)
    };
    let opened = timeout(HANDSHAKE_TIMEOUT, connect)
        .await
        .unwrap_or_else(|_| Err(anyhow!("the connection timed out after {HANDSHAKE_TIMEOUT:?}")));
    Ok(Box::new(opened.with_context(|| format!("cannot reach {}", upstream.address))?))
}

fn describe_handshake_error(error: io::Error) -> anyhow::Error {
    use rustls::CertificateError::{ExpiredContext, NotValidYetContext};
    match error.get_ref().and_then(|inner| inner.downcast_ref()) {
        Some(rustls::Error::InvalidCertificate(ExpiredContext { .. } | NotValidYetContext { .. })) => {
            anyhow!(error).context(
                "the server's certificate is expired or not yet valid, or this machine's clock is wrong",
            )
        }
        Some(rustls::Error::InvalidCertificate(_)) => {
            anyhow!("the server's certificate does not match the join token")
        }
        _ => error.into(),
    }
}

/// Creates a gRPC channel over `socket`. The channel cannot reconnect once the socket closes.
pub async fn create_channel(socket: Socket) -> Result<Channel> {
    let mut socket = Some(socket);
    let connector = tower::service_fn(move |_| {
        std::future::ready(
            socket.take().map(TokioIo::new).ok_or_else(|| io::Error::other("the connection has closed")),
        )
    });
    Ok(Endpoint::from_static("http://myrmex").connect_with_connector(connector).await?)
}

pub async fn open_channel(
    dial: &Dialer,
    upstream: &Upstream,
    identity: Option<&Identity>,
) -> Result<Channel> {
    create_channel(open_socket(dial, upstream, identity).await?).await
}

/// Yields the connections whose handshake succeeds. Calls `get_identity` for each ClientHello, as
/// certificates are renewed.
pub fn accept_members(
    listener: Listener,
    get_identity: impl Fn() -> Result<Identity> + Send + Sync + 'static,
) -> impl Stream<Item = io::Result<AcceptedSocket>> + Send {
    let limiter = ConnectionLimiter::new(MAX_UNAUTHENTICATED_CONNECTIONS, UNAUTHENTICATED_TIMEOUT);
    let handshake_limiter = Arc::new(HandshakeLimiter::default());
    let get_identity = Arc::new(get_identity);
    let admit = move |socket| {
        let get_identity = get_identity.clone();
        let handshake_limiter = handshake_limiter.clone();
        let limiter = limiter.clone();
        async move { admit_connection(socket, &*get_identity, &handshake_limiter, limiter).await }
    };
    accept_connections(listener, admit).map(Ok)
}

fn build_server_config(identity: &Identity) -> Result<ServerConfig> {
    let verifier = WebPkiClientVerifier::builder_with_provider(
        build_root_store(&identity.to_upstream()).into(),
        get_crypto_provider(),
    )
    .allow_unauthenticated()
    .build()?;
    let (chain, key) = get_chain_and_key(identity);
    let mut config = ServerConfig::builder_with_provider(get_crypto_provider())
        .with_protocol_versions(TLS_VERSIONS)?
        .with_client_cert_verifier(verifier)
        .with_single_cert(chain, key)?;
    config.alpn_protocols = vec![b"h2".to_vec()];
    config.send_tls13_tickets = 0;
    Ok(config)
}

async fn admit_connection(
    socket: Socket,
    get_identity: impl FnOnce() -> Result<Identity>,
    handshake_limiter: &HandshakeLimiter,
    unauthenticated_limiter: ConnectionLimiter,
) -> Result<AcceptedSocket> {
    let socket = MonitoredSocket::new(socket);
    let mut peer = socket.peer.clone();
    let socket = handshake_limiter.accept_tls(socket, || build_server_config(&get_identity()?)).await?;
    if let Some([certificate, ..]) = socket.get_ref().1.peer_certificates() {
        peer.key =
            Some(hash_public_key(&ParsedCertificate::try_from(certificate)?.subject_public_key_info()));
    } else {
        unauthenticated_limiter.register_peer(peer.clone())?;
    }
    Ok(AcceptedSocket { socket: Box::new(socket), peer })
}
