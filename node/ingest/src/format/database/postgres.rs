//! Reads from PostgreSQL, whose simple query protocol returns every type as text.

use std::hash::{BuildHasher, RandomState};
use std::pin::pin;

use anyhow::{Result, bail, ensure};
use encoding_rs::Encoding;
use futures_util::TryStreamExt;
use tokio::runtime::Runtime;
use tokio_postgres::config::SslMode;
use tokio_postgres::error::SqlState;
use tokio_postgres::types::{Kind, Type};
use tokio_postgres::{Client, Config, NoTls, SimpleQueryMessage};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::connector::{Timeouts, connect_first, create_runtime};
use super::driver::{
    CellFormat, Column, Database, Digest, RowVisitor, SqlDialect, format_select_list, push_decoded,
    query_server_digests,
};
use super::tls::{Verification, build_postgres_config};
use crate::source::database_url::{DatabaseUrl, Endpoint, POSTGRES_DRIVER_KEYS};

/// Fixes the output formats. The time zone and the field order of date literals remain the session's.
const BEGIN_SQL: &str = "BEGIN ISOLATION LEVEL REPEATABLE READ, READ ONLY; SET LOCAL DateStyle = ISO; \
                         SET LOCAL extra_float_digits = 3";

const SESSION_QUERY: &str = "SELECT pg_backend_pid(), extract(epoch FROM pg_postmaster_start_time()), \
                             current_setting('server_encoding'), current_setting('server_version_num')";

pub struct Postgres {
    client: Client,
    connector: Connector,
    /// Returns true if this server is not working on a query of `client`.
    probe_query: String,
    server_version: u32,
    /// If text is fetched as bytes: PostgreSQL's name of the encoding to fetch it in, and its actual encoding.
    raw_text: Option<(String, Option<&'static Encoding>)>,
    timeouts: Timeouts,
    runtime: Runtime,
}

/// Opens connections to one endpoint.
struct Connector {
    config: Config,
    tls: Option<MakeRustlsConnect>,
}

impl Connector {
    fn new(address: &DatabaseUrl, endpoint: &Endpoint, uses_tls: bool, timeouts: &Timeouts) -> Result<Self> {
        let defaults = [
            ("application_name", address.get_parameter("fallback_application_name").unwrap_or("myrmex")),
            ("keepalives_retries", address.get_parameter("keepalives_count").unwrap_or("9")),
        ];
        let parameters = defaults.into_iter().chain(address.select_parameters(POSTGRES_DRIVER_KEYS));
        let format_parameter = |(key, value): (&str, &str)| {
            format!("{key}='{}' ", value.replace('\\', r"\\").replace('\'', r"\'"))
        };
        let mut config: Config = parameters.map(format_parameter).collect::<String>().parse()?;
        config.host(&endpoint.host).port(endpoint.port).keepalives_idle(timeouts.get_tcp_keepalive());
        config.ssl_mode(if uses_tls { SslMode::Require } else { SslMode::Disable });
        if let Some(ip_address) = endpoint.ip_address {
            config.hostaddr(ip_address);
        }
        if let Some(user) = address.get_parameter("user") {
            config.user(user);
        }
        if let Some(database) = address.get_parameter("dbname") {
            config.dbname(database);
        }
        if let Some(password) = address.find_password(endpoint) {
            config.password(password);
        }
        let build_tls = || build_postgres_config(address, Verification::load(address, endpoint)?);
        Ok(Self { config, tls: uses_tls.then(build_tls).transpose()?.map(MakeRustlsConnect::new) })
    }

