//! Sorts a batch of records by a small integer key.

use std::ops::Range;

use bytemuck::Pod;

/// Each key that occurs in a sorted batch, and the index range of its records.
pub type BucketRanges = Vec<(i32, Range<usize>)>;

/// A stable counting sort with reusable buffers.
pub struct CountingSorter<R> {
    keys: Vec<i32>,
    unsorted: Vec<R>,
}

impl<R> Default for CountingSorter<R> {
    fn default() -> Self {
        Self { keys: Vec::new(), unsorted: Vec::new() }
    }
}

impl<R: Pod + Send + Sync> CountingSorter<R> {
    pub fn sort_records(&mut self, records: &mut [R], get_key: impl Fn(&R) -> i32) -> BucketRanges {
        self.keys.clear();
        self.keys.extend(records.iter().map(get_key));
        let (low, high) =
            self.keys.iter().fold((i32::MAX, i32::MIN), |(low, high), &key| (low.min(key), high.max(key)));
        if high <= low {
            return Vec::from_iter((high == low).then_some((low, 0..records.len())));
        }
        let mut offsets = vec![0u32; (high - low) as usize + 1];
        self.keys.iter().for_each(|&key| offsets[(key - low) as usize] += 1);
        let mut ranges = Vec::new();
        let mut start = 0;
        for (slot, key) in offsets.iter_mut().zip(low..) {
            let end = start + std::mem::replace(slot, start);
            ranges.extend((end > start).then_some((key, start as usize..end as usize)));
            start = end;
        }
        self.unsorted.clear();
        self.unsorted.extend_from_slice(records);
        for (record, &key) in self.unsorted.iter().zip(&self.keys) {
            let slot = &mut offsets[(key - low) as usize];
            records[*slot as usize] = *record;
            *slot += 1;
        }
        ranges
    }
}
