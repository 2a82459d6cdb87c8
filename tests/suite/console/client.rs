//! A minimal HTTP client that can send arbitrary headers, and a launcher for `myrmex console`.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::Arc;

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use serde_json::{Value, json};
use tokio_rustls::rustls;
use url::Url;

use crate::cluster::harness::ServerProcess;
use crate::fixtures::processes::wait_until;
use crate::fixtures::{MYRMEX, TestDirectory};

pub struct HttpResponse {
    pub status: u16,
    /// The status line and headers, in lower case.
    pub head: String,
    pub body: Vec<u8>,
}

impl HttpResponse {
    pub fn parse_json(&self) -> Value {
        serde_json::from_slice(&self.body)
            .unwrap_or_else(|_| panic!("{}", String::from_utf8_lossy(&self.body)))
    }

    /// Asserts that the response has `status`, and returns its error message.
    #[track_caller]
    pub fn expect_error(&self, status: u16) -> String {
        assert_eq!(self.status, status, "{}", String::from_utf8_lossy(&self.body));
        self.parse_json()["error"].as_str().unwrap().into()
    }
}

#[derive(Clone)]
pub struct ConsoleClient {
    pub url: Url,
    headers: Vec<(&'static str, String)>,
    /// Path of the only trusted certificate. If `None`, the client uses plain HTTP.
    pub trusted_certificate: Option<PathBuf>,
}

impl ConsoleClient {
    /// Creates an unauthenticated client. It connects to loopback regardless of the host name in `link`.
    pub fn from_link(link: &str) -> Self {
        let url = Url::parse(link).unwrap();
        let host = format!("{}:{}", url.host_str().unwrap(), url.port().unwrap());
        Self { url, headers: vec![("Host", host)], trusted_certificate: None }
    }

    pub fn with_header(&self, name: &'static str, value: &str) -> Self {
        let mut client = self.clone();
        client.headers.retain(|(existing_name, _)| *existing_name != name);
        client.headers.push((name, value.into()));
        client
    }

    pub fn with_token(&self, token: &str) -> Self {
        self.with_header("Authorization", &format!("Bearer {token}"))
    }

    pub fn redeem_link(&self) -> HttpResponse {
        self.post("/api/login", &json!({ "code": self.url.fragment().unwrap().strip_prefix("login=") }))
    }

    #[track_caller]
    pub fn log_in(&self) -> Self {
        self.with_token(self.redeem_link().parse_json()["token"].as_str().unwrap())
    }

    /// Uses HTTP/1.0, so that the response body ends when the connection closes.
    pub fn try_send(&self, method: &str, path: &str, body: &str) -> Option<HttpResponse> {
        let headers: String =
            self.headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
        let length = body.len();
        let request = format!(
            "{method} {path} HTTP/1.0\r\n{headers}Content-Type: application/json\r\nContent-Length: {length}\r\n\r\n{body}"
        );
        let socket = TcpStream::connect(("127.0.0.1", self.url.port().unwrap())).unwrap();
        let bytes = match self.create_tls_connection() {
            Some(tls) => exchange_request(rustls::StreamOwned::new(tls, socket), &request),
            None => exchange_request(socket, &request),
        };
        let end = bytes.windows(4).position(|window| window == b"\r\n\r\n")?;
        let head = String::from_utf8(bytes[..end].into()).ok()?.to_lowercase();
        Some(HttpResponse {
            status: head.split(' ').nth(1)?.parse().ok()?,
            head,
            body: bytes[end + 4..].into(),
        })
    }

    fn create_tls_connection(&self) -> Option<rustls::ClientConnection> {
        let mut roots = rustls::RootCertStore::empty();
        roots.add(CertificateDer::from_pem_file(self.trusted_certificate.as_ref()?).unwrap()).unwrap();
        let config = rustls::ClientConfig::builder_with_provider(myrmex_net::tls::get_crypto_provider())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_root_certificates(roots)
            .with_no_client_auth();
        let name = self.url.host_str().unwrap().to_owned().try_into().unwrap();
        Some(rustls::ClientConnection::new(Arc::new(config), name).unwrap())
    }

    #[track_caller]
    pub fn send(&self, method: &str, path: &str) -> HttpResponse {
        self.try_send(method, path, "").unwrap()
    }

    #[track_caller]
    pub fn post(&self, path: &str, body: &Value) -> HttpResponse {
        self.try_send("POST", path, &body.to_string()).unwrap()
    }

    #[track_caller]
    pub fn get_json(&self, path: &str) -> Value {
        let response = self.send("GET", path);
        assert_eq!(response.status, 200, "{path}: {}", String::from_utf8_lossy(&response.body));
        response.parse_json()
    }

    /// Submits a job and returns its API path.
    #[track_caller]
    pub fn submit_job(&self, request: &Value) -> String {
        let response = self.post("/api/jobs", request);
        assert_eq!(response.status, 201, "{}", response.parse_json());
        format!("/api/jobs/{}", response.parse_json()["job"])
    }

    /// Polls the job at `path` until it ends, and returns its final state.
    pub fn wait_for_job(&self, path: &str) -> Value {
        let mut job = self.get_json(path);
        wait_until("the job ends", || {
            let has_ended = !job["ended"].is_null();
            if !has_ended {
                job = self.get_json(&format!("{path}?after={}", job["version"]));
            }
            has_ended.then(|| job.clone())
        })
    }
}

/// Ignores I/O errors, because a server may respond and close the connection before it has read the whole
/// request.
fn exchange_request(mut socket: impl Read + Write, request: &str) -> Vec<u8> {
    let mut bytes = Vec::new();
    let _ = (socket.write_all(request.as_bytes()), socket.read_to_end(&mut bytes));
    bytes
}

/// A `myrmex console` process whose `TMPDIR` is `tmp` in the test directory.
pub struct LocalConsole {
    pub server: ServerProcess,
    links: std::io::Lines<BufReader<std::io::PipeReader>>,
}

impl LocalConsole {
    pub fn start(directory: &TestDirectory, line: &str) -> Self {
        std::fs::create_dir_all(directory.get_path("tmp")).unwrap();
        let (reader, writer) = std::io::pipe().unwrap();
        let mut command = directory.build_command(MYRMEX, &format!("console --listen 127.0.0.1:0 {line}"));
        command.env("TMPDIR", directory.get_path("tmp")).stdin(Stdio::null()).stdout(writer);
        Self { server: ServerProcess::start(command), links: BufReader::new(reader).lines() }
    }

    pub fn read_next_link(&mut self) -> ConsoleClient {
        ConsoleClient::from_link(&self.links.next().expect("the console has ended").unwrap())
    }
}
