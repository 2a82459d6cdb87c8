//! Sorts and deduplicates the parsed records of each chunk, and writes the chunk.

use std::cmp::Ordering;
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Mutex;

use anyhow::Result;
use myrmex_model::format::format_count;
use myrmex_model::geometry::Cartesian;
use myrmex_model::record::Pass;
use myrmex_model::time::{Instant, LocalTime};
use myrmex_storage::buckets::{BucketSlice, BucketWriter, Buckets};
use myrmex_storage::spill_buffer::SpillSettings;
use myrmex_storage::{
    ChunkEntry, Manifest, ShardHeader, StoredRecord, TextDictionaries, chunk, count_hours, find_bounds,
};
use myrmex_support::lock_mutex;
use rayon::prelude::*;

use super::chunk_plan::{ChunkPlan, plan_chunks};
use super::existing_shard::ExistingShard;
use super::placeholder_detector::{PlaceholderDetector, SuspectHours, find_placeholders};
use crate::parse::dictionary::SortedDictionary;

/// A date with more records is split into several chunks, to bound the memory per chunk.
const MAX_CHUNK_RECORDS: usize = 1_500_000;

/// Memory needed to sort and encode a chunk, as a multiple of its size.
const WORKING_MEMORY_FACTOR: usize = 3;

/// Destination of finished chunks.
#[derive(Clone, Copy, PartialEq)]
pub enum ChunkSink {
    Parquet,
    /// Passed to one job in memory. A round trip through Parquet would take a quarter of the job's time.
    Job,
    Discard,
}

pub struct Chunker<'a> {
    pub existing: &'a ExistingShard<'a>,
    pub dictionary: &'a SortedDictionary,
    /// Indexed by checkpoint.
    pub positions: Vec<Option<Cartesian>>,
    pub header: &'a ShardHeader,
    pub sink: ChunkSink,
    pub directory: &'a Path,
    pub memory_bytes: usize,
}

/// Result of writing all chunks.
#[derive(Default)]
pub struct ChunkingResult {
    /// Chunk entries, record counts per hour and duplicate count.
    pub chunk_manifest: Manifest,
    /// Number of records that the shard already contained.
    pub already_stored_count: u64,
    /// Number of those that have a class, but are stored with none or another.
    pub other_class_count: u64,
    /// Ids detected as placeholders, because they appear at many locations simultaneously.
    pub detected_ids: BTreeSet<String>,
    suspect_hours: SuspectHours,
}

pub fn format_class_note(other_class_count: u64) -> Option<String> {
    (other_class_count > 0).then(|| {
        format!(
            "The shard already held {} with no class or another, and that is unchanged. To store the classes, \
             ingest with --replace or into a new shard.",
            format_count(other_class_count, "record")
        )
    })
}

