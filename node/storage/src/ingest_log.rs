//! The catalogue's log of ingests.

use std::collections::BTreeMap;

use anyhow::Result;
use myrmex_model::time::LocalTime;
use rusqlite::{Connection, params};

use crate::optional_column::get_optional_column;

/// One ingest. The `schema*.sql` files explain the fields.
#[derive(Clone, Debug, Default)]
pub struct IngestEntry {
    pub revision: u64,
    /// `None` for an ingest of format 1.
    pub time: Option<String>,
    pub zone: Option<String>,
    pub stored_count: u64,
    pub duplicate_count: u64,
    pub already_stored_count: u64,
    pub rejected_count: u64,
    pub span: Option<(LocalTime, LocalTime)>,
    pub source_count: Option<u64>,
    pub files: Vec<IngestedFile>,
    /// The later losses within `span`.
    pub losses: Vec<RecordLoss>,
}

/// A row of the table `record_loss`.
#[derive(Clone, Copy, Debug)]
pub struct RecordLoss {
    revision: u64,
    span: TimeSpan,
}

/// The first and last wall-clock time.
pub(crate) type TimeSpan = (LocalTime, LocalTime);

/// The span of an ingest that has not recorded one.
pub(crate) const ALL_TIMES: TimeSpan = (LocalTime::MIN, LocalTime::MAX);

fn intersect_spans(a: TimeSpan, b: Option<TimeSpan>) -> Option<TimeSpan> {
    let b = b.unwrap_or(ALL_TIMES);
    Some((a.0.max(b.0), a.1.min(b.1))).filter(|(first, last)| first <= last)
}

impl IngestEntry {
    /// Whether this ingest may hold the only copy of records that `other` read: either `other` skipped them
    /// as duplicates, or the shard lost them after `other` and this ingest restored them.
    pub fn may_hold_records_of(&self, other: &Self) -> bool {
        let overlaps = |span| intersect_spans(span, self.span).is_some();
        self.stored_count > 0
            && if other.revision > self.revision {
                other.already_stored_count > 0 && overlaps(other.span.unwrap_or(ALL_TIMES))
            } else {
                other.losses.iter().any(|loss| loss.revision < self.revision && overlaps(loss.span))
            }
    }
}

/// A row of the table `ingest_file`.
#[derive(Clone, Debug)]
pub struct IngestedFile {
    pub checksum: String,
    pub bytes: u64,
    pub settings: String,
    pub is_complete: bool,
}

/// Returns the ingests in order of revision.
pub(crate) fn query_ingests(db: &Connection) -> Result<Vec<IngestEntry>> {
    let mut files = BTreeMap::<u64, Vec<IngestedFile>>::new();
    if db.table_exists(None::<&str>, "ingest_file")? {
        let mut statement = db.prepare("SELECT * FROM ingest_file ORDER BY rowid")?;
        let mut rows = statement.query([])?;
        while let Some(row) = rows.next()? {
            files.entry(row.get("ingest")?).or_default().push(IngestedFile {
                checksum: row.get("checksum")?,
                bytes: row.get("bytes")?,
                settings: row.get("settings")?,
                is_complete: row.get("is_complete")?,
            });
        }
    }
    let losses = query_losses(db)?;
    let mut statement = db.prepare(
        "SELECT *, (SELECT coalesce(sum(rows), 0) FROM rejection WHERE ingest = revision) AS rejected \
         FROM ingest ORDER BY revision",
    )?;
    let ingests = statement.query_map([], |row| {
        let get_time = |name| get_optional_column(row, name).map(|time| time.map(LocalTime::from_millis));
        let revision = row.get("revision")?;
        let span = get_time("first_time")?.zip(get_time("last_time")?);
        let later_losses = losses.iter().filter(|loss| loss.revision > revision);
        Ok(IngestEntry {
            revision,
            time: get_optional_column(row, "time")?,
            zone: get_optional_column(row, "zone")?,
            stored_count: row.get("stored")?,
            duplicate_count: row.get("duplicates")?,
            already_stored_count: get_optional_column(row, "already_stored")?.unwrap_or(0),
            rejected_count: row.get("rejected")?,
            span,
            source_count: get_optional_column(row, "sources")?,
            files: files.remove(&revision).unwrap_or_default(),
            losses: later_losses
                .filter_map(|loss| Some(RecordLoss { span: intersect_spans(loss.span, span)?, ..*loss }))
                .collect(),
        })
    })?;
    Ok(ingests.collect::<Result<_, _>>()?)
}

fn query_losses(db: &Connection) -> Result<Vec<RecordLoss>> {
    if !db.table_exists(None::<&str>, "record_loss")? {
        return Ok(Vec::new());
    }
    let mut statement = db.prepare("SELECT * FROM record_loss")?;
    let losses = statement.query_map([], |row| {
        let get_time = |name| row.get(name).map(LocalTime::from_millis);
        Ok(RecordLoss {
            revision: row.get("revision")?,
            span: (get_time("first_time")?, get_time("last_time")?),
        })
    })?;
    Ok(losses.collect::<Result<_, _>>()?)
}

pub(crate) fn insert_loss(db: &Connection, revision: u64, (first, last): TimeSpan) -> Result<()> {
    db.execute(
        "INSERT INTO record_loss VALUES (?, ?, ?)",
        params![revision, first.as_millis(), last.as_millis()],
    )?;
    Ok(())
}

pub(crate) fn insert_ingest(db: &Connection, ingest: &IngestEntry) -> Result<()> {
    let (first, last) = ingest.span.map(|(first, last)| (first.as_millis(), last.as_millis())).unzip();
    db.execute(
        "INSERT INTO ingest VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
        params![
            ingest.revision,
            ingest.stored_count,
            ingest.duplicate_count,
            ingest.time,
            ingest.zone,
            ingest.source_count,
            ingest.already_stored_count,
            first,
            last
        ],
    )?;
    let mut statement = db.prepare("INSERT OR IGNORE INTO ingest_file VALUES (?, ?, ?, ?, ?)")?;
    for IngestedFile { checksum, bytes, settings, is_complete } in &ingest.files {
        statement.execute(params![ingest.revision, checksum, bytes, settings, is_complete])?;
    }
    Ok(())
}

pub(crate) fn delete_ingest(db: &Connection, revision: u64) -> Result<()> {
    db.execute("DELETE FROM ingest_file WHERE ingest = ?", [revision])?;
    db.execute("DELETE FROM rejection WHERE ingest = ?", [revision])?;
    db.execute("DELETE FROM ingest WHERE revision = ?", [revision])?;
    Ok(())
}
