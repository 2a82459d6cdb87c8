//! The TLS versions that servers accept, and the limits on unfinished handshakes.

use std::io::Read;
use std::net::TcpStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use futures_util::StreamExt;
use myrmex_net::https::{self, Certificate};
use myrmex_net::tls;
use myrmex_net::transport::Listener;
use tokio_rustls::rustls::{self, AlertDescription, SupportedProtocolVersion, version};

use super::harness::{Cluster, block_on};
use crate::fixtures::TestDirectory;

/// Returns the TLS error of a client that offers only `version` and trusts no certificate.
fn attempt_handshake(address: &str, version: &'static SupportedProtocolVersion) -> Option<rustls::Error> {
    let config = rustls::ClientConfig::builder_with_provider(tls::get_crypto_provider())
        .with_protocol_versions(&[version])
        .unwrap()
        .with_root_certificates(rustls::RootCertStore::empty())
        .with_no_client_auth();
    let mut client =
        rustls::ClientConnection::new(Arc::new(config), "localhost".try_into().unwrap()).unwrap();
    let error = client.complete_io(&mut TcpStream::connect(address).unwrap()).unwrap_err();
    error.get_ref()?.downcast_ref().cloned()
}

#[track_caller]
fn assert_only_tls_13(address: &str) {
    let refusal = rustls::Error::AlertReceived(AlertDescription::ProtocolVersion);
    assert_eq!(attempt_handshake(address, &version::TLS12), Some(refusal));
    let error = attempt_handshake(address, &version::TLS13);
    assert!(matches!(error, Some(rustls::Error::InvalidCertificate(_))), "{error:?}");
}

/// Runs `client` on the address of a loopback listener while `serve` runs on that listener.
fn run_with_listener(serve: impl AsyncFnOnce(Listener), client: impl FnOnce(&str) + Send + 'static) {
    block_on(async {
        let listener = Listener::bind_tcp("127.0.0.1:0").await.unwrap();
        let address = listener.local.to_string();
        tokio::select! {
            () = serve(listener) => panic!("the server accepted a connection"),
            result = tokio::task::spawn_blocking(move || client(&address)) => result.unwrap(),
        }
    });
}

#[test]
fn the_coordinator_and_the_console_accept_only_tls_13() {
    assert_only_tls_13(&Cluster::start("").get_address("centre"));
    let directory = TestDirectory::new();
    let certificate = Certificate::load_or_generate(&directory.get_path(""), &["localhost".into()]).unwrap();
    run_with_listener(
        async |listener| drop(https::accept_browsers(listener, Some(certificate)).sockets.next().await),
        assert_only_tls_13,
    );
}

#[test]
fn idle_sockets_are_evicted_and_do_not_exclude_members() {
    let cluster = Cluster::start("");
    let mut sockets: Vec<_> =
        (0..150).map(|_| TcpStream::connect(cluster.get_address("centre")).unwrap()).collect();
    // Half of the handshake timeout, which would close the socket too.
    sockets[0].set_read_timeout(Some(Duration::from_secs(5))).unwrap();
    assert_eq!(sockets[0].read(&mut [0]).unwrap(), 0);
    assert_eq!(cluster.run_command("health"), "serving");
}

#[test]
fn a_certificate_is_issued_only_after_a_client_hello_and_at_a_limited_rate() {
    let issue_count = Arc::new(AtomicUsize::new(0));
    let server_count = issue_count.clone();
    let get_identity = move || {
        server_count.fetch_add(1, Ordering::SeqCst);
        anyhow::bail!("this test server has no identity")
    };
    run_with_listener(
        async |listener| drop(Box::pin(tls::accept_members(listener, get_identity)).next().await),
        move |address| {
            let _idle_sockets: Vec<_> = (0..10).map(|_| TcpStream::connect(address).unwrap()).collect();
            let started = Instant::now();
            (0..21).for_each(|_| drop(attempt_handshake(address, &version::TLS13)));
            assert!(started.elapsed() >= Duration::from_millis(100));
            assert_eq!(issue_count.load(Ordering::SeqCst), 21);
        },
    );
}
