//! Reads the records of a [`RecordSelection`] from chunks.

use std::path::Path;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::Result;
use foldhash::HashSet;
use myrmex_engine::{RecordSelection, SiteCatalog, VehicleSelector};
use myrmex_model::spelling::{normalise_label, normalise_plate, to_plain_id};
use myrmex_model::time::LocalTime;
use myrmex_model::vehicle::PseudonymKey;
use myrmex_support::lock_mutex;

use crate::chunk;
use crate::column_codec::TextIndexer;
use crate::column_predicate::ColumnPredicate;
use crate::manifest::ChunkEntry;
use crate::parse_cache::ParseCache;
use crate::record_codec::StoredRecord;

pub(crate) struct SelectionReader<'a> {
    selection: &'a RecordSelection<'a>,
    key: &'a PseudonymKey,
    /// The normalised names of the visited checkpoints.
    checkpoint_keys: HashSet<String>,
    /// A pool of caches of the predicate by text. A thread takes one for each chunk.
    caches: Mutex<Vec<ParseCache<bool>>>,
    selected_count: AtomicU64,
}

impl<'a> SelectionReader<'a> {
    pub fn new(selection: &'a RecordSelection<'a>, site: &SiteCatalog, key: &'a PseudonymKey) -> Self {
        let visits = selection.visits.unwrap_or_default().iter();
        let checkpoint_keys =
            visits.map(|visit| normalise_label(&site.checkpoints[visit.checkpoint as usize].name)).collect();
        Self { selection, key, checkpoint_keys, caches: Mutex::default(), selected_count: AtomicU64::new(0) }
    }

    /// Whether a record with a wall-clock time from `first` to `last` can be selected.
    pub fn overlaps_span(&self, first: LocalTime, last: LocalTime) -> bool {
        let visits = self.selection.visits;
        visits.is_none_or(|visits| {
            visits.iter().any(|visit| first < visit.times.end && last >= visit.times.start)
        })
    }

    /// Returns the records among the first `row_count` of a chunk that have a selected vehicle or, if all
    /// vehicles are selected, a visited checkpoint. Returns none once `max_record_count` is exceeded.
    pub fn read_candidates<R: StoredRecord>(
        &self,
        directory: &Path,
        entry: &ChunkEntry,
        row_count: u64,
        indexer: &dyn TextIndexer,
    ) -> Result<Vec<R>> {
        if self.selected_count.load(Ordering::Relaxed) > self.selection.max_record_count {
            return Ok(Vec::new());
        }
        let column = match (self.selection.vehicles, self.selection.visits) {
            (VehicleSelector::All, None) => {
                return chunk::read_records(directory, entry, 0..row_count, indexer);
            }
            (VehicleSelector::All, Some(_)) => "checkpoint",
            _ => "vehicle",
        };
        let mut cache = lock_mutex(&self.caches).pop().unwrap_or_default();
        let is_match = &mut |text: &[u8]| {
            if let VehicleSelector::ById(is_selected) = self.selection.vehicles
                && let Some(id) = to_plain_id(text)
            {
                return is_selected(id);
            }
            cache.get_or_parse(text, || self.match_text(&String::from_utf8_lossy(text)))
        };
        let predicate = ColumnPredicate { column, is_match };
        let records = chunk::read_matching_records(directory, entry, row_count, predicate, indexer);
        lock_mutex(&self.caches).push(cache);
        records
    }

    /// Normalises `text` first, since chunks of formats 1 and 2 have an older normal form.
    fn match_text(&self, text: &str) -> bool {
        match self.selection.vehicles {
            VehicleSelector::All => self.checkpoint_keys.contains(&normalise_label(text)),
            VehicleSelector::ById(is_selected) => is_selected(&normalise_plate(text)),
            VehicleSelector::ByPlate(is_selected) => is_selected(&self.key.pseudonymise_plate(text)),
        }
    }

    /// Removes the candidates outside the visits, and counts the others. They must have their final UTC offsets.
    pub fn retain_selected<R: StoredRecord>(&self, candidates: &mut Vec<R>) {
        candidates.retain(|record| self.selection.is_in_visits(record));
        candidates.shrink_to_fit();
        self.selected_count.fetch_add(candidates.len() as u64, Ordering::Relaxed);
    }
}
