//! A lost connection ends an ingest, and a slow query does not.

use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use super::servers::{DatabaseServer, Product, list_servers, run_dry_run};
use crate::fixtures::{TestDirectory, assert_contains_all};

/// The proxy stops forwarding responses after a request that contains this text, other than a `LIMIT 0`.
const TRIGGER: &str = "'stall' <> ''";

/// Starts a proxy to `server`, and returns its URL. Its sockets stay open, and so answer TCP keepalives. If
/// `affects_all` is false, only the connection that sent [`TRIGGER`] goes silent.
fn start_stalling_proxy(server: &DatabaseServer, affects_all: bool) -> String {
    let mut url = server.parse_url();
    let server_port = url.port().unwrap();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    url.set_port(Some(listener.local_addr().unwrap().port())).unwrap();
    let shared_flag = Arc::new(AtomicBool::new(false));
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let upstream = TcpStream::connect(("127.0.0.1", server_port)).unwrap();
            let is_stalled = if affects_all { shared_flag.clone() } else { Arc::default() };
            let flag = is_stalled.clone();
            spawn_forwarder(&client, &upstream, move |request| {
                let request = String::from_utf8_lossy(request);
                flag.fetch_or(request.contains(TRIGGER) && !request.contains("LIMIT 0"), Ordering::SeqCst);
                true
            });
            spawn_forwarder(&upstream, &client, move |_| !is_stalled.load(Ordering::SeqCst));
        }
    });
    url.into()
}

fn spawn_forwarder(
    input: &TcpStream,
    output: &TcpStream,
    is_forwarded: impl Fn(&[u8]) -> bool + Send + 'static,
) {
    let (mut input, mut output) = (input.try_clone().unwrap(), output.try_clone().unwrap());
    thread::spawn(move || -> io::Result<()> {
        let mut buffer = [0; 1 << 16];
        while let length @ 1.. = input.read(&mut buffer)? {
            if is_forwarded(&buffer[..length]) {
                output.write_all(&buffer[..length])?;
            }
        }
        output.shutdown(std::net::Shutdown::Write)
    });
}

#[test]
#[ignore = "needs the servers of .ci/databases"]
fn silent_connection_times_out() {
    for server in list_servers() {
        for affects_all in [false, true] {
            let url = start_stalling_proxy(&server, affects_all);
            let source = format!("{url}?sslmode=disable&keepalives_idle=1&connect_timeout=3&read_timeout=60");
            let output = run_dry_run(&TestDirectory::new(), &source, TRIGGER, &[]);
            assert_contains_all(&output, &["the server stopped responding"]);
        }
    }
}

#[test]
#[ignore = "needs the servers of .ci/databases"]
fn slow_query_is_limited_only_by_read_timeout() {
    for server in list_servers() {
        let condition =
            if server.product == Product::Postgres { "pg_sleep(4)::text = ''" } else { "SLEEP(4) = 0" };
        for (option, expected) in [("keepalives_idle=1", "Read 1 row"), ("read_timeout=1", "read_timeout=1 ")]
        {
            let output =
                run_dry_run(&TestDirectory::new(), &format!("{}?{option}", server.source), condition, &[]);
            assert_contains_all(&output, &[expected]);
        }
    }
}

#[test]
fn silent_handshake_times_out() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    for scheme in ["postgres", "mysql"] {
        let source = format!("{scheme}://u@{}/x?connect_timeout=1", listener.local_addr().unwrap());
        assert_contains_all(
            &run_dry_run(&TestDirectory::new(), &source, "true", &[]),
            &["connect_timeout=1 "],
        );
    }
}