    /// The connection's task ends with the client or the runtime, and the client reports its errors.
    async fn connect(&self) -> Result<Client, tokio_postgres::Error> {
        if let Some(tls) = &self.tls {
            let (client, connection) = self.config.connect(tls.clone()).await?;
            tokio::spawn(connection);
            return Ok(client);
        }
        let (client, connection) = self.config.connect(NoTls).await?;
        tokio::spawn(connection);
        Ok(client)
    }
}

pub fn open_connection(address: &DatabaseUrl, encoding: Option<&'static Encoding>) -> Result<Postgres> {
    ensure!(address.get_parameter("gssencmode") != Some("require"), "gssencmode=require is not supported");
    let (runtime, timeouts) = (create_runtime()?, Timeouts::from_url(address)?);
    let mut endpoints = address.endpoints.clone();
    if address.get_parameter("load_balance_hosts") == Some("random") {
        let state = RandomState::new();
        endpoints.sort_by_key(|endpoint| state.hash_one((&endpoint.host, endpoint.port)));
    }
    let connect_matching = |condition: &str| {
        let connect = async |endpoint: &Endpoint, uses_tls| {
            let connector = Connector::new(address, endpoint, uses_tls, &timeouts)?;
            let client = connector.connect().await?;
            let is_match = query_row(&client, &format!("SELECT {condition}")).await? == ["t"];
            ensure!(is_match, "the server does not match target_session_attrs");
            client.batch_execute(BEGIN_SQL).await?;
            if let Some(zone) = address.get_parameter("timezone") {
                client.batch_execute(&format!("SET LOCAL TimeZone = {}", quote_literal(zone))).await?;
            }
            let session = query_row(&client, SESSION_QUERY).await?;
            Ok((connector, client, session))
        };
        runtime.block_on(connect_first(&endpoints, &timeouts, connect, |error| {
            error.downcast_ref().and_then(tokio_postgres::Error::code) == Some(&SqlState::INVALID_PASSWORD)
        }))
    };
    let (connector, client, session) = match address.get_parameter("target_session_attrs").unwrap_or("any") {
        "any" => connect_matching("true"),
        "read-write" => connect_matching("current_setting('transaction_read_only') = 'off'"),
        "read-only" => connect_matching("current_setting('transaction_read_only') = 'on'"),
        "primary" => connect_matching("NOT pg_is_in_recovery()"),
        "standby" => connect_matching("pg_is_in_recovery()"),
        "prefer-standby" => connect_matching("pg_is_in_recovery()").or_else(|_| connect_matching("true")),
        _ => bail!(
            "target_session_attrs must be any, read-write, read-only, primary, standby or prefer-standby"
        ),
    }?;
    let [pid, start_time, server_encoding, server_version] = &session[..] else {
        bail!("the server did not describe the session")
    };
    // The start time identifies the server, since a load balancer may send a probe to another one.
    let probe_query = format!(
        "SELECT extract(epoch FROM pg_postmaster_start_time()) = {} AND NOT EXISTS (SELECT FROM pg_stat_activity \
         WHERE pid = {} AND state IS DISTINCT FROM 'idle in transaction' AND wait_event IS DISTINCT FROM 'ClientWrite')",
        quote_literal(start_time),
        quote_literal(pid),
    );
    let client_encoding = address.get_parameter("client_encoding").filter(|name| !is_utf8_name(name));
    let raw_text = if server_encoding == "SQL_ASCII" {
        let label = client_encoding.filter(|name| !name.eq_ignore_ascii_case("SQL_ASCII"));
        Some((server_encoding.clone(), encoding.or_else(|| Encoding::for_label(label?.as_bytes()))))
    } else {
        client_encoding.filter(|_| encoding.is_some()).map(|name| (name.to_owned(), encoding))
    };
    let server_version = server_version.parse()?;
    Ok(Postgres { client, connector, probe_query, server_version, raw_text, timeouts, runtime })
}

fn is_utf8_name(name: &str) -> bool {
    ["utf8", "utf-8", "unicode", "auto"].contains(&name.to_ascii_lowercase().as_str())
}

/// The result does not depend on `standard_conforming_strings`.
fn quote_literal(text: &str) -> String {
    format!("E'{}'", text.replace('\\', r"\\").replace('\'', "''"))
}

/// Returns the cells of a query with one row.
async fn query_row(client: &Client, query: &str) -> Result<Vec<String>, tokio_postgres::Error> {
    let mut cells = Vec::new();
    for message in client.simple_query(query).await? {
        if let SimpleQueryMessage::Row(row) = message {
            for index in 0..row.len() {
                cells.push(row.try_get(index)?.unwrap_or_default().to_owned());
            }
        }
    }
    Ok(cells)
}

impl Postgres {
    async fn await_response<T>(
        &self,
        response: impl Future<Output = Result<T, tokio_postgres::Error>>,
    ) -> Result<T> {
        let probe_session = async || {
            let result = async { query_row(&self.connector.connect().await?, &self.probe_query).await }.await;
            // A server that refuses the probe, such as for a connection limit, is still reachable.
            result.map_or_else(|error| error.code().is_none(), |row| row == ["t"])
        };
        self.timeouts.await_response(async { Ok(response.await?) }, probe_session).await
    }

