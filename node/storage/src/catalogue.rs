//! Reads and writes the SQLite catalogue of a shard. It is small, and is always read in full.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, anyhow};
use myrmex_model::geometry::Position;
use myrmex_model::time::{Instant, LocalTime, MILLISECOND};
use myrmex_support::sqlite_format::SqliteFormat;
use rusqlite::{Connection, OpenFlags, Row, Transaction, params};

use crate::catalogue_upgrade;
use crate::checksum::Checksum;
use crate::ingest_log::{self, IngestEntry};
use crate::label_kind::LabelKind;
use crate::layout::CATALOGUE_FILE;
use crate::manifest::{ChunkEntry, Manifest, ManifestChange, RejectedFile};
use crate::optional_column::get_optional_column;
use crate::shard_header::ShardHeader;

/// The id spells "MYRX".
const FORMAT: SqliteFormat = SqliteFormat {
    application_id: 0x4d59_5258,
    migrations: &[include_str!("schema.sql"), include_str!("schema_2.sql"), include_str!("schema_3.sql")],
    foreign_file_error: "its catalogue was not written by Myrmex",
};

/// Opens the catalogue read-write where permitted, to roll back an interrupted commit.
fn open_for_reading(directory: &Path) -> Result<Connection> {
    Ok(Connection::open_with_flags(directory.join(CATALOGUE_FILE), OpenFlags::SQLITE_OPEN_READ_WRITE)?)
}

fn query_all<T, C: FromIterator<T>>(
    db: &Connection,
    sql: &str,
    row: fn(&Row<'_>) -> rusqlite::Result<T>,
) -> Result<C> {
    Ok(db.prepare(sql)?.query_map([], row)?.collect::<rusqlite::Result<C>>()?)
}

/// Runs `query` in one transaction. Only a commit upgrades an older catalogue, so that reading needs no write
/// access, and `query` must accept every format. An empty catalogue gives the default value.
fn run_query<T: Default>(connection: &mut Connection, query: fn(&Connection) -> Result<T>) -> Result<T> {
    if !FORMAT.is_initialized(connection)? {
        return Ok(T::default());
    }
    let transaction = connection.transaction()?;
    let value = query(&transaction)?;
    transaction.commit()?;
    Ok(value)
}

/// Reads the current manifest of the shard in `directory`.
pub fn read_manifest(directory: &Path) -> Result<Manifest> {
    let read = || load_manifest(&mut open_for_reading(directory)?);
    read().with_context(|| format!("cannot open the shard in {}", directory.display()))
}

/// Reads the ingests of the shard in `directory`, in order of revision.
pub fn read_ingests(directory: &Path) -> Result<Vec<IngestEntry>> {
    let read = || run_query(&mut open_for_reading(directory)?, ingest_log::query_ingests);
    read().with_context(|| format!("cannot open the shard in {}", directory.display()))
}

pub(crate) fn load_manifest(connection: &mut Connection) -> Result<Manifest> {
    run_query(connection, query_manifest)
}

/// Reads only the header of the shard in `directory`.
pub(crate) fn read_header(directory: &Path) -> Result<ShardHeader> {
    run_query(&mut open_for_reading(directory)?, query_header)
}

fn query_header(db: &Connection) -> Result<ShardHeader> {
    db.query_row_and_then("SELECT * FROM shard", [], |row| {
        let parse_part =
            |text: String| text.parse().map_err(|error| anyhow!("invalid part {text:?}: {error}"));
        Ok(ShardHeader {
            kind: serde_json::from_value(serde_json::Value::String(row.get("kind")?))?,
            zone: row.get("zone")?,
            part: row.get::<_, Option<String>>("part")?.map(parse_part).transpose()?,
            revision: row.get("revision")?,
            deletion_epoch: row.get("edition")?,
            salt: row.get("salt")?,
            pruned_before: row.get::<_, Option<i64>>("pruned_before")?.map(LocalTime::from_millis),
            has_legacy_ids: get_optional_column(row, "has_legacy_ids")?.unwrap_or(true),
        })
    })
}

/// Whether the catalogue's keys are in the first normal form of ids and labels.
pub(crate) fn has_legacy_keys(db: &Connection) -> Result<bool> {
    Ok(matches!(db.pragma_query_value(None, "user_version", |row| row.get::<_, u32>(0))?, 1 | 2))
}

/// Begins a transaction, and in it upgrades the catalogue to the current format.
fn begin_upgraded(connection: &mut Connection) -> Result<Transaction<'_>> {
    let legacy_manifest = has_legacy_keys(connection)?.then(|| load_manifest(connection)).transpose()?;
    let db = FORMAT.migrate_schema(connection)?;
    if let Some(Manifest { header, labels, positions, placeholders, .. }) = legacy_manifest {
        db.execute_batch("DELETE FROM label; DELETE FROM position; DELETE FROM placeholder")?;
        let added = Manifest { header, labels, positions, placeholders, ..Manifest::default() };
        apply_change(&db, &ManifestChange { added, ..ManifestChange::default() })?;
    }
    Ok(db)
}

