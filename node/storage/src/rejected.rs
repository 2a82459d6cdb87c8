//! The CSV files of rejected rows, and the filter that excludes erased vehicles and dates.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{Read, Write};
use std::path::Path;

use anyhow::{Context, Result};
use csv::StringRecord;
use myrmex_model::format::escape_formula;
use myrmex_model::spelling::list_legacy_spellings;
use myrmex_model::time::LocalTime;
use myrmex_model::vehicle::normalise_plate;

use crate::shard_header::ShardHeader;

const COLUMNS: [&str; 6] = ["file", "line", "reason", "row", "vehicle", "time"];
const FILE_COLUMN: usize = 0;
const LINE_COLUMN: usize = 1;
const REASON_COLUMN: usize = 2;
const ROW_COLUMN: usize = 3;
const VEHICLE_COLUMN: usize = 4;
const TIME_COLUMN: usize = 5;

pub struct RejectedRow<'a> {
    pub file: &'a str,
    pub line: u64,
    pub reason: String,
    pub row: Cow<'a, str>,
    /// Empty if the row has no vehicle id.
    pub vehicle: String,
    pub wall_clock: Option<LocalTime>,
}

impl RejectedRow<'_> {
    pub fn write_csv(&self, csv: &mut csv::Writer<impl Write>) -> Result<()> {
        let time = self.wall_clock.map(|time| time.format_iso(None)).unwrap_or_default();
        let line = self.line.to_string();
        let [file, row, vehicle] = [self.file, &self.row, &self.vehicle].map(escape_formula);
        Ok(csv.write_record([&*file, &line, &self.reason, &row, &vehicle, &time])?)
    }
}

fn get_field(record: &StringRecord, column: usize) -> &str {
    record.get(column).unwrap_or_default()
}

/// Hashes a row without its file name, so that the hash is stable when a renamed file is ingested again.
pub fn compute_fingerprint(record: &StringRecord) -> u128 {
    let text = [LINE_COLUMN, REASON_COLUMN, ROW_COLUMN, VEHICLE_COLUMN]
        .map(|column| escape_formula(get_field(record, column)))
        .join("\0");
    let hash = blake3::hash(text.as_bytes());
    u128::from_le_bytes(std::array::from_fn(|byte| hash.as_bytes()[byte]))
}

/// Returns `None` if the user has deleted the file.
pub fn open_reader(path: &Path) -> Result<Option<csv::Reader<File>>> {
    let open_reader = || csv::ReaderBuilder::new().flexible(true).from_path(path);
    path.exists().then(open_reader).transpose().with_context(|| format!("cannot read {}", path.display()))
}

/// Creates its file lazily, on the first row.
pub struct RejectedRowWriter<'a> {
    path: &'a Path,
    csv: Option<csv::Writer<File>>,
    counts: BTreeMap<String, u64>,
}

impl<'a> RejectedRowWriter<'a> {
    pub fn new(path: &'a Path) -> Self {
        Self { path, csv: None, counts: BTreeMap::new() }
    }

    /// Copies the rows for which `is_selected` is true, and returns the number of skipped rows.
    pub fn copy_rows(
        &mut self,
        mut reader: csv::Reader<impl Read>,
        mut is_selected: impl FnMut(&StringRecord) -> bool,
    ) -> Result<u64> {
        let mut record = StringRecord::new();
        let mut skipped_count = 0;
        while reader.read_record(&mut record)? {
            if !is_selected(&record) {
                skipped_count += 1;
                continue;
            }
            let csv = match &mut self.csv {
                Some(csv) => csv,
                none => {
                    let csv = none.insert(csv::Writer::from_writer(File::create_new(self.path)?));
                    csv.write_record(COLUMNS)?;
                    csv
                }
            };
            csv.write_record(&record)?;
            *self.counts.entry(get_field(&record, REASON_COLUMN).to_owned()).or_default() += 1;
        }
        Ok(skipped_count)
    }

    /// Flushes the file, and returns the row counts by reason.
    pub fn finish(self) -> Result<BTreeMap<String, u64>> {
        self.csv.map(|mut csv| csv.flush()).transpose()?;
        Ok(self.counts)
    }
}

/// Matches the forgotten vehicles and pruned times that a shard must never store again.
#[derive(Clone, Copy)]
pub struct ErasureFilter<'a> {
    pub header: &'a ShardHeader,
    pub(crate) forgotten_hashes: &'a BTreeSet<String>,
}

impl ErasureFilter<'_> {
    pub fn is_vehicle_erased(&self, raw_id: &str) -> bool {
        !self.forgotten_hashes.is_empty() && self.find_forgotten_hash(raw_id).is_some()
    }

    /// If `raw_id` is forgotten, returns the hash of its normal form.
    fn find_forgotten_hash(&self, raw_id: &str) -> Option<String> {
        let hash = self.header.hash_text(&normalise_plate(raw_id));
        // A hash cannot be converted to the current normal form, so the earlier ones are tested too.
        let is_legacy_match = || {
            self.header.has_legacy_ids
                && list_legacy_spellings(raw_id)
                    .any(|id| self.forgotten_hashes.contains(&self.header.hash_text(&id)))
        };
        (self.forgotten_hashes.contains(&hash) || is_legacy_match()).then_some(hash)
    }

    pub fn is_time_erased(&self, wall_clock: LocalTime) -> bool {
        self.header.pruned_before.is_some_and(|cutoff| wall_clock < cutoff)
    }

    /// Whether a rejected row must be erased. For a row without a time, `is_among_pruned` says whether the
    /// records that were read with it are pruned. A row without a vehicle or time is erased if any of its tokens is a
    /// forgotten id.
    pub fn is_row_erased(&self, record: &StringRecord, is_among_pruned: bool) -> bool {
        // ISO 8601 times sort lexicographically.
        let is_pruned =
            self.header.pruned_before.is_some_and(|cutoff| match get_field(record, TIME_COLUMN) {
                "" => is_among_pruned,
                time => *time < *cutoff.format_iso(None),
            });
        is_pruned || !self.find_forgotten_hashes(record).is_empty()
    }

    /// Returns the hashes of the forgotten ids that a rejected row matches.
    pub(crate) fn find_forgotten_hashes(&self, record: &StringRecord) -> Vec<String> {
        let split_field = |column, delimiters: &'static str| {
            get_field(record, column).split(move |c| delimiters.contains(c))
        };
        if self.forgotten_hashes.is_empty() {
            return Vec::new();
        }
        let mut candidates = vec![get_field(record, VEHICLE_COLUMN)];
        // The cells of a row without a readable time may be in the wrong columns.
        if [VEHICLE_COLUMN, TIME_COLUMN].into_iter().any(|column| get_field(record, column).is_empty()) {
            let delimiter_sets = ["\"", ",;\t|\"", ",;\t|\" :{}[]"];
            candidates.extend(
                delimiter_sets.into_iter().flat_map(|delimiters| split_field(ROW_COLUMN, delimiters)),
            );
            candidates.extend(split_field(FILE_COLUMN, "/."));
        }
        candidates
            .into_iter()
            // Formula escaping may have added apostrophes.
            .flat_map(|text| [text.into(), text.trim_prefix('\'').into(), text.replace('\'', "")])
            .filter_map(|raw_id: String| self.find_forgotten_hash(&raw_id))
            .collect()
    }
}
