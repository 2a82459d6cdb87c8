//! Divides the dates of an ingest into the time ranges of its chunks.

use std::ops::{Range, RangeInclusive};

use anyhow::Result;
use myrmex_model::time::{DAY, Duration, LocalTime, SECOND};
use myrmex_storage::StoredRecord;
use myrmex_storage::buckets::Buckets;
use myrmex_storage::chunk::MIN_CHUNK_RECORDS;

/// The time range and buckets that make up one chunk.
pub struct ChunkPlan {
    pub time_range: Range<LocalTime>,
    /// Index among the chunks that begin on the same date.
    pub part: usize,
    pub buckets: RangeInclusive<i32>,
    pub record_count: usize,
}

impl ChunkPlan {
    pub fn is_whole_days(&self) -> bool {
        self.time_range.start.time_of_day() == Duration::ZERO
            && self.time_range.end.time_of_day() == Duration::ZERO
    }
}

/// Groups consecutive days into chunks, and splits a day with more than `max_records` records at second
/// boundaries. `buckets` must be keyed by day; if a day is split, they are rekeyed by chunk.
pub fn plan_chunks<R: StoredRecord>(buckets: &mut Buckets<R>, max_records: usize) -> Result<Vec<ChunkPlan>> {
    let mut plans: Vec<ChunkPlan> = Vec::new();
    for (day, record_count) in buckets.list_sizes() {
        let time_range = LocalTime::from_epoch_day(day)..LocalTime::from_epoch_day(day + 1);
        match plans.last_mut() {
            _ if record_count > max_records => {
                let mut seconds = vec![0; (DAY / SECOND) as usize];
                buckets.scan_batches(day..=day, |batch| {
                    batch.iter().for_each(|record| {
                        seconds[((record.wall_clock() - time_range.start) / SECOND) as usize] += 1
                    })
                })?;
                let mut plan = ChunkPlan {
                    time_range: time_range.clone(),
                    part: 0,
                    buckets: day..=day,
                    record_count: 0,
                };
                for (record_count, second) in seconds.into_iter().zip(0..) {
                    let start = time_range.start + second * SECOND;
                    if record_count > 0
                        && plan.record_count > 0
                        && plan.record_count + record_count > max_records
                    {
                        let next = ChunkPlan {
                            time_range: start..time_range.end,
                            part: plan.part + 1,
                            buckets: day..=day,
                            record_count: 0,
                        };
                        plan.time_range.end = start;
                        plans.push(std::mem::replace(&mut plan, next));
                    }
                    plan.record_count += record_count;
                }
                plans.push(plan);
            }
            Some(plan) if plan.record_count < MIN_CHUNK_RECORDS && plan.is_whole_days() => {
                plan.time_range.end = time_range.end;
                plan.buckets = *plan.buckets.start()..=day;
                plan.record_count += record_count;
            }
            _ => plans.push(ChunkPlan { time_range, part: 0, buckets: day..=day, record_count }),
        }
    }
    if !plans.iter().all(ChunkPlan::is_whole_days) {
        buckets.repartition_records(|record| {
            plans.partition_point(|plan| plan.time_range.end <= record.wall_clock()) as i32
        })?;
        plans.iter_mut().zip(0..).for_each(|(plan, index)| plan.buckets = index..=index);
    }
    Ok(plans)
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use myrmex_model::record::Fix;
    use myrmex_model::time::{HOUR, Instant};
    use myrmex_storage::buckets::BucketWriter;
    use myrmex_storage::spill_buffer::SpillSettings;

    use super::*;

    #[test]
    fn oversized_day_is_split_into_chunks_without_losing_records() {
        let hours = (0..24).chain([30, 50]).flat_map(|hour| [hour, hour]);
        let fixes: Vec<Fix> =
            hours.map(|hour| Fix::from_instant(Instant::EPOCH + hour * HOUR - DAY)).collect();
        let writer = BucketWriter::new(&SpillSettings::new(Path::new(""), usize::MAX));
        writer.add_batch(0, fixes.clone(), |fix| fix.wall_clock().epoch_day()).unwrap();
        let mut buckets = writer.finish();
        let plans = plan_chunks(&mut buckets, 21).unwrap();
        let sizes: Vec<_> = plans.iter().map(|plan| (plan.part, plan.record_count)).collect();
        assert_eq!(sizes, [(0, 20), (1, 20), (2, 8), (0, 4)]);
        let actual: Vec<Fix> =
            plans.iter().flat_map(|plan| buckets.read_records(plan.buckets.clone()).unwrap()).collect();
        assert_eq!(actual, fixes);
    }
}
