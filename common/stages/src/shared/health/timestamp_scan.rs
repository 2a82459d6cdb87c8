//! The incremental scan for the alignment of timestamps and for crowded seconds.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::clock::ClockAlignment;
use myrmex_engine::{IncrementalAggregate, Partition, Partitioning, VehicleSample};
use myrmex_model::Result;
use myrmex_model::grid::TimeSlots;
use myrmex_model::record::Pass;
use myrmex_model::time::{DAY, Duration, LocalTime, SECOND};

/// A second is crowded at a checkpoint if it has this many distinct plates there.
pub const MIN_CHECKPOINT_PLATES: usize = 5;

/// A second is crowded at a site if it has this many distinct plates, and [`MIN_SITE_RATIO`] times the mean passes
/// of the other seconds of its [`SITE_WINDOW`].
pub const MIN_SITE_PLATES: usize = 10;
pub const MIN_SITE_RATIO: usize = 10;

/// Every UTC offset is a multiple of it, so no partition splits a window.
pub const SITE_WINDOW: Duration = Duration::from_minutes(15);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct CrowdedSecond {
    /// `None` for all checkpoints of the site together.
    pub checkpoint: Option<u32>,
    pub start: LocalTime,
    pub pass_count: u32,
}

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct DayTimestamps {
    /// By checkpoint index, for the checkpoints with a pass.
    pub alignments: BTreeMap<u32, ClockAlignment>,
    /// Sorted.
    pub crowded_seconds: Vec<CrowdedSecond>,
}

/// By wall-clock date, in days since 1970.
pub type TimestampSummary = BTreeMap<i32, DayTimestamps>;

#[derive(Clone, Copy)]
pub struct TimestampedRead {
    pub wall_clock: LocalTime,
    pub checkpoint: u32,
    pub plate: u32,
}

#[derive(Serialize)]
pub struct TimestampScan;

impl IncrementalAggregate for TimestampScan {
    const NAME: &str = "timestamps";
    type Value = TimestampSummary;

    fn get_partitioning(&self) -> Partitioning {
        Partitioning::ByTime { overlap: Duration::ZERO }
    }

    fn get_time_slots(&self) -> Option<TimeSlots> {
        Some(TimeSlots::new(DAY.to_quantity(), None))
    }

    fn map(&self, partition: &Partition<'_>) -> Result<TimestampSummary> {
        let mut reads = Vec::new();
        partition.scan_unordered(|passes: &[Pass]| {
            reads.extend(passes.iter().map(|pass| TimestampedRead {
                wall_clock: pass.wall_clock(),
                checkpoint: pass.checkpoint,
                plate: pass.plate,
            }));
        })?;
        Ok(summarize_reads(reads, partition.site.checkpoints.len()))
    }

    fn combine(&self, into: &mut TimestampSummary, other: TimestampSummary) {
        for (date, day) in other {
            let sum = into.entry(date).or_default();
            for (checkpoint, alignment) in day.alignments {
                sum.alignments.entry(checkpoint).or_default().add_alignment(&alignment);
            }
            sum.crowded_seconds.extend(day.crowded_seconds);
            sum.crowded_seconds.sort();
        }
    }

    fn merge_delta(&self, cached: &mut TimestampSummary, added: TimestampSummary) {
        cached.extend(added);
    }
}

/// `reads` must hold all passes of each [`SITE_WINDOW`] that it touches, in any order.
pub fn summarize_reads(mut reads: Vec<TimestampedRead>, checkpoint_count: usize) -> TimestampSummary {
    // Chunks are stored in order of time, so the adaptive sort only verifies or merges runs.
    reads.sort_by_key(|read| read.wall_clock);
    let mut summary = TimestampSummary::new();
    let mut rest = &mut reads[..];
    while let Some(day_reads) = split_off_slot(&mut rest, DAY) {
        let date = day_reads[0].wall_clock.epoch_day();
        let mut counter = DayCounter::new(checkpoint_count);
        counter.add_reads(day_reads);
        summary.insert(date, counter.into_timestamps());
    }
    summary
}

