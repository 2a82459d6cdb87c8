//! The reporting intervals of checkpoints.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use myrmex_model::collections::find_containing_interval;
use myrmex_model::time::{LocalTime, MILLISECOND};

/// The reporting intervals of a list of checkpoints.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReportingCalendar {
    /// By checkpoint index: sorted, non-empty intervals that neither overlap nor touch.
    pub(super) intervals: Vec<Vec<Range<LocalTime>>>,
}

impl ReportingCalendar {
    /// Takes wall-clock intervals, by checkpoint index. They may overlap and be unsorted.
    pub fn from_intervals(intervals: Vec<Vec<Range<LocalTime>>>) -> Self {
        Self { intervals: intervals.into_iter().map(merge_intervals).collect() }
    }

    /// Returns false for a `checkpoint` index that the calendar does not have.
    #[inline]
    pub fn is_reporting(&self, checkpoint: u32, wall_clock: LocalTime) -> bool {
        find_containing_interval(self.intervals(checkpoint), wall_clock).is_some()
    }

    /// Returns the sorted parts of `times` in which `checkpoint` was not reporting.
    pub fn find_gaps(&self, checkpoint: u32, times: Range<LocalTime>) -> Vec<Range<LocalTime>> {
        let intervals = self.intervals(checkpoint);
        let later = &intervals[intervals.partition_point(|interval| interval.end <= times.start)..];
        let mut gaps = Vec::new();
        let mut start = times.start;
        for interval in later.iter().take_while(|interval| interval.start < times.end) {
            gaps.push(start..interval.start);
            start = interval.end;
        }
        gaps.push(start..times.end);
        gaps.retain(|gap| !gap.is_empty());
        gaps
    }

    /// The sorted, disjoint wall-clock intervals in which `checkpoint` reported.
    #[inline]
    pub fn intervals(&self, checkpoint: u32) -> &[Range<LocalTime>] {
        self.intervals.get(checkpoint as usize).map_or(&[], Vec::as_slice)
    }

    /// The sorted dates, in days since 1970, on which any checkpoint reported.
    pub fn dates(&self) -> Vec<i32> {
        let union = merge_intervals(self.intervals.concat());
        let mut dates: Vec<i32> = union
            .iter()
            .flat_map(|interval| interval.start.epoch_day()..=(interval.end - MILLISECOND).epoch_day())
            .collect();
        dates.dedup();
        dates
    }
}

/// Returns the union of `intervals` as sorted, non-empty intervals that neither overlap nor touch.
pub(crate) fn merge_intervals<T: Ord + Copy>(mut intervals: Vec<Range<T>>) -> Vec<Range<T>> {
    intervals.retain(|interval| !interval.is_empty());
    intervals.sort_unstable_by_key(|interval| interval.start);
    intervals.dedup_by(|next, previous| {
        let is_connected = next.start <= previous.end;
        if is_connected {
            previous.end = previous.end.max(next.end);
        }
        is_connected
    });
    intervals
}
