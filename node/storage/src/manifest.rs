//! The manifest: the in-memory form of a catalogue, and the change that one commit applies to it.

use std::collections::{BTreeMap, BTreeSet};

use myrmex_engine::SiteCatalog;
use myrmex_model::geometry::Position;
use myrmex_model::record::Checkpoint;
use myrmex_model::time::{HOUR, Instant, LocalTime};

use crate::checksum::Checksum;
use crate::ingest_log::IngestEntry;
use crate::label_kind::LabelKind;
use crate::record_codec::StoredRecord;
use crate::rejected::ErasureFilter;
use crate::shard_header::{OFFSETS_AS_WRITTEN, ShardHeader};

#[derive(Clone, Debug)]
pub struct ChunkEntry {
    pub file: String,
    /// In row order: a revision, and the number of records that it added.
    pub layers: Vec<(u64, u64)>,
    /// The first and last wall-clock time.
    pub span: (LocalTime, LocalTime),
    pub instants: (Instant, Instant),
    pub speeds: Option<(f64, f64)>,
    /// `None` for a chunk of format 1, until the next commit.
    pub checksum: Option<Checksum>,
}

impl ChunkEntry {
    /// Describes `records`, all added by `revision`. The caller sets `file` and `checksum`.
    pub fn from_records<R: StoredRecord>(records: &[R], revision: u64) -> Self {
        let speeds = find_bounds(records.iter().filter_map(|record| record.as_pass()?.speed.to_tenths_kmh()));
        Self {
            file: String::new(),
            checksum: None,
            layers: vec![(revision, records.len() as u64)],
            span: find_bounds(records.iter().map(R::wall_clock)).unwrap_or_default(),
            instants: find_bounds(records.iter().map(R::instant)).unwrap_or_default(),
            speeds: speeds.map(|(low, high)| (f64::from(low) / 10.0, f64::from(high) / 10.0)),
        }
    }

    pub fn count_records(&self) -> u64 {
        self.count_records_at(u64::MAX)
    }

    /// Returns, for each row, the revision that added it.
    pub(crate) fn iter_row_revisions(&self) -> impl Iterator<Item = u64> {
        self.layers.iter().flat_map(|&(revision, count)| std::iter::repeat_n(revision, count as usize))
    }

    /// Returns the number of leading rows that existed at `revision`.
    pub(crate) fn count_records_at(&self, revision: u64) -> u64 {
        self.layers.iter().filter(|(added, _)| *added <= revision).map(|(_, records)| records).sum()
    }
}

pub fn find_bounds<T: Ord + Copy>(values: impl Iterator<Item = T>) -> Option<(T, T)> {
    values.map(|value| (value, value)).reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)))
}

/// Adds `increment` to the entry of `hours` for the wall-clock hour of every record.
pub fn count_hours<R: StoredRecord>(records: &[R], increment: i64, hours: &mut BTreeMap<i64, i64>) {
    let hour = |record: &R| record.wall_clock().div_euclid(HOUR);
    let mut counts = foldhash::HashMap::<i64, i64>::default();
    for same_hour in records.chunk_by(|a, b| hour(a) == hour(b)) {
        *counts.entry(hour(&same_hour[0])).or_default() += same_hour.len() as i64;
    }
    counts.into_iter().for_each(|(hour, count)| *hours.entry(hour).or_default() += increment * count);
}

/// Returns the sorted days since 1970 that contain the keys of `hours`.
pub fn list_dates(hours: &BTreeMap<i64, i64>) -> Vec<i32> {
    let mut dates: Vec<i32> =
        hours.keys().map(|hour| LocalTime::from_epoch_hour(*hour).epoch_day()).collect();
    dates.dedup();
    dates
}

#[derive(Clone, Debug)]
pub struct RejectedFile {
    pub file: String,
    /// The first and last wall-clock time of the records that were read with these rows.
    pub span: Option<(LocalTime, LocalTime)>,
    /// The revision of the ingest that rejected the rows; `None` in format 1.
    pub ingest: Option<u64>,
}

/// The additions of one commit, or the accumulated state of all commits.
#[derive(Default)]
pub struct Manifest {
    pub header: ShardHeader,
    pub chunks: Vec<ChunkEntry>,
    /// Indexed by [`LabelKind`]; each map goes from key to name.
    pub labels: [BTreeMap<String, String>; LabelKind::COUNT],
    /// By checkpoint key.
    pub positions: BTreeMap<String, Position>,
    /// Record counts by wall-clock hour since 1970. Negative in a commit that removes records.
    pub hours: BTreeMap<i64, i64>,
    /// Placeholder ids, each with the number of its passes that are stored in chunks.
    pub placeholders: BTreeMap<String, u64>,
    pub duplicate_count: u64,
    /// The number of records that the listed ingests stored, including those removed since.
    pub ingested_count: u64,
    /// Rejected row counts by reason.
    pub rejections: BTreeMap<String, u64>,
    pub rejected_files: Vec<RejectedFile>,
    /// Hashes of normalised ids.
    pub forgotten_hashes: BTreeSet<String>,
    /// The watermark up to which each source has been read, by the hash of the source.
    pub watermarks: BTreeMap<String, String>,
}

