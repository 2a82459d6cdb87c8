//! The slots in which each cell was reporting. Only those count towards its mean and its periods.

use std::collections::BTreeMap;
use std::ops::Range;

use foldhash::HashMap;

use super::cell_visits::locate_checkpoint;
use super::{CellCount, CountRequest};
use crate::shared::calendar::{ReportingCalendar, find_periods, merge_intervals};
use crate::shared::global_catalog::GlobalCatalog;
use myrmex_model::grid::{CellId, TimeSlots};
use myrmex_model::time::{Duration, LocalTime, MILLISECOND};

/// A cell reports in a slot if it does for this percentage of the time of its best-covered slot.
const MIN_COVERAGE_PERCENT: i64 = 90;

/// Sorted, disjoint ranges of slot numbers.
pub enum Exposure {
    /// For passes: a cell reports while any of its checkpoints does.
    ByCell(HashMap<CellId, Vec<Range<i64>>>),
    /// For fixes, and for the history of one vehicle.
    Uniform(Vec<Range<i64>>),
}

impl Exposure {
    /// Every cell reports in every slot.
    pub fn new_unrestricted() -> Self {
        Self::Uniform(Vec::from_iter(Some(i64::MIN..i64::MAX)))
    }

    pub fn from_calendar(
        calendar: &ReportingCalendar,
        catalog: &GlobalCatalog,
        request: &CountRequest,
    ) -> Self {
        let mut by_cell = HashMap::<CellId, Vec<Range<LocalTime>>>::default();
        for checkpoint in 0..catalog.checkpoints.len() as u32 {
            let cell_id = locate_checkpoint(catalog, request.grid, checkpoint);
            by_cell.entry(cell_id).or_default().extend_from_slice(calendar.intervals(checkpoint));
        }
        let find_slots =
            |(cell_id, intervals)| (cell_id, find_covered_slots(&merge_intervals(intervals), request.slots));
        Self::ByCell(by_cell.into_iter().map(find_slots).collect())
    }

    /// For fixes, which have no checkpoints: excludes only the slots that start on outlier dates.
    pub fn from_counts(counts: &BTreeMap<i64, Vec<CellCount>>, slots: TimeSlots) -> Self {
        let mut day_totals = BTreeMap::<i32, u64>::new();
        for (&slot, slot_counts) in counts {
            let visit_count: u64 = slot_counts.iter().map(|count| u64::from(count.vehicle_count)).sum();
            *day_totals.entry(slots.get_interval(slot).start.epoch_day()).or_default() += visit_count;
        }
        let get_first_slot = |date: i32| slots.get_index(LocalTime::from_epoch_day(date) - MILLISECOND) + 1;
        let periods = find_periods(&day_totals).into_iter();
        Self::Uniform(
            periods.map(|dates| get_first_slot(*dates.start())..get_first_slot(dates.end() + 1)).collect(),
        )
    }

    pub fn get_slots(&self, cell_id: CellId) -> &[Range<i64>] {
        match self {
            Self::ByCell(by_cell) => by_cell.get(&cell_id).map_or(&[], Vec::as_slice),
            Self::Uniform(ranges) => ranges,
        }
    }

    pub fn is_reporting(&self, cell_id: CellId, slot: i64) -> bool {
        let ranges = self.get_slots(cell_id);
        ranges.get(ranges.partition_point(|range| range.end <= slot)).is_some_and(|range| range.start <= slot)
    }

    /// Returns in how many of `sorted_slots` the cell was reporting.
    pub fn count_slots(&self, cell_id: CellId, sorted_slots: &[i64]) -> u64 {
        let count_before = |limit: i64| sorted_slots.partition_point(|&slot| slot < limit) as u64;
        self.get_slots(cell_id).iter().map(|range| count_before(range.end) - count_before(range.start)).sum()
    }
}

/// Returns the slots that the sorted, disjoint wall-clock `intervals` cover to [`MIN_COVERAGE_PERCENT`].
fn find_covered_slots(intervals: &[Range<LocalTime>], slots: TimeSlots) -> Vec<Range<i64>> {
    let mut covered = Vec::new();
    // The covered duration of each slot in which an interval starts or ends.
    let mut edge_coverage = BTreeMap::<i64, Duration>::new();
    for interval in intervals {
        let first_slot = slots.get_index(interval.start);
        let last_slot = slots.get_index(interval.end - MILLISECOND);
        for slot in std::iter::once(first_slot).chain((last_slot > first_slot).then_some(last_slot)) {
            let times = slots.get_interval(slot);
            *edge_coverage.entry(slot).or_default() +=
                interval.end.min(times.end) - interval.start.max(times.start);
        }
        if first_slot + 1 < last_slot {
            covered.push(first_slot + 1..last_slot);
        }
    }
    let best_coverage = if covered.is_empty() {
        edge_coverage.values().copied().max().unwrap_or_default()
    } else {
        slots.length()
    };
    edge_coverage.retain(|_, coverage| 100 * *coverage >= MIN_COVERAGE_PERCENT * best_coverage);
    covered.extend(edge_coverage.into_keys().map(|slot| slot..slot + 1));
    merge_intervals(covered)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use myrmex_model::time::HOUR;

    proptest! {
        #![proptest_config(myrmex_model::testing::make_seeded_config())]

        #[test]
        fn covered_slots_equal_a_count_of_hours(
            runs in prop::collection::vec((-100..300i64, 1..80i64), 1..6),
            slot_hours in 1..60i64,
        ) {
            let slots = TimeSlots::new((slot_hours * HOUR).to_quantity(), None);
            let intervals: Vec<_> =
                runs.iter().map(|&(start, length)| {
                        LocalTime::from_epoch_hour(start)..LocalTime::from_epoch_hour(start + length)
                    }).collect();
            let mut hour_counts = BTreeMap::<i64, i64>::new();
            for hour in
                (-100..400)
                    .filter(|hour| intervals.iter().any(|interval| interval.contains(&LocalTime::from_epoch_hour(*hour))))
            {
                *hour_counts.entry(slots.get_index(LocalTime::from_epoch_hour(hour))).or_default() += 1;
            }
            let max_count = *hour_counts.values().max().unwrap();
            hour_counts.retain(|_, count| 10 * *count >= 9 * max_count);
            let actual: Vec<i64> =
                find_covered_slots(&merge_intervals(intervals), slots).into_iter().flatten().collect();
            prop_assert_eq!(actual, Vec::from_iter(hour_counts.into_keys()));
        }
    }
}
