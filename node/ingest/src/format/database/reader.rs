//! Streams a database table or query from one read-only transaction.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

use super::cursor::{CursorQuery, Watermark};
use super::driver::{Column, Database, format_select_list};
use super::{mysql, postgres, sqlite};
use crate::format::batch_writer::RowBatchWriter;
use crate::format::origin::{Origin, ReadContext};
use crate::format::receiver::{SourceEvent, TableReceiver};
use crate::options::IngestOptions;
use crate::source::database_url::DatabaseUrl;

pub fn read_server(
    address: &DatabaseUrl,
    origin: &Origin<'_>,
    context: &ReadContext<'_>,
    receiver: &mut dyn TableReceiver,
) -> Result<()> {
    let encoding = origin.options.parse_encoding()?;
    let mut database: Box<dyn Database> = if address.is_postgres() {
        Box::new(postgres::open_connection(address, encoding)?)
    } else {
        Box::new(mysql::open_connection(address, encoding)?)
    };
    read_database(&mut *database, &address.format_identity(), origin, context, receiver)
}

pub fn read_sqlite(
    path: &Path,
    origin: &Origin<'_>,
    context: &ReadContext<'_>,
    receiver: &mut dyn TableReceiver,
) -> Result<()> {
    let path = path.canonicalize()?;
    let mut database =
        sqlite::open_read_only(&path, context.scratch_directory, origin.options.parse_encoding()?)?;
    read_database(&mut database, &path.to_string_lossy(), origin, context, receiver)?;
    database.validate_snapshot()
}

fn read_database(
    database: &mut dyn Database,
    identity: &str,
    origin: &Origin<'_>,
    context: &ReadContext<'_>,
    receiver: &mut dyn TableReceiver,
) -> Result<()> {
    let sql = database.get_sql_dialect();
    let source = build_from_clause(database, origin.options)?;
    let columns = database.query_columns(&source)?;
    let cursor = origin.options.cursor.as_ref().map(|name| find_cursor_column(&columns, name)).transpose()?;
    let names = columns.iter().map(|column| column.name.clone()).collect();
    let mut writer = RowBatchWriter::begin_table(names, sql.product, origin, receiver)?;
    // Select only the mapped columns, because the others may hold large values such as photographs.
    let selected: Vec<Column> =
        writer.selected_columns.iter().map(|&(_, index)| columns[index].clone()).collect();
    database.prepare_session(&source, &selected)?;
    let mut query = format!("SELECT {} FROM {source}", format_select_list(&selected));
    let mut watermark_event = None;
    if let Some(Column { name, type_name, .. }) = cursor {
        let header = &context.manifest.header;
        let key = header.hash_text(&format!("{identity}\n{source}\n{name}"));
        // Other options may accept rows that were rejected, and another type may not accept the boundaries.
        let signature = header.hash_text(&format!("{type_name}\n{:?}", origin.options));
        let mut watermark = Watermark::restore(context.manifest.watermarks.get(&key), signature);
        let cursor = &sql.quote_identifier(name);
        let condition =
            watermark.advance(database, &CursorQuery { source: &source, cursor, columns: &selected })?;
        query = format!("{query} WHERE {condition}");
        watermark_event = Some(SourceEvent::Watermark(key, serde_json::to_string(&watermark)?));
    }
    let formats = Vec::from_iter(selected.iter().map(|column| column.cell_format));
    let mut line = 0;
    database.for_each_row(&query, &formats, &mut |push_cell| {
        line += 1;
        writer.write_row(line, |index, (role, _), batch| push_cell(index, role, batch))
    })?;
    writer.flush()?;
    if let Some(event) = watermark_event {
        receiver.receive_event(event);
    }
    Ok(())
}

fn find_cursor_column<'a>(columns: &'a [Column], name: &str) -> Result<&'a Column> {
    let exact_match = columns.iter().find(|column| column.name == name);
    exact_match.or_else(|| columns.iter().find(|column| column.name.eq_ignore_ascii_case(name))).with_context(
        || {
            let names = Vec::from_iter(columns.iter().map(|column| column.name.as_str()));
            format!("there is no column named \"{name}\" for the cursor; there are: {}", names.join(", "))
        },
    )
}

/// Returns the table name or subquery for the FROM clause.
fn build_from_clause(database: &mut dyn Database, options: &IngestOptions) -> Result<String> {
    let sql = database.get_sql_dialect();
    match (&options.table, &options.query) {
        (Some(table), Some(_)) => bail!("give a table or a query, and not both: --table is {table}"),
        (Some(table), None) => {
            Ok(table.split('.').map(|part| sql.quote_identifier(part)).collect::<Vec<_>>().join("."))
        }
        // The newline terminates a trailing SQL comment.
        (None, Some(query)) => Ok(format!("({}\n) AS query", query.trim_end().trim_end_matches(';'))),
        (None, None) => {
            let mut tables = database.query_rows(sql.list_tables_query, 1)?.concat();
            tables.sort();
            ensure!(!tables.is_empty(), "the database has no table");
            ensure!(tables.len() == 1, "give --table or --query; the tables are: {:.300}", tables.join(", "));
            Ok(sql.quote_identifier(&tables[0]))
        }
    }
}
