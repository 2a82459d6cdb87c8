//! Reads the records that the shard held before the ingest.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::Result;
use myrmex_model::record::Pass;
use myrmex_model::vehicle::normalise_plate;
use myrmex_storage::{CHUNKS_DIRECTORY, ChunkEntry, LabelKind, Manifest, StoredRecord, TextIndexer, chunk};

/// The data that the shard held before this ingest.
pub struct ExistingShard<'a> {
    pub manifest: &'a Manifest,
    /// The shard directory.
    pub directory: &'a Path,
}

impl ExistingShard<'_> {
    pub fn read_chunk<R: StoredRecord>(
        &self,
        entry: &ChunkEntry,
        indexer: &dyn TextIndexer,
    ) -> Result<Vec<R>> {
        chunk::read_records(&self.directory.join(CHUNKS_DIRECTORY), entry, 0..entry.count_records(), indexer)
    }

    /// Counts the stored passes of each id in `vehicles`.
    pub fn count_passes(&self, vehicles: &BTreeSet<String>) -> Result<BTreeMap<String, u64>> {
        let filter = VehicleFilter(vehicles.iter().collect());
        let mut counts = vec![0; vehicles.len()];
        for entry in self.manifest.chunks.iter().filter(|_| !vehicles.is_empty()) {
            self.read_chunk::<Pass>(entry, &filter)?.iter().for_each(|pass| counts[pass.plate as usize] += 1);
        }
        Ok(vehicles.iter().cloned().zip(counts).collect())
    }
}

/// An indexer that selects only the passes of the given ids, which must be sorted.
struct VehicleFilter<'a>(Vec<&'a String>);

impl TextIndexer for VehicleFilter<'_> {
    fn index_plates(&self, raw_plates: &[&str]) -> Vec<Option<u32>> {
        raw_plates
            .iter()
            .map(|raw_plate| {
                self.0.binary_search(&&normalise_plate(raw_plate)).ok().map(|index| index as u32)
            })
            .collect()
    }

    fn index_label(&self, _: LabelKind, _: &str) -> Option<u32> {
        Some(0)
    }
}
