//! Records partitioned into numbered buckets, in a [`SpillBuffer`].

use std::collections::BTreeMap;
use std::ops::{Range, RangeInclusive};
use std::sync::{Arc, Mutex};

use anyhow::Result;
use bytemuck::Pod;
use myrmex_support::lock_mutex;
use rayon::prelude::*;

use crate::counting_sort::{BucketRanges, CountingSorter};
use crate::spill_buffer::{Batch, SpillBuffer, SpillSettings};

/// Collects batches from many threads.
pub struct BucketWriter<R> {
    spill_buffer: SpillBuffer,
    batches: Mutex<Vec<(u64, Batch<R>, BucketRanges)>>,
}

pub struct Buckets<R> {
    /// Each is sorted by bucket.
    batches: Vec<Batch<R>>,
    /// For each bucket, its part of each batch.
    parts: BTreeMap<i32, Vec<(usize, Range<usize>)>>,
}

impl<R: Pod + Send + Sync> BucketWriter<R> {
    pub fn new(settings: &SpillSettings) -> Self {
        Self { spill_buffer: SpillBuffer::new(settings.clone()), batches: Mutex::default() }
    }

    /// Within a bucket, batches are sorted by `sequence`, and the records of a batch keep their order.
    pub fn add_batch(
        &self,
        sequence: u64,
        mut records: Vec<R>,
        get_bucket: impl Fn(&R) -> i32,
    ) -> Result<()> {
        let ranges = CountingSorter::default().sort_records(&mut records, get_bucket);
        let batch = self.spill_buffer.store_batch(records)?;
        lock_mutex(&self.batches).push((sequence, batch, ranges));
        Ok(())
    }

    pub fn finish(self) -> Buckets<R> {
        let mut batches = std::mem::take(&mut *lock_mutex(&self.batches));
        batches.sort_by_key(|&(sequence, ..)| sequence);
        let (batches, ranges) = batches.into_iter().map(|(_, batch, ranges)| (batch, ranges)).unzip();
        Buckets { batches, parts: index_bucket_parts(ranges) }
    }
}

fn index_bucket_parts(batches: Vec<BucketRanges>) -> BTreeMap<i32, Vec<(usize, Range<usize>)>> {
    let mut parts = BTreeMap::<_, Vec<_>>::new();
    for (batch, ranges) in batches.into_iter().enumerate() {
        ranges.into_iter().for_each(|(key, range)| parts.entry(key).or_default().push((batch, range)));
    }
    parts
}

impl<R: Pod + Send + Sync> Buckets<R> {
    /// Repartitions every batch in place by `get_bucket`.
    pub fn repartition_records(&mut self, get_bucket: impl Fn(&R) -> i32 + Sync) -> Result<()> {
        self.filter_and_repartition(|_| {}, get_bucket)
    }

    /// As `repartition`, after `filter_batch` has removed records from each batch.
    pub fn filter_and_repartition(
        &mut self,
        filter_batch: impl Fn(&mut Vec<R>) + Sync,
        get_bucket: impl Fn(&R) -> i32 + Sync,
    ) -> Result<()> {
        let scratch = || (CountingSorter::default(), Vec::new());
        let sorted = self.batches.par_iter_mut().map_init(scratch, |(sorter, buffer), batch| {
            batch.modify_values(buffer, |records| {
                filter_batch(records);
                sorter.sort_records(records, &get_bucket)
            })
        });
        self.parts = index_bucket_parts(sorted.collect::<Result<_>>()?);
        Ok(())
    }

    /// Returns the key and record count of each non-empty bucket, in key order.
    pub fn list_sizes(&self) -> impl Iterator<Item = (i32, usize)> {
        self.parts.iter().map(|(&key, parts)| (key, parts.iter().map(|(_, range)| range.len()).sum()))
    }

    pub fn scan_batches(&self, keys: RangeInclusive<i32>, mut visit: impl FnMut(&[R])) -> Result<()> {
        let mut buffer = Vec::new();
        for (batch, range) in self.parts.range(keys).flat_map(|(_, parts)| parts) {
            visit(self.batches[*batch].read_range(range.clone(), &mut buffer)?);
        }
        Ok(())
    }

    /// Returns one slice for each range in `keys`.
    pub fn into_slices(self, keys: impl Iterator<Item = RangeInclusive<i32>>) -> Vec<BucketSlice<R>> {
        let batches: Vec<Arc<Batch<R>>> = self.batches.into_iter().map(Arc::new).collect();
        let slice = |keys| {
            let parts = self.parts.range(keys).flat_map(|(_, parts)| parts);
            BucketSlice(parts.map(|(batch, range)| (batches[*batch].clone(), range.clone())).collect())
        };
        keys.map(slice).collect()
    }

    pub fn read_records(&self, keys: RangeInclusive<i32>) -> Result<Vec<R>> {
        let parts = self.parts.range(keys.clone()).flat_map(|(_, parts)| parts);
        let mut records = Vec::with_capacity(parts.map(|(_, range)| range.len()).sum());
        self.scan_batches(keys, |batch| records.extend_from_slice(batch))?;
        Ok(records)
    }
}

/// A range of buckets, to be read once. A batch is freed with the last slice that refers to it.
pub struct BucketSlice<R>(Vec<(Arc<Batch<R>>, Range<usize>)>);

impl<R: Pod> BucketSlice<R> {
    pub fn drain_batches(self, mut visit: impl FnMut(&[R])) -> Result<()> {
        let mut buffer = Vec::new();
        for (batch, range) in self.0 {
            visit(batch.read_range(range, &mut buffer)?);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use bytemuck::Zeroable;
    use myrmex_model::record::Pass;
    use myrmex_model::time::Instant;

    use super::*;

    #[test]
    fn buckets_are_identical_in_memory_and_when_spilled() {
        let directory = tempfile::tempdir().unwrap();
        let passes: Vec<Pass> =
            (0..1000).map(Instant::from_millis).map(|instant| Pass { instant, ..Pass::zeroed() }).collect();
        let get_bucket = |pass: &Pass| (pass.instant.as_millis() % 7) as i32 * 2 - 5;
        for budget in [0, 10_000, usize::MAX] {
            let writer = BucketWriter::new(&SpillSettings::new(directory.path(), budget));
            for (sequence, batch) in passes.chunks(90).enumerate().rev() {
                writer.add_batch(sequence as u64, batch.to_vec(), get_bucket).unwrap();
            }
            writer.add_batch(99, Vec::new(), get_bucket).unwrap();
            let mut buckets = writer.finish();
            let mut expected = passes.clone();
            expected.sort_by_key(get_bucket);
            assert_eq!(buckets.read_records(-5..=7).unwrap(), expected);
            assert_eq!(buckets.list_sizes().next(), Some((-5, 143)));
            buckets.repartition_records(|pass| pass.instant.as_millis() as i32).unwrap();
            assert_eq!(buckets.read_records(0..=999).unwrap(), passes);
            let mut drained = Vec::new();
            for slice in buckets.into_slices([0..=99, 100..=999].into_iter()) {
                slice.drain_batches(|batch| drained.extend_from_slice(batch)).unwrap();
            }
            assert_eq!(drained, passes);
        }
    }
}
