//! Loads the records of a snapshot that pass a job's filter, or those added since an earlier revision.

use std::fs::File;
use std::ops::Range;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use jiff::tz::TimeZone;
use myrmex_engine::{RecordSelection, SiteCatalog};
use myrmex_model::grid::TimeSlots;
use myrmex_model::record_filter::RecordFilter;
use myrmex_model::time::LocalTime;
use myrmex_model::vehicle::{PseudonymKey, normalise_plate};
use myrmex_support::timezone::parse_zone;
use rayon::prelude::*;

use crate::buckets::{BucketWriter, Buckets};
use crate::chunk;
use crate::dictionary_merger::DictionaryMerger;
use crate::layout::CHUNKS_DIRECTORY;
use crate::manifest::{ChunkEntry, Manifest, find_bounds};
use crate::record_codec::StoredRecord;
use crate::selection::SelectionReader;
use crate::snapshot::{BufferedRecords, RecordSource, ShardRevision};
use crate::spill_buffer::SpillSettings;
use crate::wall_clock::{MAX_OFFSET, apply_timezone};

/// Receives increments of progress, which add up to 1. An error cancels the work.
pub type ProgressCallback<'a> = &'a (dyn Fn(f64) -> myrmex_model::Result<()> + Sync);

const ALL_TIMES: Range<LocalTime> = LocalTime::MIN..LocalTime::MAX;

/// The records that were added after a revision.
#[derive(Clone, Copy)]
pub struct RevisionDelta {
    pub since: u64,
    /// If set, older records in the same time slots are loaded too.
    pub slots: Option<TimeSlots>,
}

impl RecordSource {
    pub fn load_records(
        self,
        site: &SiteCatalog,
        filter: &RecordFilter,
        settings: &SpillSettings,
        report_progress: ProgressCallback<'_>,
    ) -> Result<BufferedRecords> {
        ensure!(
            filter.area.is_none() || !site.kind.is_planar(),
            "--area is in degrees, and this site's positions are planar"
        );
        let loader = RecordLoader::new(site, filter, settings, report_progress);
        match self {
            Self::Buffered(mut records) => {
                match &mut records {
                    BufferedRecords::Passes(buckets, _) => loader.filter_buckets(buckets)?,
                    BufferedRecords::Fixes(buckets, _) => loader.filter_buckets(buckets)?,
                }
                Ok(records)
            }
            Self::Chunks(revision) => {
                loader.load_revision(&revision, RevisionDelta { since: 0, slots: None })
            }
        }
    }
}

impl ShardRevision {
    pub fn load_delta(
        &self,
        delta: RevisionDelta,
        site: &SiteCatalog,
        settings: &SpillSettings,
        report_progress: ProgressCallback<'_>,
    ) -> Result<BufferedRecords> {
        RecordLoader::new(site, &RecordFilter::default(), settings, report_progress)
            .load_revision(self, delta)
    }

    /// Loads only the records of `selection`. `key` gives the pseudonyms that it may test.
    pub fn load_selection(
        &self,
        selection: &RecordSelection<'_>,
        key: &PseudonymKey,
        site: &SiteCatalog,
        settings: &SpillSettings,
        report_progress: ProgressCallback<'_>,
    ) -> Result<BufferedRecords> {
        let filter = RecordFilter::default();
        let reader = SelectionReader::new(selection, site, key);
        RecordLoader {
            selection: Some(&reader),
            ..RecordLoader::new(site, &filter, settings, report_progress)
        }
        .load_revision(self, RevisionDelta { since: 0, slots: None })
    }
}

struct RecordLoader<'a> {
    site: &'a SiteCatalog,
    filter: &'a RecordFilter,
    /// The selected wall-clock times.
    times: Range<LocalTime>,
    /// Whether the filter selects each checkpoint.
    is_checkpoint_selected: Vec<bool>,
    selection: Option<&'a SelectionReader<'a>>,
    /// Whether the filter selects each class.
    is_class_selected: Vec<bool>,
    /// Replaces the stored UTC offsets.
    timezone: Option<TimeZone>,
    settings: &'a SpillSettings,
    report_progress: ProgressCallback<'a>,
}

impl<'a> RecordLoader<'a> {
    fn new(
        site: &'a SiteCatalog,
        filter: &'a RecordFilter,
        settings: &'a SpillSettings,
        report_progress: ProgressCallback<'a>,
    ) -> Self {
        Self {
            is_class_selected: site.classes.iter().map(|name| filter.contains_class(name)).collect(),
            site,
            filter,
            times: filter.get_time_range(),
            is_checkpoint_selected: filter.select_checkpoints(&site.checkpoints),
            selection: None,
            timezone: None,
            settings,
            report_progress,
        }
    }

