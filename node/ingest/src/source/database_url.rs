//! The connection parameters of a database server. `DatabaseUrl` has no `Display` or `Debug`, since it may
//! hold a password.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::client_defaults::{self, find_home_file, get_variable};
use super::connection_string::{self, PASSWORD_VARIABLE, ParameterList, may_contain_password};
use super::tls_mode::TlsMode;

const COMMON_KEYS: &str = "host port user password dbname sslmode sslrootcert sslcert sslkey \
                           client_encoding connect_timeout read_timeout keepalives_idle";

const POSTGRES_KEYS: &str = "hostaddr service passfile timezone fallback_application_name keepalives_count \
                             target_session_attrs load_balance_hosts gssencmode sslcompression sslsni \
                             ssl_min_protocol_version requiressl ssl";

/// Parameters that `tokio_postgres` interprets.
pub const POSTGRES_DRIVER_KEYS: &str = "options application_name channel_binding sslnegotiation keepalives \
                                        keepalives_interval keepalives_retries tcp_user_timeout";

const MYSQL_KEYS: &str = "socket init_command require_ssl verify_ca verify_identity built_in_roots \
                          get_server_public_key allow_public_key_retrieval";

/// Parameters that `mysql_async` interprets.
pub const MYSQL_DRIVER_KEYS: &str = "compression tcp_keepalive tcp_nodelay max_allowed_packet wait_timeout \
                                     enable_cleartext_plugin secure_auth stmt_cache_size prefer_socket \
                                     client_found_rows pool_min pool_max inactive_connection_ttl conn_ttl \
                                     ttl_check_interval abs_conn_ttl abs_conn_ttl_jitter reset_connection";

/// Names that MySQL's clients use, each with its key.
const MYSQL_ALIASES: [(&str, &str); 9] = [
    ("ssl-ca", "sslrootcert"),
    ("ssl", "require_ssl"),
    ("useSSL", "require_ssl"),
    ("ssl-verify-server-cert", "require_ssl"),
    ("database", "dbname"),
    ("unix_socket", "socket"),
    ("charset", "client_encoding"),
    ("default-character-set", "client_encoding"),
    ("net_read_timeout", "read_timeout"),
];

#[derive(Clone)]
pub struct DatabaseUrl {
    scheme: String,
    parameters: BTreeMap<String, String>,
    /// In the order in which to try them.
    pub(crate) endpoints: Vec<Endpoint>,
}

/// One of the hosts of a connection string.
#[derive(Clone)]
pub struct Endpoint {
    /// A host name, an IP address, or the path of a Unix socket (MySQL) or of its directory (PostgreSQL).
    pub host: String,
    /// The address to connect to instead of resolving `host`.
    pub ip_address: Option<IpAddr>,
    pub port: u16,
    pub tls_mode: TlsMode,
}

impl Endpoint {
    pub fn is_socket(&self) -> bool {
        self.ip_address.is_none() && self.host.starts_with('/')
    }

    pub fn is_local(&self) -> bool {
        match self.ip_address.or(self.host.parse().ok()) {
            Some(address) => address.is_loopback(),
            None => self.is_socket() || self.host == "localhost",
        }
    }
}

impl DatabaseUrl {
    /// Returns `None` if `argument` is a file path. Errors never include a password.
    pub fn parse(argument: &Path) -> Option<Result<Self>> {
        if argument.exists() {
            return None;
        }
        let text = argument.to_string_lossy();
        let first_key = text.split_once('=').map(|(key, _)| key.trim());
        if first_key.is_some_and(|key| find_key(key, true).is_some()) {
            return Some(Self::from_keywords(&text));
        }
        if let Some((scheme, remainder)) = text.split_once("://") {
            return Some(Self::from_url(&scheme.to_ascii_lowercase(), remainder));
        }
        (text.contains('@') || may_contain_password(&text)).then(|| {
            Err(anyhow!(
                "cannot open a source that is neither an existing path nor a URL like \
                 postgres://USER@HOST:PORT/NAME. It is not shown, since it may contain a password"
            ))
        })
    }

    fn from_keywords(text: &str) -> Result<Self> {
        let parameters = connection_string::split_keywords(text)?;
        ensure!(
            parameters.iter().any(|(key, _)| ["host", "hostaddr", "dbname", "service"].contains(&&**key)),
            "a connection string needs host=, dbname= or service=, and must be quoted as one argument"
        );
        Self::from_parameters("postgres", parameters)
    }

    fn from_url(scheme: &str, remainder: &str) -> Result<Self> {
        ensure!(
            ["postgres", "postgresql", "mysql", "mariadb"].contains(&scheme),
            "a URL must begin with postgres:// or mysql://; give an SQLite file, like any other, by its path"
        );
        Self::from_parameters(scheme, connection_string::split_url(remainder)?)
    }

