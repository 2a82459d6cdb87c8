//! Reads from MySQL and MariaDB, whose text protocol returns every type as text.

use anyhow::{Context, Result, ensure};
use encoding_rs::Encoding;
use mysql_async::consts::ColumnType;
use mysql_async::prelude::Queryable;
use mysql_async::{ClientIdentity, Conn, Opts, OptsBuilder, ServerError, SslOpts, Value};
use tokio::runtime::Runtime;
use url::Url;

use super::connector::{Timeouts, connect_first, create_runtime};
use super::driver::{
    CellFormat, Column, Database, Digest, RowVisitor, SqlDialect, push_decoded, query_server_digests,
};
use super::mysql_instants::disambiguate_instants;
use super::tls::{Verification, find_client_identity};
use crate::source::database_url::{DatabaseUrl, Endpoint, MYSQL_DRIVER_KEYS};

const BEGIN_SQL: [&str; 3] = [
    "SET NAMES utf8mb4",
    // At a lower level, each statement has its own snapshot.
    "SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ",
    "START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY",
];

/// Identifies the server, since a load balancer may send a probe to another one.
const SERVER_ID_SQL: &str = "CRC32(CONCAT(@@hostname, @@port))";

/// The number of decimals that the server reports for a float without a fixed scale.
const UNSPECIFIED_DECIMALS: u8 = 31;

const BINARY_CHARACTER_SET: u16 = 63;

/// `mysql_async` skips the host name check by searching the verification error for this text, which rustls
/// includes only as the expected name. rustls verifies the chain before the name.
const UNCHECKED_HOST_NAME: &str = "NotValidForName.invalid";

pub struct Mysql {
    connection: Conn,
    monitor: SessionMonitor,
    encoding: Option<&'static Encoding>,
    /// The character set in which to fetch text that is actually in `encoding`.
    raw_character_set: Option<String>,
    runtime: Runtime,
}

struct SessionMonitor {
    options: Opts,
    /// Returns true if this server is not working on a query of the monitored connection.
    probe_query: String,
    timeouts: Timeouts,
}

impl SessionMonitor {
    async fn await_response<T>(&self, response: impl Future<Output = mysql_async::Result<T>>) -> Result<T> {
        let probe_session = async || {
            let result =
                async { Conn::new(self.options.clone()).await?.query_first(&self.probe_query).await }.await;
            // A server that refuses the probe, such as for a connection limit, is still reachable.
            result
                .map_or_else(|error| !matches!(error, mysql_async::Error::Server(_)), |row| row == Some(true))
        };
        self.timeouts.await_response(async { response.await.map_err(flatten_error) }, probe_session).await
    }
}

pub fn open_connection(address: &DatabaseUrl, encoding: Option<&'static Encoding>) -> Result<Mysql> {
    let (runtime, timeouts) = (create_runtime()?, Timeouts::from_url(address)?);
    let raw_character_set = address
        .get_parameter("client_encoding")
        .map(str::to_ascii_lowercase)
        .filter(|name| encoding.is_some() && !name.starts_with("utf"));
    ensure!(
        raw_character_set
            .iter()
            .flat_map(|name| name.chars())
            .all(|character| character.is_ascii_alphanumeric()),
        "charset must be the name of a character set, such as latin1"
    );
    let connect = async |endpoint: &Endpoint, uses_tls| {
        let options = build_options(address, endpoint, uses_tls, &timeouts)?;
        let mut connection = Conn::new(options.clone()).await.map_err(flatten_error)?;
        for statement in address.get_parameter("init_command").into_iter().chain(BEGIN_SQL) {
            connection.query_drop(statement).await.map_err(flatten_error)?;
        }
        let session = connection.query_first(format!("SELECT CONNECTION_ID(), {SERVER_ID_SQL}")).await;
        let (session_id, server_id): (u64, u64) =
            session.map_err(flatten_error)?.context("the server did not describe the session")?;
        let probe_query = format!(
            "SELECT {SERVER_ID_SQL} = {server_id} AND NOT EXISTS (SELECT 1 FROM information_schema.processlist \
             WHERE id = {session_id} AND command <> 'Sleep' \
             AND COALESCE(state, '') NOT IN ('Sending to client', 'Writing to net'))"
        );
        Ok((connection, SessionMonitor { options, probe_query, timeouts }))
    };
    let (connection, monitor) =
        runtime.block_on(connect_first(&address.endpoints, &timeouts, connect, |error| {
            error.is::<ServerError>()
        }))?;
    Ok(Mysql { connection, monitor, encoding, raw_character_set, runtime })
}

fn build_options(
    address: &DatabaseUrl,
    endpoint: &Endpoint,
    uses_tls: bool,
    timeouts: &Timeouts,
) -> Result<Opts> {
    let driver_url =
        Url::parse_with_params("mysql://localhost", address.select_parameters(MYSQL_DRIVER_KEYS))?;
    let options = Opts::from_url(driver_url.as_str())?;
    let tcp_keepalive = options.tcp_keepalive().unwrap_or(timeouts.get_tcp_keepalive());
    let options = OptsBuilder::from_opts(options)
        .ip_or_hostname(&endpoint.host)
        .tcp_port(endpoint.port)
        .socket(endpoint.is_socket().then_some(&endpoint.host))
        .prefer_socket(false)
        .tcp_keepalive(Some(tcp_keepalive))
        .user(address.get_user())
        .pass(address.find_password(endpoint))
        .db_name(address.get_parameter("dbname"))
        .ssl_opts(uses_tls.then(|| build_tls_options(address, endpoint)).transpose()?);
    Ok(options.into())
}