    fn selects_all(&self) -> bool {
        self.times == ALL_TIMES && self.filter.selects_all_locations() && self.filter.class.is_empty()
    }

    fn apply_filter<R: StoredRecord>(&self, records: &mut Vec<R>) {
        if !self.selects_all() {
            records.retain(|record| {
                self.times.contains(&record.wall_clock())
                    && record.is_at_selected_location(self.filter, &self.is_checkpoint_selected)
                    && self.is_class_selected[usize::from(self.site.get_class_index(record))]
            });
        }
    }

    fn filter_buckets<R: StoredRecord>(&self, buckets: &mut Buckets<R>) -> Result<()> {
        if !self.selects_all() {
            buckets.filter_and_repartition(|records| self.apply_filter(records), |_| 0)?;
        }
        Ok((self.report_progress)(1.0)?)
    }

    fn load_revision(
        mut self,
        revision: &ShardRevision,
        RevisionDelta { mut since, slots }: RevisionDelta,
    ) -> Result<BufferedRecords> {
        // While this shared lock is held, a writer deletes no chunk that the catalogue has listed.
        let directory = revision.deletion_epoch.directory.join(CHUNKS_DIRECTORY);
        let directory_lock =
            File::open(&directory).with_context(|| format!("cannot open {}", directory.display()))?;
        directory_lock.lock_shared()?;
        let Manifest { header, chunks, .. } = revision.deletion_epoch.read_manifest()?;
        let rows = |chunk: &ChunkEntry, since| {
            chunk.count_records_at(since)..chunk.count_records_at(revision.number)
        };
        self.timezone = revision.timezone.as_deref().map(parse_zone).transpose()?;
        // Bounds on the wall clock of a chunk's records as they will be loaded.
        let get_span = |chunk: &ChunkEntry| match revision.timezone {
            Some(_) => (chunk.instants.0.to_local(0) - MAX_OFFSET, chunk.instants.1.to_local(0) + MAX_OFFSET),
            None => chunk.span,
        };
        if let Some(slots) = slots {
            let changed_chunks = chunks.iter().filter(|chunk| !rows(chunk, since).is_empty());
            let span = find_bounds(changed_chunks.map(get_span).flat_map(|(first, last)| [first, last]));
            self.times = span.map_or(LocalTime::MIN..LocalTime::MIN, |span| slots.expand_to_slots(span));
            since = 0;
        }
        let parts = chunks.iter().filter(|chunk| {
            let (first, last) = get_span(chunk);
            first < self.times.end
                && last >= self.times.start
                && self.selection.is_none_or(|selection| selection.overlaps_span(first, last))
        });
        let parts = parts.map(|chunk| (chunk, rows(chunk, since)));
        let parts: Vec<_> = parts.filter(|(_, rows)| !rows.is_empty()).collect();
        let placeholders = &revision.placeholders;
        let is_skipped = |raw_plate: &str| {
            !placeholders.is_empty() && placeholders.contains(&header.hash_text(&normalise_plate(raw_plate)))
        };
        let merger = DictionaryMerger::new(self.site, &is_skipped);
        Ok(if self.site.kind.is_fixes() {
            BufferedRecords::Fixes(self.decode_chunks(&directory, &parts, &merger)?, merger.into_raw_plates())
        } else {
            BufferedRecords::Passes(
                self.decode_chunks(&directory, &parts, &merger)?,
                merger.into_raw_plates(),
            )
        })
    }

    /// `parts` are chunks in `directory`, each with the rows to read.
    fn decode_chunks<R: StoredRecord>(
        &self,
        directory: &Path,
        parts: &[(&ChunkEntry, Range<u64>)],
        merger: &DictionaryMerger<'_>,
    ) -> Result<Buckets<R>> {
        let writer = BucketWriter::new(self.settings);
        parts.par_iter().with_max_len(1).enumerate().try_for_each(|(order, (entry, rows))| {
            let mut records: Vec<R> = match self.selection {
                Some(selection) => selection.read_candidates(directory, entry, rows.end, merger)?,
                None => chunk::read_records(directory, entry, rows.clone(), merger)?,
            };
            if let Some(timezone) = &self.timezone {
                apply_timezone(&mut records, timezone)?;
            }
            self.apply_filter(&mut records);
            if let Some(selection) = self.selection {
                selection.retain_selected(&mut records);
            }
            writer.add_batch(order as u64, records, |_| 0)?;
            anyhow::Ok((self.report_progress)(1.0 / parts.len() as f64)?)
        })?;
        Ok(writer.finish())
    }
}