fn query_manifest(db: &Connection) -> Result<Manifest> {
    let labels = |label: LabelKind| {
        query_all(db, &format!("SELECT key, name FROM label WHERE kind = '{}'", label.name()), |row| {
            Ok((row.get("key")?, row.get("name")?))
        })
    };
    let mut manifest = Manifest {
        header: query_header(db)?,
        chunks: query_chunks(db)?,
        labels: [
            labels(LabelKind::Checkpoint)?,
            labels(LabelKind::Direction)?,
            labels(LabelKind::Colour)?,
            labels(LabelKind::Class)?,
        ],
        positions: query_all(db, "SELECT checkpoint, lon, lat FROM position", |row| {
            Ok((row.get("checkpoint")?, Position { lon: row.get("lon")?, lat: row.get("lat")? }))
        })?,
        hours: query_all(db, "SELECT hour, records FROM hour", |row| {
            Ok((row.get("hour")?, row.get("records")?))
        })?,
        placeholders: query_all(db, "SELECT vehicle, stored FROM placeholder", |row| {
            Ok((row.get("vehicle")?, row.get("stored")?))
        })?,
        duplicate_count: db.query_row(
            "SELECT coalesce(sum(duplicates), 0) AS duplicate_count FROM ingest",
            [],
            |row| row.get("duplicate_count"),
        )?,
        ingested_count: db.query_row("SELECT coalesce(sum(stored), 0) FROM ingest", [], |row| row.get(0))?,
        rejections: query_all(
            db,
            "SELECT reason, sum(rows) AS row_count FROM rejection GROUP BY reason",
            |row| Ok((row.get("reason")?, row.get("row_count")?)),
        )?,
        rejected_files: query_all(db, "SELECT * FROM rejected_file ORDER BY rowid", |row| {
            let [first, last] = [row.get("first_time")?, row.get("last_time")?]
                .map(|time: Option<i64>| time.map(LocalTime::from_millis));
            Ok(RejectedFile {
                file: row.get("file")?,
                span: first.zip(last),
                ingest: get_optional_column(row, "ingest")?,
            })
        })?,
        forgotten_hashes: query_all(db, "SELECT hash FROM forgotten", |row| row.get("hash"))?,
        watermarks: query_all(db, "SELECT hash, mark FROM source", |row| {
            Ok((row.get("hash")?, row.get("mark")?))
        })?,
    };
    if has_legacy_keys(db)? {
        catalogue_upgrade::normalise_keys(&mut manifest);
    }
    Ok(manifest)
}

fn query_chunks(db: &Connection) -> Result<Vec<ChunkEntry>> {
    let rows: Vec<(String, u64, u64)> =
        query_all(db, "SELECT chunk, revision, records FROM layer ORDER BY chunk, revision", |row| {
            Ok((row.get("chunk")?, row.get("revision")?, row.get("records")?))
        })?;
    let mut layers = BTreeMap::<String, Vec<_>>::new();
    rows.into_iter()
        .for_each(|(chunk, revision, records)| layers.entry(chunk).or_default().push((revision, records)));
    let sql = "SELECT * FROM chunk ORDER BY first_time, file";
    let mut chunks: Vec<ChunkEntry> = query_all(db, sql, |row| {
        Ok(ChunkEntry {
            file: row.get("file")?,
            layers: Vec::new(),
            checksum: Option::zip(get_optional_column(row, "bytes")?, get_optional_column(row, "checksum")?)
                .map(|(bytes, hash)| Checksum { bytes, hash }),
            span: (
                LocalTime::from_millis(row.get("first_time")?),
                LocalTime::from_millis(row.get("last_time")?),
            ),
            instants: (
                Instant::from_millis(row.get("first_instant")?),
                Instant::from_millis(row.get("last_instant")?),
            ),
            speeds: Option::zip(row.get("lowest_kmh")?, row.get("highest_kmh")?),
        })
    })?;
    chunks.iter_mut().for_each(|chunk| chunk.layers = layers.remove(&chunk.file).unwrap_or_default());
    Ok(chunks)
}

/// In one transaction, upgrades the catalogue, applies `changes`, and sets `checksums`, which are by file.
pub(crate) fn commit_changes(
    connection: &mut Connection,
    changes: &[&ManifestChange],
    checksums: &[(String, Checksum)],
) -> Result<()> {
    let db = begin_upgraded(connection)?;
    changes.iter().try_for_each(|change| apply_change(&db, change))?;
    for (file, Checksum { bytes, hash }) in checksums {
        db.execute("UPDATE chunk SET bytes = ?, checksum = ? WHERE file = ?", params![bytes, hash, file])?;
    }
    Ok(db.commit()?)
}

