//! Reads tables from PostgreSQL, MySQL and SQLite.

mod connector;
mod cursor;
mod driver;
mod mysql;
mod mysql_instants;
mod postgres;
mod reader;
mod sqlite;
mod tls;

pub use reader::{read_server, read_sqlite};