fn build_tls_options(address: &DatabaseUrl, endpoint: &Endpoint) -> Result<SslOpts> {
    let identity = find_client_identity(address)?;
    let options = SslOpts::default().with_client_identity(
        identity.map(|[certificate, key]| ClientIdentity::new(certificate.into(), key.into())),
    );
    let Verification { roots, checks_host_name } = Verification::load(address, endpoint)?;
    let Some(roots) = roots else { return Ok(options.with_danger_accept_invalid_certs(true)) };
    Ok(options
        .with_root_certs(roots.iter().map(|certificate| certificate.to_vec().into()).collect())
        .with_disable_built_in_roots(true)
        .with_danger_skip_domain_validation(!checks_host_name)
        .with_danger_tls_hostname_override((!checks_host_name).then_some(UNCHECKED_HOST_NAME)))
}

/// Retains only the root cause, because each error of this library repeats its cause in its message.
fn flatten_error(error: mysql_async::Error) -> anyhow::Error {
    match error {
        mysql_async::Error::Server(error) => error.into(),
        _ => anyhow::anyhow!("{}", anyhow::Error::from(error).root_cause()),
    }
}

impl Mysql {
    fn build_column(&self, column: &mysql_async::Column) -> Column {
        let (name, column_type) = (column.name_str().into_owned(), column.column_type());
        let identifier = self.get_sql_dialect().quote_identifier(&name);
        let is_binary = column.character_set() == BINARY_CHARACTER_SET;
        let (expression, cell_format) = match (column_type, &self.raw_character_set) {
            // A TIMESTAMP is an instant, whose wall-clock time in the session's zone can be ambiguous.
            (ColumnType::MYSQL_TYPE_TIMESTAMP, _) => (
                format!(
                    "CONCAT(TIMESTAMP '1970-01-01 00:00:00' + INTERVAL NULLIF(UNIX_TIMESTAMP({identifier}), 0) SECOND, 'Z')"
                ),
                CellFormat::Text,
            ),
            // The server prints only six significant digits of a FLOAT, and all those of a DOUBLE.
            (ColumnType::MYSQL_TYPE_FLOAT, _) if column.decimals() >= UNSPECIFIED_DECIMALS => {
                (format!("{identifier} + 0e0"), CellFormat::WidenedFloat)
            }
            (ColumnType::MYSQL_TYPE_BIT, _) => (format!("{identifier} + 0"), CellFormat::Text),
            _ if is_binary && column_type.is_character_type() => {
                (identifier, CellFormat::Bytes(self.encoding))
            }
            (_, Some(character_set)) if !is_binary => (
                format!("CAST(CONVERT({identifier} USING {character_set}) AS BINARY)"),
                CellFormat::Bytes(self.encoding),
            ),
            _ => (identifier, CellFormat::Text),
        };
        Column { name, type_name: format!("{column_type:?}"), expression, cell_format }
    }
}

impl Database for Mysql {
    fn get_sql_dialect(&self) -> &'static SqlDialect {
        &SqlDialect {
            product: "MySQL",
            identifier_quote: "`",
            random_expression: "RAND()",
            list_tables_query: "SHOW TABLES",
        }
    }

    fn query_columns(&mut self, source: &str) -> Result<Vec<Column>> {
        let query = &format!("SELECT * FROM {source} LIMIT 0");
        let statement = self.runtime.block_on(self.monitor.await_response(self.connection.prep(query)))?;
        Ok(statement.columns().iter().map(|column| self.build_column(column)).collect())
    }

    fn prepare_session(&mut self, source: &str, columns: &[Column]) -> Result<()> {
        disambiguate_instants(self, source, columns)
    }

    fn for_each_row(&mut self, query: &str, formats: &[CellFormat], visit: RowVisitor<'_>) -> Result<()> {
        self.runtime.block_on(async {
            let mut rows = self.monitor.await_response(self.connection.query_iter(query)).await?;
            while let Some(row) = self.monitor.await_response(rows.next()).await? {
                visit(&|column, _, batch| {
                    let Some(Value::Bytes(bytes)) = row.as_ref(column) else { return batch.push_text(b"") };
                    match formats.get(column) {
                        Some(&CellFormat::Bytes(encoding)) => push_decoded(batch, bytes, encoding),
                        Some(CellFormat::WidenedFloat)
                            if let Ok(number) = fast_float2::parse::<f32, _>(bytes) =>
                        {
                            batch.push_display(number)
                        }
                        _ => batch.push_text(bytes),
                    }
                })?;
            }
            Ok(())
        })
    }

    /// The result does not depend on the SQL mode `NO_BACKSLASH_ESCAPES`.
    fn format_literal(&self, text: &str) -> Option<String> {
        let is_zero_date = text.get(4..7) == Some("-00") || text.get(7..10) == Some("-00");
        (!is_zero_date).then(|| match text.contains(['\\', '\'', '\0']) {
            true => {
                format!("_utf8mb4 X'{}'", String::from_iter(text.bytes().map(|byte| format!("{byte:02x}"))))
            }
            false => format!("'{text}'"),
        })
    }

    fn query_digests(
        &mut self,
        group: &str,
        columns: &[Column],
        source: &str,
    ) -> Result<Vec<(usize, Digest)>> {
        let cells = Vec::from_iter(
            columns.iter().map(|column| format!("IFNULL(HEX(CAST({} AS BINARY)), '-')", column.expression)),
        );
        let row_hash = format!(
            "CAST(CONV(LEFT(SHA2(CONCAT_WS(',', {}), 256), 15), 16, 10) AS UNSIGNED)",
            cells.join(", ")
        );
        query_server_digests(self, group, &row_hash, source)
    }
}