    fn from_parameters(scheme: &str, list: ParameterList) -> Result<Self> {
        let mut url = Self { scheme: scheme.into(), parameters: BTreeMap::new(), endpoints: Vec::new() };
        url.parameters = validate_parameters(list, url.is_postgres())?;
        if url.is_postgres() {
            if let Some(service) = url.get_parameter("service") {
                let mut defaults = validate_parameters(client_defaults::read_service(service)?, true)?;
                defaults.append(&mut url.parameters);
                url.parameters = defaults;
            }
            client_defaults::add_libpq_variables(&mut url.parameters);
        }
        url.endpoints = url.build_endpoints()?;
        Ok(url)
    }

    fn build_endpoints(&self) -> Result<Vec<Endpoint>> {
        let split_list =
            |key| Vec::from_iter(self.get_parameter(key).iter().flat_map(|list| list.split(',')));
        let hosts = self.get_parameter("socket").map_or_else(|| split_list("host"), |socket| vec![socket]);
        let (addresses, ports) = (split_list("hostaddr"), split_list("port"));
        let endpoint_count = hosts.len().max(addresses.len()).max(1);
        ensure!(
            [hosts.len(), addresses.len()].iter().all(|count| [0, endpoint_count].contains(count))
                && [0, 1, endpoint_count].contains(&ports.len()),
            "host, hostaddr and port must list the same number of values"
        );
        let (default_host, default_port) = match self.is_postgres() {
            true if Path::new("/var/run/postgresql").is_dir() => ("/var/run/postgresql", 5432),
            true => ("/tmp", 5432),
            false => ("localhost", 3306),
        };
        let build_endpoint = |index: usize| {
            let [host, address, port] =
                [hosts.get(index), addresses.get(index), ports.get(index).or(ports.first())]
                    .map(|value| value.copied().filter(|value| !value.is_empty()));
            let mut endpoint = Endpoint {
                host: host.or(address).unwrap_or(default_host).into(),
                ip_address: address.map(str::parse).transpose().context("hostaddr must be an IP address")?,
                port: port
                    .map_or(Ok(default_port), str::parse)
                    .context("port must be a number up to 65535")?,
                tls_mode: TlsMode::Disable,
            };
            let tls_mode = self.select_tls_mode(endpoint.is_local())?;
            if !endpoint.is_socket() {
                endpoint.tls_mode = tls_mode;
            }
            Ok(endpoint)
        };
        (0..endpoint_count).map(build_endpoint).collect()
    }

    fn select_tls_mode(&self, is_local: bool) -> Result<TlsMode> {
        let flags = ["require_ssl", "requiressl", "ssl"].map(|key| self.parse_flag(key));
        let is_required = flags.into_iter().collect::<Result<Vec<_>>>()?.contains(&Some(true));
        if let Some(mode) = self.get_parameter("sslmode") {
            let mode = mode.parse()?;
            ensure!(
                !is_required || mode >= TlsMode::Require,
                "sslmode contradicts the request to require TLS"
            );
            return Ok(mode);
        }
        let default_mode = match (self.parse_flag("verify_ca")?, self.parse_flag("verify_identity")?) {
            (Some(false), _) if is_required => TlsMode::Require,
            (_, Some(false)) if is_required => TlsMode::VerifyCa,
            (_, Some(true)) => TlsMode::VerifyFull,
            _ if is_required || !is_local => TlsMode::VerifyFull,
            (Some(true), _) => TlsMode::VerifyCa,
            _ if self.get_parameter("sslrootcert").is_some() => TlsMode::VerifyCa,
            _ => TlsMode::Prefer,
        };
        // A variable that was set for another program must not lower the protection.
        let variable = get_variable("PGSSLMODE").filter(|_| self.is_postgres());
        Ok(variable.map_or(Ok(default_mode), |mode| mode.parse()).context("PGSSLMODE")?.max(default_mode))
    }

    pub(crate) fn is_postgres(&self) -> bool {
        self.scheme.starts_with("postgres")
    }

    /// Returns `None` if the parameter is absent or empty.
    pub(crate) fn get_parameter(&self, key: &str) -> Option<&str> {
        self.parameters.get(key).map(String::as_str).filter(|value| !value.is_empty())
    }

    /// Returns the given parameters among the space-separated `keys`.
    pub(crate) fn select_parameters(&self, keys: &'static str) -> impl Iterator<Item = (&str, &str)> {
        keys.split(' ').filter_map(|key| Some((key, self.get_parameter(key)?)))
    }