/// Removes from the sorted `reads` those in the first slot of `length`, and returns them.
fn split_off_slot<'a>(
    reads: &mut &'a mut [TimestampedRead],
    length: Duration,
) -> Option<&'a mut [TimestampedRead]> {
    let end = reads.first()?.wall_clock.floor_to(length) + length;
    let read_count = reads.partition_point(|read| read.wall_clock < end);
    reads.split_off_mut(..read_count)
}

#[derive(Clone, Copy)]
struct CheckpointCounter {
    latest_time: LocalTime,
    /// The passes in the second of `latest_time`.
    second_pass_count: usize,
    alignment: ClockAlignment,
}

struct DayCounter {
    checkpoints: Vec<CheckpointCounter>,
    crowded_seconds: Vec<CrowdedSecond>,
}

impl DayCounter {
    fn new(checkpoint_count: usize) -> Self {
        let counter = CheckpointCounter {
            latest_time: LocalTime::MIN,
            second_pass_count: 0,
            alignment: ClockAlignment::default(),
        };
        Self { checkpoints: vec![counter; checkpoint_count], crowded_seconds: Vec::new() }
    }

    fn add_reads(&mut self, mut reads: &mut [TimestampedRead]) {
        while let Some(window) = split_off_slot(&mut reads, SITE_WINDOW) {
            let window_pass_count = window.len();
            let get_second = |read: &TimestampedRead| read.wall_clock.div_euclid(SECOND);
            for second in window.chunk_by_mut(|a, b| get_second(a) == get_second(b)) {
                self.add_second(second, window_pass_count - second.len());
            }
        }
    }

    /// Takes the sorted `reads` of one second, and the number of other passes in its window.
    fn add_second(&mut self, reads: &mut [TimestampedRead], other_pass_count: usize) {
        let start = reads[0].wall_clock.floor_to(SECOND);
        let mut max_pass_count = 0;
        for read in &*reads {
            let counter = &mut self.checkpoints[read.checkpoint as usize];
            counter.second_pass_count =
                if counter.latest_time < start { 1 } else { counter.second_pass_count + 1 };
            max_pass_count = max_pass_count.max(counter.second_pass_count);
            if std::mem::replace(&mut counter.latest_time, read.wall_clock) != read.wall_clock {
                counter.alignment.add_timestamp(read.wall_clock);
            }
        }
        if reads.len() * SITE_WINDOW.div_euclid(SECOND) as usize >= MIN_SITE_RATIO * other_pass_count
            && has_distinct_plates::<MIN_SITE_PLATES>(reads)
        {
            self.crowded_seconds.push(CrowdedSecond {
                checkpoint: None,
                start,
                pass_count: reads.len() as u32,
            });
        }
        if max_pass_count >= MIN_CHECKPOINT_PLATES {
            reads.sort_unstable_by_key(|read| read.checkpoint);
            let by_checkpoint = reads.chunk_by(|a, b| a.checkpoint == b.checkpoint);
            for reads in by_checkpoint.filter(|reads| has_distinct_plates::<MIN_CHECKPOINT_PLATES>(reads)) {
                let checkpoint = Some(reads[0].checkpoint);
                self.crowded_seconds.push(CrowdedSecond {
                    checkpoint,
                    start,
                    pass_count: reads.len() as u32,
                });
            }
        }
    }

    fn into_timestamps(mut self) -> DayTimestamps {
        self.crowded_seconds.sort_unstable();
        let active = (0..).zip(self.checkpoints).filter(|(_, counter)| counter.second_pass_count > 0);
        DayTimestamps {
            alignments: active.map(|(checkpoint, counter)| (checkpoint, counter.alignment)).collect(),
            crowded_seconds: self.crowded_seconds,
        }
    }
}

fn has_distinct_plates<const MIN_COUNT: usize>(reads: &[TimestampedRead]) -> bool {
    let mut plates = VehicleSample::default();
    reads.len() >= MIN_COUNT && reads.iter().any(|read| plates.add_vehicle(read.plate, MIN_COUNT as u32))
}
