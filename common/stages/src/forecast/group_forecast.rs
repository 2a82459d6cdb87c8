//! Derives each group's window and attendance history from the sites' counts.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;

use super::attendance::{AttendancePhase, AttendanceRequest, ObservationPoint, WINDOW_COUNT, WindowCounts};
use super::reliability::AttendanceHistory;
use crate::groups::{GroupResult, Schedule};
use myrmex_engine::Job;
use myrmex_model::Result;
use myrmex_model::time::{DAY, LocalTime, SECOND};

/// A group's history starts this many cycles before its first date: it may have existed and been absent.
const LEAD_CYCLES: i32 = 2;

/// The forecast window is one step wider than the narrowest that contains this fraction of the past passes.
const MIN_WINDOW_COVERAGE: f64 = 0.9;

/// The forecast for one group.
pub struct GroupForecast {
    pub(super) point: ObservationPoint,
    pub(super) vehicle_count: usize,
    /// The minimum number of members that counts as an appearance of the group.
    pub(super) quorum: usize,
    /// The half-width of the window around the scheduled time, in seconds.
    pub(super) margin_seconds: i32,
    /// The number of scheduled days in one cycle.
    days_per_cycle: u32,
    /// The start of the group's active period.
    pub(super) first_date: i32,
    /// Each past scheduled date on which the checkpoint reported, in order, and whether the group appeared.
    pub(super) outcomes: Vec<(i32, bool)>,
}

impl GroupForecast {
    pub(super) fn get_outcomes(&self, dates: Range<i32>) -> &[(i32, bool)] {
        let count_before = |date: i32| self.outcomes.partition_point(|&(other, _)| other < date);
        &self.outcomes[count_before(dates.start)..count_before(dates.end)]
    }

    /// Summarizes the outcomes before `end_date`.
    pub(super) fn summarise_history(&self, end_date: i32) -> AttendanceHistory {
        let appearances = self.get_outcomes(i32::MIN..end_date).iter().map(|&(_, has_appeared)| has_appeared);
        AttendanceHistory::new(&Vec::from_iter(appearances), self.days_per_cycle, self.quorum)
    }
}

pub fn count_cycle_days(result: &GroupResult) -> i32 {
    result.clustering.metric.cycle.period().map_or(1, |period| (period / DAY) as i32)
}

/// Omits the groups that are too small to be located, and those whose attendance a site has suppressed.
pub fn build_forecasts(
    result: &GroupResult,
    max_margin_seconds: i32,
    job: &mut Job<'_>,
) -> Result<Vec<GroupForecast>> {
    if result.groups.is_empty() {
        return Ok(Vec::new());
    }
    let request = AttendanceRequest::new(result, max_margin_seconds);
    let margins_seconds = request.margins_seconds;
    let catalog = &result.clustering.catalog;
    let mut attendances = job.run_round::<AttendancePhase>(&request)?;
    let candidates = request.points.into_iter().zip(0..).map(|(point, point_index)| {
        (point, attendances.remove(&point_index).unwrap_or_default().counts_by_date)
    });
    let candidates: Vec<(ObservationPoint, BTreeMap<i32, WindowCounts>)> = candidates.collect();
    let cycle_day_count = count_cycle_days(result);
    let forecast = |candidates: &[(ObservationPoint, BTreeMap<i32, WindowCounts>)]| {
        let group = &result.groups[candidates[0].0.group_index as usize];
        let vehicle_count = group.members.len();
        let quorum = vehicle_count.div_ceil(2);
        // Of the checkpoints of one place, take that with the most appearances, and then with the most reads.
        let &(point, ref counts) = candidates.iter().min_by_key(|(_, counts)| {
            let member_counts = counts.values().map(|counts| counts[WINDOW_COUNT - 1] as usize);
            Reverse((
                member_counts.clone().filter(|&count| count >= quorum).count(),
                member_counts.sum::<usize>(),
            ))
        })?;
        if !catalog.policy.may_locate(if counts.is_empty() { 1 } else { vehicle_count }) {
            return None;
        }
        let count_within =
            |window: usize| counts.values().map(|counts| f64::from(counts[window])).sum::<f64>();
        let narrowest = (0..WINDOW_COUNT)
            .find(|&window| count_within(window) >= MIN_WINDOW_COVERAGE * count_within(WINDOW_COUNT - 1));
        let window = narrowest.map_or(WINDOW_COUNT - 1, |window| (window + 1).min(WINDOW_COUNT - 1));
        let has_appeared =
            |date: i32| counts.get(&date).is_some_and(|counts| counts[window] as usize >= quorum);
        let first_date = group.itinerary.period.first_date;
        let is_observed = |&date: &i32| {
            let is_reporting = result
                .calendar
                .is_reporting(point.checkpoint, compute_local_time(date, point.schedule.second));
            date >= first_date - LEAD_CYCLES * cycle_day_count && (is_reporting || has_appeared(date))
        };
        let observed_dates =
            list_scheduled_dates(point.schedule, catalog.get_time_span(), margins_seconds[window])
                .filter(is_observed);
        Some(GroupForecast {
            point,
            vehicle_count,
            quorum,
            margin_seconds: margins_seconds[window],
            days_per_cycle: point.schedule.weekdays.count_days().min(cycle_day_count as u32),
            first_date,
            outcomes: observed_dates.map(|date| (date, has_appeared(date))).collect(),
        })
    };
    Ok(candidates
        .chunk_by(|left, right| left.0.group_index == right.0.group_index)
        .filter_map(forecast)
        .collect())
}

/// Returns the local time of `second` on `date`.
pub fn compute_local_time(date: i32, second: i32) -> LocalTime {
    LocalTime::from_epoch_day(date) + i64::from(second) * SECOND
}

/// Returns the dates of `schedule` whose time is at most `margin_seconds` outside the span from `first` to
/// `last`.
pub fn list_scheduled_dates(
    schedule: Schedule,
    (first, last): (LocalTime, LocalTime),
    margin_seconds: i32,
) -> impl Iterator<Item = i32> {
    (first.epoch_day()..=last.epoch_day()).filter(move |&date| {
        schedule.weekdays.contains_date(date)
            && compute_local_time(date, schedule.second + margin_seconds) >= first
            && compute_local_time(date, schedule.second - margin_seconds) <= last
    })
}
