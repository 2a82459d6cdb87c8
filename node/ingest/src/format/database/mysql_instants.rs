//! Keeps `TIMESTAMP` values in the repeated hour of daylight saving distinct.
//!
//! MySQL, unlike MariaDB, passes a `TIMESTAMP` through a view or subquery as a wall-clock time in the session's
//! zone. Only a session with a fixed offset then yields the instant.

use anyhow::{Result, ensure};
use mysql_async::consts::ColumnType;

use super::driver::{Column, Database};

/// If `source` has an ambiguous `TIMESTAMP` in `columns`, switches the session to UTC. Fails if that would change
/// the rows in any other way.
pub fn disambiguate_instants(database: &mut dyn Database, source: &str, columns: &[Column]) -> Result<()> {
    let sql = database.get_sql_dialect();
    let is_instant = |column: &Column| column.type_name == format!("{:?}", ColumnType::MYSQL_TYPE_TIMESTAMP);
    if !columns.iter().any(is_instant) {
        return Ok(());
    }
    let base_table_query = format!(
        "SELECT 1 FROM information_schema.tables WHERE table_type = 'BASE TABLE' AND table_schema = DATABASE() \
         AND CONCAT('`', table_name, '`') = {}",
        database.format_literal(source).unwrap_or("NULL".into())
    );
    let exactness_query = format!(
        "SELECT @@time_zone REGEXP '^[+-]|^UTC$' OR VERSION() LIKE '%MariaDB%' OR EXISTS ({base_table_query})"
    );
    if database.query_rows(&exactness_query, 1)? == [["1"]] {
        return Ok(());
    }
    let format_ambiguity_test = |column: &Column| {
        let name = sql.quote_identifier(&column.name);
        let shifted = [-3600, -1800, 1800, 3600]
            .map(|shift| format!("FROM_UNIXTIME(UNIX_TIMESTAMP({name}) + {shift})"));
        format!("CAST({name} AS DATETIME(6)) IN ({})", shifted.join(", "))
    };
    let tests = Vec::from_iter(columns.iter().filter(|column| is_instant(column)).map(format_ambiguity_test));
    if database
        .query_rows(&format!("SELECT 1 FROM {source} WHERE {} LIMIT 1", tests.join(" OR ")), 1)?
        .is_empty()
    {
        return Ok(());
    }
    // The digests of the rows with each instant as a wall-clock time in the session's original zone.
    let query_digests = |database: &mut dyn Database, format_wall_clock: fn(&str) -> String| {
        let mut columns = columns.to_vec();
        for column in columns.iter_mut().filter(|column| is_instant(column)) {
            let wall_clock = format_wall_clock(&sql.quote_identifier(&column.name));
            column.expression = format!("CAST({wall_clock} AS DATETIME(6))");
        }
        database.query_digests("0 + 0", &columns, source)
    };
    let original_digests = query_digests(database, |name| name.into())?;
    database.query_rows("SET @original_zone = @@time_zone, time_zone = '+00:00'", 0)?;
    ensure!(
        query_digests(database, |name| format!("CONVERT_TZ({name}, '+00:00', @original_zone)"))?
            == original_digests,
        "a TIMESTAMP lies in the repeated hour of daylight saving, where MySQL's views and subqueries lose the \
         instant, and the query depends on the time zone. Use --table with a table, or write the query for UTC \
         and add ?init-command=SET%20time_zone='+00:00' to the URL"
    );
    Ok(())
}
