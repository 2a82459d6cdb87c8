//! Binds the console's listener, and determines its URL, host names and TLS certificate.

use std::net::IpAddr;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use myrmex_net::https::{self, Certificate};
use myrmex_net::transport::{Listener, with_default_port};
use url::{Host, Url};

const DEFAULT_PORT: u16 = 7480;

/// Number of consecutive ports tried, so that several consoles can share a machine without configuration.
const MAX_PORT_ATTEMPTS: u16 = 100;

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Console")]
pub struct ConsoleOptions {
    /// Where the console listens, or `off`; beyond loopback it uses TLS [default: 127.0.0.1:7480, or the next free port]
    #[arg(long, value_name = "ADDR")]
    console: Option<String>,

    /// The address that browsers use, if it has a name of its own or is behind a proxy
    #[arg(long, value_name = "URL", value_parser = parse_public_url)]
    console_url: Option<Url>,

    /// A certificate chain in PEM [default: a self-signed one]
    #[arg(long, value_name = "FILE", requires = "console_key")]
    console_cert: Option<PathBuf>,

    /// Its private key in PEM
    #[arg(long, value_name = "FILE", requires = "console_cert")]
    console_key: Option<PathBuf>,
}

pub(crate) struct ConsoleListener {
    pub listener: Listener,
    pub address: ConsoleAddress,
}

pub(crate) struct ConsoleAddress {
    /// The base URL of login links.
    pub url: Url,
    /// The fingerprint of the certificate, if it is self-signed.
    pub fingerprint: Option<String>,
    names: Vec<String>,
}

pub fn is_on_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Ipv4(ip)) => ip.is_loopback(),
        Some(Host::Ipv6(ip)) => ip.is_loopback(),
        host => host == Some(Host::Domain("localhost")),
    }
}

fn parse_public_url(text: &str) -> Result<Url> {
    let url = Url::parse(text).context("invalid URL")?;
    let is_safe = url.scheme() == "https" || (url.scheme() == "http" && is_on_loopback(&url));
    ensure!(is_safe, "the URL must use https:// unless its host is a loopback address");
    ensure!(
        url.as_str() == url.origin().ascii_serialization() + "/",
        "the URL must have only a scheme, a host and a port"
    );
    Ok(url)
}

/// Returns the host of `url` as a certificate spells it: an IPv6 address has no brackets.
fn get_host_name(url: &Url) -> String {
    url.host_str().unwrap_or_default().trim_matches(['[', ']']).to_owned()
}

impl ConsoleOptions {
    /// Returns `None` for `--console off`. A self-signed certificate is stored in `directory`.
    pub(crate) async fn bind_listener(
        &self,
        directory: &Path,
        advertised: Option<&str>,
        listen: impl AsyncFn(&str) -> Result<Listener>,
    ) -> Result<Option<ConsoleListener>> {
        let listener = match self.console.as_deref() {
            Some("off") => return Ok(None),
            Some(address) => listen(&with_default_port(address, DEFAULT_PORT)).await,
            None => bind_first_free_port(listen).await,
        };
        self.configure_listener(listener.context("cannot serve the console")?, directory, advertised)
            .map(Some)
    }

    fn configure_listener(
        &self,
        listener: Listener,
        directory: &Path,
        advertised: Option<&str>,
    ) -> Result<ConsoleListener> {
        // Values from a configuration file bypass clap's `requires` check.
        ensure!(
            self.console_cert.is_some() == self.console_key.is_some(),
            "give the console both a certificate and its key: --console-cert and --console-key"
        );
        let uses_tls = self.console_cert.is_some() || !listener.local.ip().is_loopback();
        let url = match &self.console_url {
            Some(url) => url.clone(),
            None => build_direct_url(&listener, uses_tls, advertised)?,
        };
        let mut names = vec![get_host_name(&url)];
        names.extend(["localhost", "127.0.0.1", "::1"].map(String::from));
        names.sort();
        names.dedup();

        let (certificate, fingerprint) = match self.console_cert.as_ref().zip(self.console_key.as_ref()) {
            Some((chain, key)) => (Some(Certificate::open(chain, key)?), None),
            None if uses_tls => {
                let self_signed = Certificate::load_or_generate(directory, &names)?;
                (Some(self_signed.clone()), Some(self_signed.compute_fingerprint()?))
            }
            None => (None, None),
        };
        let address = ConsoleAddress { url, fingerprint, names };
        Ok(ConsoleListener { listener: https::accept_browsers(listener, certificate), address })
    }
}

/// Returns the URL of `listener`. If it is bound to all interfaces, the host is the `advertised` one.
fn build_direct_url(listener: &Listener, uses_tls: bool, advertised: Option<&str>) -> Result<Url> {
    let address = listener.get_public_address(advertised.filter(|_| listener.local.ip().is_unspecified()));
    let mut url = Url::parse(&format!("{}://{address}", if uses_tls { "https" } else { "http" }))
        .with_context(|| format!("{address} is not a valid URL host: set the console's URL"))?;
    url.set_port(Some(listener.local.port()))
        .ok()
        .with_context(|| format!("the console's address {address} has no host"))?;
    Ok(url)
}

async fn bind_first_free_port(listen: impl AsyncFn(&str) -> Result<Listener>) -> Result<Listener> {
    for port in DEFAULT_PORT..DEFAULT_PORT + MAX_PORT_ATTEMPTS {
        if let Ok(listener) = listen(&format!("127.0.0.1:{port}")).await {
            return Ok(listener);
        }
    }
    listen("127.0.0.1:0").await
}

impl ConsoleAddress {
    /// Validates a `Host` header against DNS rebinding, which works with domain names but not with IP
    /// addresses. The port is ignored, since tunnels and containers change it.
    pub fn accepts_host(&self, host: &str) -> bool {
        let url = Url::parse(&format!("http://{host}/"))
            .ok()
            .filter(|_| !host.contains(['@', '/', '\\', '?', '#']));
        url.map(|url| get_host_name(&url))
            .is_some_and(|name| name.parse::<IpAddr>().is_ok() || self.names.contains(&name))
    }

    /// Whether `origin` is the console's own origin, including the port.
    pub fn is_same_origin(&self, origin: &str, host: &str) -> bool {
        origin == self.url.origin().ascii_serialization()
            || origin.split_once("://").is_some_and(|(_, authority)| authority.eq_ignore_ascii_case(host))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn accepts_only_known_host_names_and_ip_addresses() {
        let url = parse_public_url("https://Centre.example.org").unwrap();
        let address =
            ConsoleAddress { names: vec![get_host_name(&url), "localhost".into()], url, fingerprint: None };
        for host in
            ["centre.example.org", "CENTRE.example.org:8443", "localhost:1", "10.1.2.3:7480", "[::1]:7480"]
        {
            assert!(address.accepts_host(host), "{host}");
        }
        for host in
            ["", "example.org", "localhost.example.org", "127.0.0.1.example.org", "example.org@localhost"]
        {
            assert!(!address.accepts_host(host), "{host}");
        }
    }

    #[test]
    fn public_url_must_be_an_origin_with_tls_beyond_loopback() {
        assert!(parse_public_url("http://localhost:8000").is_ok());
        for url in
            ["http://example.org", "https://example.org/myrmex", "https://me@example.org", "example.org"]
        {
            assert!(parse_public_url(url).is_err(), "{url}");
        }
    }
}
