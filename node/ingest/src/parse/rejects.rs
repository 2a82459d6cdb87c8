//! Collects rejected rows, each with its file, line number and reason.

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;

use anyhow::Result;
use csv::StringRecord;
use myrmex_storage::rejected::{self, RejectedRow};
use myrmex_storage::spill_buffer::{Batch, SpillBuffer, SpillSettings};

/// Why a row is not stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum RejectReason {
    UnclosedQuote,
    InvalidJson,
    WrongColumnCount,
    NoVehicle,
    NoCheckpoint,
    /// The source wrote a null marker, which unlike an empty cell is no sign of a malformed file.
    NullCheckpoint,
    RoundedVehicle,
    NoTime,
    InvalidTime,
    /// A clock change skipped the time. It fails the ingest.
    NonexistentTime,
    /// A clock change repeated the time of a fix, and the row order does not determine the occurrence.
    AmbiguousTime,
    /// The stated zone is unreadable, or an abbreviation that the site's zone does not use at that time.
    UnknownZone,
    OutlierDate,
    MarkedInvalid,
    NoPosition,
    InvalidPosition,
    AmbiguousComma,
    ZeroPosition,
    LatitudeOutOfRange,
    ImpossiblePosition,
    InvalidSpeed,
    InvalidText,
    OversizedCell,
    Placeholder,
    DetectedPlaceholder,
    Pruned,
    Forgotten,
}

impl RejectReason {
    /// Whether the reason indicates a malformed file. An unread plate or a missing GPS position does not.
    pub fn is_malformed(self) -> bool {
        !self.is_erased()
            && !matches!(
                self,
                Self::Placeholder
                    | Self::DetectedPlaceholder
                    | Self::NullCheckpoint
                    | Self::NoTime
                    | Self::AmbiguousTime
                    | Self::OutlierDate
                    | Self::MarkedInvalid
                    | Self::NoPosition
                    | Self::ZeroPosition
            )
    }

    /// Whether the row falls under a prune or an erasure. Such a row is counted but never written.
    fn is_erased(self) -> bool {
        matches!(self, Self::Pruned | Self::Forgotten)
    }
}

impl fmt::Display for RejectReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::UnclosedQuote => "unclosed quote",
            Self::WrongColumnCount => "wrong number of columns",
            Self::NoVehicle => "missing vehicle",
            Self::NoCheckpoint | Self::NullCheckpoint => "missing checkpoint",
            Self::InvalidJson => "malformed JSON record",
            Self::RoundedVehicle => "id rounded by a spreadsheet",
            Self::NoTime => "missing time",
            Self::InvalidTime => "unreadable time",
            Self::NonexistentTime => "time skipped by a clock change",
            Self::AmbiguousTime => "time repeated by a clock change",
            Self::UnknownZone => "unknown time zone",
            Self::MarkedInvalid => "marked invalid by its source",
            Self::OutlierDate => "date far from the rest",
            Self::NoPosition => "missing position",
            Self::InvalidPosition => "unreadable position",
            Self::AmbiguousComma => "comma for decimals or for thousands",
            Self::ZeroPosition => "position 0,0",
            Self::LatitudeOutOfRange => "latitude over 90",
            Self::ImpossiblePosition => "impossible position",
            Self::Pruned => "from before the date of a prune",
            Self::Forgotten => "forgotten vehicle",
            Self::InvalidSpeed => "unreadable speed",
            Self::InvalidText => "not UTF-8 text",
            Self::OversizedCell => "cell over 1,000 bytes",
            Self::Placeholder => "placeholder plate",
            Self::DetectedPlaceholder => myrmex_storage::DETECTED_PLACEHOLDER_REASON,
        })
    }
}

/// The number of rows rejected for one reason, and the line number and text of the first.
#[derive(Clone, Debug)]
pub struct RejectCount {
    pub row_count: u64,
    pub first_row: (u64, String),
}

pub type RejectCounts = BTreeMap<RejectReason, RejectCount>;

pub fn merge_count(counts: &mut RejectCounts, reason: RejectReason, new: RejectCount) {
    let count = counts
        .entry(reason)
        .or_insert_with(|| RejectCount { row_count: 0, first_row: new.first_row.clone() });
    count.row_count += new.row_count;
    if new.first_row < count.first_row {
        count.first_row = new.first_row;
    }
}

/// The rejected rows of one block.
#[derive(Default)]
pub struct RejectBatch {
    /// Created lazily, because most blocks have no rejected rows.
    csv: Option<csv::Writer<Vec<u8>>>,
    pub counts: RejectCounts,
}

impl RejectBatch {
    pub fn merge_counts_into(&self, counts: &mut RejectCounts) {
        self.counts.iter().for_each(|(&reason, count)| merge_count(counts, reason, count.clone()));
    }

    pub fn add_row(&mut self, reason: RejectReason, row: &RejectedRow<'_>) -> Result<()> {
        if !reason.is_erased() {
            row.write_csv(self.csv.get_or_insert_with(|| csv::Writer::from_writer(Vec::new())))?;
        }
        let first = || (row.line, row.row.chars().take(200).collect());
        self.counts
            .entry(reason)
            .or_insert_with(|| RejectCount { row_count: 0, first_row: first() })
            .row_count += 1;
        Ok(())
    }
}

/// Spools rejected rows to a temporary file, because batches arrive out of order and may be numerous.
pub struct RejectSpool {
    spill_buffer: SpillBuffer,
    /// The CSV text of each batch, by its sequence number in the input and then by arrival.
    batches: BTreeMap<(u64, usize), Batch<u8>>,
    /// Row counts by reason.
    pub totals: BTreeMap<String, u64>,
}

impl RejectSpool {
    pub fn new(directory: &Path) -> Self {
        let spill_buffer = SpillBuffer::new(SpillSettings::new(directory, 0));
        Self { spill_buffer, batches: BTreeMap::new(), totals: BTreeMap::new() }
    }

    pub fn add_batch(&mut self, sequence: u64, batch: RejectBatch) -> Result<()> {
        for (reason, count) in &batch.counts {
            *self.totals.entry(reason.to_string()).or_default() += count.row_count;
        }
        if let Some(csv) = batch.csv {
            self.batches
                .insert((sequence, self.batches.len()), self.spill_buffer.store_batch(csv.into_inner()?)?);
        }
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.batches.is_empty()
    }

    /// Writes the rows that satisfy `is_selected` to `path` in input order, and returns their counts by
    /// reason.
    pub fn write_rows(
        &self,
        path: &Path,
        mut is_selected: impl FnMut(&StringRecord) -> bool,
    ) -> Result<BTreeMap<String, u64>> {
        let mut file = rejected::RejectedRowWriter::new(path);
        let mut buffer = Vec::new();
        for batch in self.batches.values() {
            let text = batch.read_all(&mut buffer)?;
            file.copy_rows(csv::ReaderBuilder::new().has_headers(false).from_reader(text), &mut is_selected)?;
        }
        file.finish()
    }
}