    pub(crate) fn parse_flag(&self, key: &str) -> Result<Option<bool>> {
        Ok(match self.get_parameter(key).map(str::to_ascii_lowercase).as_deref() {
            None => None,
            Some("true" | "1" | "on" | "yes") => Some(true),
            Some("false" | "0" | "off" | "no") => Some(false),
            Some(_) => bail!("{key} must be true or false"),
        })
    }

    /// Parses a parameter in seconds, for which 0 means no limit.
    pub(crate) fn parse_timeout(&self, key: &str, default_seconds: u32) -> Result<Duration> {
        let seconds = self.get_parameter(key).map_or(Ok(default_seconds), str::parse);
        let seconds = seconds.with_context(|| format!("{key} must be a whole number of seconds"))?;
        Ok(Duration::from_secs(if seconds == 0 { u32::MAX } else { seconds }.into()))
    }

    /// Returns the path in the parameter `key`, or else that of libpq's default file `name` if it exists.
    pub(crate) fn find_file(&self, key: &str, name: &str) -> Option<PathBuf> {
        let find_default = || find_home_file(name).filter(|_| self.is_postgres());
        self.get_parameter(key).map(PathBuf::from).or_else(find_default)
    }

    pub(crate) fn get_user(&self) -> Option<String> {
        self.get_parameter("user").map(String::from).or_else(|| get_variable("USER"))
    }

    pub(crate) fn find_password(&self, endpoint: &Endpoint) -> Option<String> {
        let read_file = || {
            let user = self.get_user().unwrap_or_default();
            let host = if endpoint.is_socket() { "localhost" } else { &endpoint.host };
            let database = self.get_parameter("dbname").unwrap_or(&user);
            let target = [host, &endpoint.port.to_string(), database, &user];
            client_defaults::read_password_file(&self.find_file("passfile", ".pgpass")?, target)
        };
        (self.get_parameter("password").map(String::from))
            .or_else(|| get_variable(PASSWORD_VARIABLE))
            .or_else(|| get_variable(if self.is_postgres() { "PGPASSWORD" } else { "MYSQL_PWD" }))
            .or_else(read_file)
    }

    /// Returns a URL without user, password and options, which is safe to display.
    pub fn format_display_name(&self) -> String {
        let format_endpoint = |Endpoint { host, port, .. }: &Endpoint| {
            let host = if host.contains(':') { format!("[{host}]") } else { host.replace('/', "%2F") };
            if self.get_parameter("port").is_some() { format!("{host}:{port}") } else { host }
        };
        let hosts = Vec::from_iter(self.endpoints.iter().map(format_endpoint)).join(",");
        let path = self.get_parameter("dbname").map(|name| format!("/{name}")).unwrap_or_default();
        format!("{}://{hosts}{path}", self.scheme)
    }

    /// Returns a string that identifies the database and does not depend on the password.
    pub(crate) fn format_identity(&self) -> String {
        let options = self.select_parameters("options").map(|(key, value)| format!(" {key}={value}"));
        let user = self.get_parameter("user").unwrap_or_default();
        format!("{user} {}{}", self.format_display_name(), String::from_iter(options))
    }
}

/// Returns the key of the parameter `name`, ignoring case, hyphens and underscores.
fn find_key(name: &str, is_postgres: bool) -> Option<&'static str> {
    let normalize_name = |name: &str| name.to_ascii_lowercase().replace(['-', '_'], "");
    let (keys, aliases) = match is_postgres {
        true => ([COMMON_KEYS, POSTGRES_KEYS, POSTGRES_DRIVER_KEYS], &[][..]),
        false => ([COMMON_KEYS, MYSQL_KEYS, MYSQL_DRIVER_KEYS], &MYSQL_ALIASES[..]),
    };
    let mut names =
        keys.iter().flat_map(|keys| keys.split(' ')).map(|key| (key, key)).chain(aliases.to_vec());
    names.find(|(known_name, _)| normalize_name(known_name) == normalize_name(name)).map(|(_, key)| key)
}

/// Returns the last value of each key.
fn validate_parameters(list: ParameterList, is_postgres: bool) -> Result<BTreeMap<String, String>> {
    let mut parameters = BTreeMap::new();
    for (name, value) in list {
        let Some(key) = find_key(&name, is_postgres) else {
            // An unescaped separator in a password turns its remainder into a name.
            let may_be_password = parameters.contains_key("password") || name.contains([':', '@']);
            let name = if may_be_password { "after the password" } else { &name };
            bail!("the connection parameter {name} is not supported; docs/databases.md lists those that are");
        };
        ensure!(
            key == "password" || !(may_contain_password(&value) || key == "host" && value.contains('@')),
            "the value of {key} seems to contain a password: check the separators in the connection string"
        );
        parameters.insert(key.to_owned(), value);
    }
    Ok(parameters)
}

#[cfg(test)]
mod tests;
