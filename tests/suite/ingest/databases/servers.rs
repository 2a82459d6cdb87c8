//! The databases under test, and their own clients.

use std::process::Command;

use url::Url;

use crate::fixtures::processes::{capture_output, run_checked};
use crate::fixtures::{NODE, TestDirectory};
use crate::storage::fix_views::read_shard_tracks;

#[derive(Clone, Copy, PartialEq)]
pub enum Product {
    Postgres,
    Mariadb,
    Mysql,
    Sqlite,
}

pub struct DatabaseServer {
    pub product: Product,
    /// The source argument of `ingest`: a database URL or an SQLite path.
    pub source: String,
    /// SQL type of a timestamp column.
    pub instant_type: &'static str,
    /// The authority of the server's certificate, for [`get_server_file`].
    pub authority_file: &'static str,
}

fn read_variable(name: &str) -> String {
    std::env::var(name).unwrap_or_else(|_| panic!("{name} is not set: eval \"$(.ci/databases start DIR)\""))
}

/// Returns the path of a certificate or socket that `.ci/databases` created.
pub fn get_server_file(name: &str) -> String {
    format!("{}/{name}", read_variable("MYRMEX_TEST_DATABASE_DIRECTORY"))
}

pub fn list_servers() -> [DatabaseServer; 3] {
    [
        (Product::Postgres, "MYRMEX_TEST_POSTGRES", "timestamptz", "ca.pem"),
        (Product::Mariadb, "MYRMEX_TEST_MARIADB", "timestamp NULL", "ca.pem"),
        (Product::Mysql, "MYRMEX_TEST_MYSQL", "timestamp NULL", "mysql/ca.pem"),
    ]
    .map(|(product, variable, instant_type, authority_file)| DatabaseServer {
        product,
        source: read_variable(variable),
        instant_type,
        authority_file,
    })
}

impl DatabaseServer {
    pub fn create_sqlite(directory: &TestDirectory) -> Self {
        let source = directory.get_path("fleet.db").display().to_string();
        Self { product: Product::Sqlite, source, instant_type: "text", authority_file: "" }
    }

    pub fn parse_url(&self) -> Url {
        Url::parse(&self.source).unwrap()
    }

    /// Runs `sql` in the database's own client. Returns a server's rows, one per line.
    #[track_caller]
    pub fn execute(&self, sql: &str) -> String {
        let program = match self.product {
            Product::Sqlite => {
                rusqlite::Connection::open(&self.source).unwrap().execute_batch(sql).unwrap();
                return String::new();
            }
            Product::Postgres => {
                return run_checked(Command::new("psql").args([&self.source, "-XAtqc", sql]));
            }
            Product::Mariadb => "mariadb".into(),
            Product::Mysql => read_variable("MYRMEX_TEST_MYSQL_CLIENT"),
        };
        let url = self.parse_url();
        run_checked(
            Command::new(program)
                .args([
                    "--no-defaults",
                    "--default-character-set=utf8mb4",
                    "-N",
                    "-h",
                    url.host_str().unwrap(),
                ])
                .args(["-u", url.username(), "-P", &url.port().unwrap().to_string(), &url.path()[1..]])
                .args(["-e", sql])
                .env("MYSQL_PWD", url.password().unwrap()),
        )
    }

    #[track_caller]
    pub fn execute_in_utc(&self, sql: &str) {
        let prefix = match self.product {
            Product::Postgres => "SET TimeZone = UTC;",
            Product::Mariadb | Product::Mysql => "SET time_zone = '+00:00';",
            Product::Sqlite => "",
        };
        self.execute(&format!("{prefix} {sql}"));
    }

    #[track_caller]
    pub fn create_table(&self, name: &str, columns: &str) {
        self.execute(&format!("DROP TABLE IF EXISTS {name}; CREATE TABLE {name} ({columns})"));
    }
}

/// Ingests `source` into a new shard, and returns its fixes as CSV rows.
#[track_caller]
pub fn ingest_fixes(source: &str, arguments: &[&str]) -> String {
    let directory = TestDirectory::new();
    run_checked(directory.build_command(NODE, "ingest --data shard").arg(source).args(arguments));
    read_shard_tracks(&directory, "shard").concat()
}

/// Returns the output of a dry run of a query for one pass, of the rows that satisfy `condition`.
pub fn run_dry_run(
    directory: &TestDirectory,
    source: &str,
    condition: &str,
    variables: &[(&str, &str)],
) -> String {
    let query = format!(
        "SELECT * FROM (SELECT 'A1' AS plate, '2024-03-04 08:00' AS time, 'Gate' AS gate) AS pass WHERE {condition}"
    );
    let mut command = directory.build_command(NODE, "ingest --dry-run");
    command.args([source, "--query", &query]).env("HOME", directory.get_path("")).env_remove("SSL_CERT_FILE");
    capture_output(command.envs(variables.iter().copied()))
}