    fn build_column(&self, name: &str, data_type: &Type) -> Column {
        let identifier = self.get_sql_dialect().quote_identifier(name);
        let is_text = matches!(data_type.kind(), Kind::Enum(_))
            || ["text", "varchar", "bpchar", "name", "citext", "json", "jsonb"].contains(&data_type.name());
        let (expression, cell_format) = match &self.raw_text {
            _ if *data_type == Type::TIMESTAMPTZ => {
                (format!("({identifier} AT TIME ZONE 'UTC')::text || '+00'"), CellFormat::Text)
            }
            // The driver accepts only UTF-8, so the bytes are sent in hexadecimal.
            Some((name, encoding)) if is_text => (
                format!("encode(convert_to({identifier}::text, {}), 'hex')", quote_literal(name)),
                CellFormat::Bytes(*encoding),
            ),
            _ => (identifier, CellFormat::Text),
        };
        Column { name: name.into(), type_name: data_type.name().into(), expression, cell_format }
    }
}

fn decode_hex(text: &str) -> Vec<u8> {
    let parse_byte = |index| u8::from_str_radix(text.get(index..index + 2)?, 16).ok();
    (0..text.len()).step_by(2).map(|index| parse_byte(index).unwrap_or(0xff)).collect()
}

impl Database for Postgres {
    fn get_sql_dialect(&self) -> &'static SqlDialect {
        &SqlDialect {
            product: "PostgreSQL",
            identifier_quote: "\"",
            random_expression: "random()",
            list_tables_query: "SELECT table_name FROM information_schema.tables WHERE table_schema = current_schema()",
        }
    }

    fn query_columns(&mut self, source: &str) -> Result<Vec<Column>> {
        let query = &format!("SELECT * FROM {source} LIMIT 0");
        let statement = self.runtime.block_on(self.await_response(self.client.prepare(query)))?;
        Ok(statement
            .columns()
            .iter()
            .map(|column| self.build_column(column.name(), column.type_()))
            .collect())
    }

    fn for_each_row(&mut self, query: &str, formats: &[CellFormat], visit: RowVisitor<'_>) -> Result<()> {
        self.runtime.block_on(async {
            let mut messages = pin!(self.await_response(self.client.simple_query_raw(query)).await?);
            while let Some(message) = self.await_response(messages.try_next()).await? {
                let SimpleQueryMessage::Row(row) = message else { continue };
                visit(&|column, _, batch| match (row.try_get(column), formats.get(column)) {
                    (Ok(Some(text)), Some(&CellFormat::Bytes(encoding))) => {
                        push_decoded(batch, &decode_hex(text), encoding)
                    }
                    (Ok(text), _) => batch.push_text(text.unwrap_or_default().as_bytes()),
                    // An invalid byte has the row rejected as not being UTF-8.
                    (Err(_), _) => batch.push_text(b"\xff"),
                })?;
            }
            Ok(())
        })
    }

    fn format_literal(&self, text: &str) -> Option<String> {
        Some(quote_literal(text))
    }

    fn query_digests(
        &mut self,
        group: &str,
        columns: &[Column],
        source: &str,
    ) -> Result<Vec<(usize, Digest)>> {
        let row_text = format!("ROW({})::text", format_select_list(columns));
        let row_hash = match self.server_version {
            110_000.. => format!("hashtextextended({row_text}, 0)"),
            _ => format!("('x' || left(md5({row_text}), 16))::bit(64)::bigint"),
        };
        query_server_digests(self, group, &row_hash, source)
    }
}