impl Chunker<'_> {
    /// Writes the chunks to the sink. The returned buckets hold the records if the sink is [`ChunkSink::Job`].
    pub fn write_chunks<R: StoredRecord>(
        &self,
        mut buckets: Buckets<R>,
    ) -> Result<(ChunkingResult, Buckets<R>)> {
        let plans = plan_chunks(&mut buckets, MAX_CHUNK_RECORDS)?;
        let max_chunk_bytes =
            plans.iter().map(|plan| plan.record_count * size_of::<R>() * WORKING_MEMORY_FACTOR).max();
        let concurrency = (self.memory_bytes / max_chunk_bytes.unwrap_or(1)).max(2).min(plans.len());
        let job_writer = BucketWriter::new(&SpillSettings::new(self.directory, self.memory_bytes));
        let result = Mutex::default();
        let texts = (self.sink == ChunkSink::Parquet).then(|| self.dictionary.to_texts());
        // Each chunk frees its parsed records, so that the next chunk can reuse the memory.
        let slices = buckets.into_slices(plans.iter().map(|plan| plan.buckets.clone()));
        let queue = Mutex::new(plans.iter().zip(slices).zip(0..));
        (0..concurrency).into_par_iter().with_max_len(1).try_for_each(|_| {
            std::iter::from_fn(|| lock_mutex(&queue).next()).try_for_each(|((plan, parsed), sequence)| {
                let records = self.deduplicate_records(plan, parsed, &result)?;
                if !records.is_empty() {
                    self.store_chunk(plan, &records, texts.as_ref(), &result)?;
                }
                if self.sink == ChunkSink::Job {
                    job_writer.add_batch(sequence, records, |_| 0)
                } else {
                    Ok(())
                }
            })
        })?;

        let mut result = std::mem::take(&mut *lock_mutex(&result));
        result.chunk_manifest.chunks.sort_by_key(|chunk| chunk.span);
        let detected_plates = find_placeholders(&result.suspect_hours);
        result.detected_ids =
            detected_plates.map(|plate| self.dictionary.plates[plate as usize].0.clone()).collect();
        result.chunk_manifest.labels = self
            .dictionary
            .labels
            .each_ref()
            .map(|labels| labels.names.iter().filter(|(key, _)| !key.is_empty()).cloned().collect());
        Ok((result, job_writer.finish()))
    }

    /// Returns the sorted records of `plan`, without duplicates and without those already in the shard.
    fn deduplicate_records<R: StoredRecord>(
        &self,
        plan: &ChunkPlan,
        parsed: BucketSlice<R>,
        result: &Mutex<ChunkingResult>,
    ) -> Result<Vec<R>> {
        let vehicles = &self.dictionary.vehicles;
        let mut records = Vec::with_capacity(plan.record_count);
        parsed.drain_batches(|batch| self.dictionary.renumber_records(batch, &mut records))?;
        if self.sink == ChunkSink::Job {
            self.sort_repeated_instants(&mut records)
        } else {
            self.sort_records(&mut records)
        }
        let mut stored = self.read_overlapping_records(plan, &records)?;
        let mut other_class_count = 0;
        if !stored.is_empty() {
            self.sort_records(&mut stored);
            let mut rest = stored.iter().peekable();
            records.retain(|record| {
                while rest.next_if(|stored| self.compare_records(*stored, record).is_lt()).is_some() {}
                let duplicate =
                    rest.peek().copied().filter(|stored| self.compare_records(*stored, record).is_eq());
                let has_other_class = |stored| ![0, self.get_class(stored)].contains(&self.get_class(record));
                other_class_count += u64::from(duplicate.is_some_and(has_other_class));
                duplicate.is_none()
            });
        }
        let new_count = records.len();
        records.dedup_by(|a, b| a.instant() == b.instant() && self.compare_records(a, b).is_eq());

        let mut suspect_hours = SuspectHours::new();
        if !R::IS_FIX {
            // In a feed of small files, a placeholder is detectable only together with the stored records.
            if !stored.is_empty() {
                stored.extend(&records);
                self.sort_records(&mut stored);
            }
            let passes: &[Pass] = bytemuck::cast_slice(if stored.is_empty() { &records } else { &stored });
            suspect_hours = PlaceholderDetector { vehicles, positions: &self.positions }
                .find_suspect_hours(passes, plan.is_whole_days());
        }
        let mut result = lock_mutex(result);
        result.already_stored_count += (plan.record_count - new_count) as u64;
        result.other_class_count += other_class_count;
        result.chunk_manifest.duplicate_count += (new_count - records.len()) as u64;
        suspect_hours
            .into_iter()
            .for_each(|(key, hours)| *result.suspect_hours.entry(key).or_default() |= hours);
        Ok(records)
    }

    #[inline]
    fn compare_records<R: StoredRecord>(&self, a: &R, b: &R) -> Ordering {
        a.compare_stored(b, &self.dictionary.vehicles, self.dictionary.appearance_codec)
    }

    fn get_class<R: StoredRecord>(&self, record: &R) -> u16 {
        self.dictionary.appearance_codec.get_class(record.appearance())
    }

    fn sort_records<R: StoredRecord>(&self, records: &mut [R]) {
        R::presort_records(records, &self.dictionary.vehicles);
        for ties in records.chunk_by_mut(|a, b| a.instant() == b.instant()).filter(|ties| ties.len() > 1) {
            self.sort_ties(ties);
        }
    }

    /// Like `sort_records`, but breaks ties only at instants where some vehicle has two records. That makes
    /// duplicates adjacent and orders each vehicle's records, which is all that a job requires.
    fn sort_repeated_instants<R: StoredRecord>(&self, records: &mut [R]) {
        let vehicles = &self.dictionary.vehicles;
        R::presort_records(records, vehicles);
        // Instants are truncated to 32 bits. A collision only causes an unnecessary sort.
        let mut latest = vec![0; vehicles.len()];
        let mut repeats = Vec::new();
        for (index, record) in records.iter().enumerate() {
            let instant = record.instant().as_millis() as u32;
            if std::mem::replace(&mut latest[vehicles[record.plate() as usize] as usize], instant) == instant
            {
                repeats.push(index);
            }
        }
        let mut end = 0;
        for index in repeats {
            if index >= end {
                let is_tie = |other: &&R| other.instant() == records[index].instant();
                let start = index - records[..index].iter().rev().take_while(is_tie).count();
                end = index + records[index..].iter().take_while(is_tie).count();
                self.sort_ties(&mut records[start..end]);
            }
        }
    }

    /// Sorts records of one instant. Among duplicates, the first is retained: one with a class, then the lowest
    /// raw plate.
    fn sort_ties<R: StoredRecord>(&self, ties: &mut [R]) {
        let tie_breaker = |record: &R| {
            (self.get_class(record) == 0, record.plate(), record.utc_offset_minutes(), record.appearance())
        };
        ties.sort_unstable_by(|a, b| {
            self.compare_records(a, b).then_with(|| tie_breaker(a).cmp(&tie_breaker(b)))
        });
    }

    /// Reads the stored records within the time range of `new_records` and, for placeholder detection, all
    /// stored passes within the range of `plan`.
    fn read_overlapping_records<R: StoredRecord>(
        &self,
        plan: &ChunkPlan,
        new_records: &[R],
    ) -> Result<Vec<R>> {
        let mut stored = Vec::new();
        let chunks = &self.existing.manifest.chunks;
        let Some((first, last)) =
            find_bounds(new_records.iter().take_while(|_| !chunks.is_empty()).map(R::instant))
        else {
            return Ok(stored);
        };
        let overlaps = |instants: (Instant, Instant), span: (LocalTime, LocalTime)| {
            (instants.0 <= last && instants.1 >= first)
                || (!R::IS_FIX && span.0 < plan.time_range.end && span.1 >= plan.time_range.start)
        };
        for entry in chunks.iter().filter(|entry| overlaps(entry.instants, entry.span)) {
            let records = self.existing.read_chunk::<R>(entry, self.dictionary)?.into_iter();
            stored.extend(records.filter(|stored| {
                overlaps((stored.instant(), stored.instant()), (stored.wall_clock(), stored.wall_clock()))
            }));
        }
        Ok(stored)
    }

    fn store_chunk<R: StoredRecord>(
        &self,
        plan: &ChunkPlan,
        records: &[R],
        texts: Option<&TextDictionaries>,
        result: &Mutex<ChunkingResult>,
    ) -> Result<()> {
        let mut entry = ChunkEntry::from_records(records, self.header.revision);
        let mut hours = BTreeMap::new();
        count_hours(records, 1, &mut hours);
        if let Some(texts) = texts {
            entry.file = self.header.format_chunk_name(plan.time_range.start, plan.part);
            entry.checksum =
                Some(chunk::write_records(&self.directory.join(&entry.file), records, texts, self.header)?);
        }
        let chunk_manifest = &mut lock_mutex(result).chunk_manifest;
        chunk_manifest.chunks.push(entry);
        hours
            .into_iter()
            .for_each(|(hour, records)| *chunk_manifest.hours.entry(hour).or_default() += records);
        Ok(())
    }
}