/// Returns the manifest that `changes` would give, without committing them.
pub(crate) fn preview_changes(connection: &mut Connection, changes: &[ManifestChange]) -> Result<Manifest> {
    let db = begin_upgraded(connection)?;
    changes.iter().try_for_each(|change| apply_change(&db, change))?;
    query_manifest(&db)
}

fn apply_change(db: &Connection, change: &ManifestChange) -> Result<()> {
    let ManifestChange { added, removed_files, removed_placeholders, .. } = change;
    let execute = |sql: &str, values: &[&dyn rusqlite::ToSql]| db.prepare_cached(sql)?.execute(values);
    let ShardHeader { kind, zone, part, revision, deletion_epoch, salt, pruned_before, has_legacy_ids } =
        &added.header;
    let old_cutoff: Option<i64> =
        db.query_row("SELECT max(pruned_before) FROM shard", [], |row| row.get(0))?;
    let unblocked_span = old_cutoff
        .filter(|_| pruned_before.is_none())
        .map(|cutoff| (LocalTime::MIN, LocalTime::from_millis(cutoff) - MILLISECOND));
    for span in change.lost_spans.iter().copied().chain(unblocked_span) {
        ingest_log::insert_loss(db, *revision, span)?;
    }
    execute("DELETE FROM shard", &[])?;
    execute(
        "INSERT INTO shard VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
        params![
            serde_json::to_value(kind)?.as_str(),
            zone,
            part.map(|part| part.to_string()),
            revision,
            deletion_epoch,
            salt,
            pruned_before.map(LocalTime::as_millis),
            has_legacy_ids
        ],
    )?;
    for file in removed_files {
        execute("DELETE FROM chunk WHERE file = ?", params![file])?;
        execute("DELETE FROM rejected_file WHERE file = ?", params![file])?;
    }
    for (label, key) in &change.removed_labels {
        execute("DELETE FROM label WHERE kind = ? AND key = ?", params![label.name(), key])?;
    }
    if change.resets_watermarks {
        db.execute_batch("DELETE FROM source; UPDATE ingest_file SET is_complete = 0")?;
    }
    change.removed_ingests.iter().try_for_each(|&revision| ingest_log::delete_ingest(db, revision))?;
    change.added_ingest.iter().try_for_each(|ingest| ingest_log::insert_ingest(db, ingest))?;
    for (reason, rows) in &added.rejections {
        execute("INSERT INTO rejection VALUES (?, ?, ?)", params![revision, reason, rows])?;
    }
    for RejectedFile { file, span, ingest } in &added.rejected_files {
        let (first, last) = span.map(|(first, last)| (first.as_millis(), last.as_millis())).unzip();
        execute("INSERT INTO rejected_file VALUES (?, ?, ?, ?)", params![file, first, last, ingest])?;
    }
    for ChunkEntry { file, layers, span, instants, speeds, checksum } in &added.chunks {
        let (min_kmh, max_kmh) = speeds.unzip();
        execute(
            "INSERT INTO chunk VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
            params![
                file,
                span.0.as_millis(),
                span.1.as_millis(),
                instants.0.as_millis(),
                instants.1.as_millis(),
                min_kmh,
                max_kmh,
                checksum.as_ref().map(|checksum| checksum.bytes),
                checksum.as_ref().map(|checksum| &checksum.hash)
            ],
        )?;
        for (revision, records) in layers {
            execute("INSERT INTO layer VALUES (?, ?, ?)", params![file, revision, records])?;
        }
    }
    for (label, names) in LabelKind::ALL.iter().zip(&added.labels) {
        for (key, name) in names {
            execute("INSERT OR IGNORE INTO label VALUES (?, ?, ?)", params![label.name(), key, name])?;
        }
    }
    for (checkpoint, Position { lon, lat }) in &added.positions {
        execute("INSERT OR REPLACE INTO position VALUES (?, ?, ?)", params![checkpoint, lon, lat])?;
    }
    for (hour, records) in &added.hours {
        execute(
            "INSERT INTO hour VALUES (?, ?) ON CONFLICT DO UPDATE SET records = records + excluded.records",
            params![hour, records],
        )?;
    }
    execute("DELETE FROM hour WHERE records = 0", &[])?;
    for (vehicle, stored) in &added.placeholders {
        execute("INSERT OR REPLACE INTO placeholder VALUES (?, ?)", params![vehicle, stored])?;
    }
    for vehicle in removed_placeholders {
        execute("DELETE FROM placeholder WHERE vehicle = ?", params![vehicle])?;
    }
    for hash in &added.forgotten_hashes {
        execute("INSERT OR IGNORE INTO forgotten VALUES (?)", params![hash])?;
    }
    for (hash, watermark) in &added.watermarks {
        execute("INSERT OR REPLACE INTO source VALUES (?, ?)", params![hash, watermark])?;
    }
    Ok(())
}