#[derive(Default)]
pub struct ManifestChange {
    pub added: Manifest,
    /// Chunks and files of rejected rows that the commit removes from the catalogue.
    pub removed_files: Vec<String>,
    pub removed_placeholders: Vec<String>,
    /// Each with its key.
    pub removed_labels: Vec<(LabelKind, String)>,
    /// Required if the commit adds rejections.
    pub added_ingest: Option<IngestEntry>,
    /// By revision.
    pub removed_ingests: BTreeSet<u64>,
    /// The first and last wall-clock time of removed records that the remaining ingests have read.
    pub lost_spans: Vec<(LocalTime, LocalTime)>,
    /// Whether watched files and databases must be read again from their start.
    pub resets_watermarks: bool,
}

impl Manifest {
    pub fn get_erasure_filter(&self) -> ErasureFilter<'_> {
        ErasureFilter { header: &self.header, forgotten_hashes: &self.forgotten_hashes }
    }

    /// Whether the shard holds no records, and every ingest that stored some has been rolled back. A shard
    /// that was emptied in another way keeps its time zone and kind of record.
    pub fn is_unused(&self) -> bool {
        self.chunks.is_empty() && self.ingested_count == 0
    }

    pub fn count_records(&self) -> u64 {
        self.chunks.iter().map(ChunkEntry::count_records).sum::<u64>()
            - self.placeholders.values().sum::<u64>()
    }

    /// Returns the row count of all chunks at `revision`, including the rows of placeholders.
    pub(crate) fn count_rows_at(&self, revision: u64) -> u64 {
        self.chunks.iter().map(|chunk| chunk.count_records_at(revision)).sum()
    }

    pub(crate) fn compute_span(&self) -> Option<(LocalTime, LocalTime)> {
        find_bounds(self.chunks.iter().flat_map(|chunk| [chunk.span.0, chunk.span.1]))
    }

    /// Fails if records that are read in `zone` would be on another wall clock than those in `stored_zone`.
    pub fn validate_zone_change(&self, stored_zone: &str, zone: &str) -> anyhow::Result<()> {
        if stored_zone != OFFSETS_AS_WRITTEN {
            anyhow::ensure!(
                zone.eq_ignore_ascii_case(stored_zone),
                "the shard's times are in {stored_zone}, and these would be in {zone}: give --timezone \
                 {stored_zone}, or ingest all files again with --replace or into a new shard"
            );
        } else if self.is_utc_without_timezone() {
            anyhow::ensure!(
                zone == OFFSETS_AS_WRITTEN || zone.eq_ignore_ascii_case("UTC"),
                "the shard's times are in UTC, and these would be in {zone}: give --timezone to jobs instead, or \
                 ingest all files again with --replace or into a new shard"
            );
        }
        Ok(())
    }

    /// The catalogue stores no offsets, so a chunk counts as UTC if its first and last record are.
    fn is_utc_without_timezone(&self) -> bool {
        self.header.zone.as_deref() == Some(OFFSETS_AS_WRITTEN)
            && self
                .chunks
                .iter()
                .all(|chunk| chunk.span == (chunk.instants.0.to_local(0), chunk.instants.1.to_local(0)))
    }

    pub(crate) fn build_site_catalog(&self) -> SiteCatalog {
        let [checkpoints, directions, colours, classes] = &self.labels;
        let checkpoint = |(key, name): (&String, &String)| Checkpoint {
            name: name.clone(),
            position: self.positions.get(key).copied(),
        };
        let with_unknown = |labels: &BTreeMap<String, String>| {
            std::iter::once(String::new()).chain(labels.values().cloned()).collect()
        };
        SiteCatalog {
            name: String::new(),
            kind: self.header.kind,
            records: self.count_records(),
            has_zone: self.header.zone.is_some(),
            is_utc_without_timezone: self.is_utc_without_timezone(),
            checkpoints: checkpoints.iter().map(checkpoint).collect(),
            directions: with_unknown(directions),
            colours: with_unknown(colours),
            classes: with_unknown(classes),
            conversion: None,
            days: list_dates(&self.hours),
            span: self.compute_span().unwrap_or_default(),
            speeds: self
                .chunks
                .iter()
                .filter_map(|chunk| chunk.speeds)
                .reduce(|a, b| (a.0.min(b.0), a.1.max(b.1))),
        }
    }
}
