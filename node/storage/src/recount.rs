//! Recomputes what the catalogue derives from the chunks, for a change that removes records.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Mutex;

use anyhow::Result;
use myrmex_model::record::{Fix, Pass, normalise_label};
use myrmex_model::vehicle::normalise_plate;
use myrmex_support::lock_mutex;
use rayon::prelude::*;

use crate::chunk;
use crate::column_codec::TextIndexer;
use crate::label_kind::LabelKind;
use crate::layout::{CHUNKS_DIRECTORY, STAGING_DIRECTORY};
use crate::manifest::{ChunkEntry, Manifest, ManifestChange, count_hours};
use crate::record_codec::StoredRecord;

/// Sets the hours, placeholder counts and labels of `change` from the chunks that remain after it.
pub(crate) fn recount_chunks(
    directory: &Path,
    manifest: &Manifest,
    change: &mut ManifestChange,
) -> Result<()> {
    let directories = [CHUNKS_DIRECTORY, STAGING_DIRECTORY].map(|name| directory.join(name));
    let retained = manifest.chunks.iter().filter(|entry| !change.removed_files.contains(&entry.file));
    let chunks: Vec<_> = retained
        .map(|entry| (&directories[0], entry))
        .chain(change.added.chunks.iter().map(|entry| (&directories[1], entry)))
        .collect();
    let counter = RecordCounter::new(manifest);
    chunks.par_iter().try_for_each(|(directory, entry)| counter.add_chunk(directory, entry))?;

    let Totals { mut hours, placeholder_counts, label_keys } =
        std::mem::take(&mut *lock_mutex(&counter.totals));
    manifest.hours.iter().for_each(|(hour, count)| *hours.entry(*hour).or_default() -= count);
    hours.retain(|_, difference| *difference != 0);
    change.added.hours = hours;
    change.added.placeholders = manifest.placeholders.keys().cloned().zip(placeholder_counts).collect();
    for (label, keys) in LabelKind::ALL.into_iter().zip(label_keys) {
        let unused = manifest.labels[label as usize].iter().filter(|(key, _)| !keys.contains(*key));
        change.removed_labels.extend(unused.map(|(key, _)| (label, key.clone())));
    }
    Ok(())
}

#[derive(Default)]
struct Totals {
    hours: BTreeMap<i64, i64>,
    /// By plate index. The last element counts the records of all other vehicles.
    placeholder_counts: Vec<u64>,
    label_keys: [BTreeSet<String>; LabelKind::COUNT],
}

struct RecordCounter<'a> {
    is_fixes: bool,
    /// Sorted.
    placeholders: Vec<&'a String>,
    totals: Mutex<Totals>,
}

impl<'a> RecordCounter<'a> {
    fn new(manifest: &'a Manifest) -> Self {
        let placeholder_counts = vec![0; manifest.placeholders.len() + 1];
        Self {
            is_fixes: manifest.header.kind.is_fixes(),
            placeholders: manifest.placeholders.keys().collect(),
            totals: Mutex::new(Totals { placeholder_counts, ..Totals::default() }),
        }
    }

    fn add_chunk(&self, directory: &Path, entry: &ChunkEntry) -> Result<()> {
        let rows = 0..entry.count_records();
        if self.is_fixes {
            self.add_records(&chunk::read_records::<Fix>(directory, entry, rows, self)?);
        } else {
            self.add_records(&chunk::read_records::<Pass>(directory, entry, rows, self)?);
        }
        Ok(())
    }

    fn add_records<R: StoredRecord>(&self, records: &[R]) {
        let totals = &mut *lock_mutex(&self.totals);
        count_hours(records, 1, &mut totals.hours);
        records.iter().for_each(|record| totals.placeholder_counts[record.plate() as usize] += 1);
    }
}

impl TextIndexer for RecordCounter<'_> {
    fn index_plates(&self, raw_plates: &[&str]) -> Vec<Option<u32>> {
        let find_index = |raw_plate: &str| {
            self.placeholders.binary_search(&&normalise_plate(raw_plate)).unwrap_or(self.placeholders.len())
        };
        raw_plates.iter().map(|raw_plate| Some(find_index(raw_plate) as u32)).collect()
    }

    fn index_label(&self, label: LabelKind, name: &str) -> Option<u32> {
        lock_mutex(&self.totals).label_keys[label as usize].insert(normalise_label(name));
        Some(0)
    }
}
