//! Unusual delays: dated hours in which most trips on a link were much slower than is usual at that time.
//!
//! Such an hour leaves slow trips in the histogram of its hour of the week. So only those hours are counted by date.

use std::ops::Range;

use rayon::prelude::*;

use super::trip_times::{DatedCell, HOURS_PER_WEEK, Subset, TimeRequest, TripTimes};
use crate::shared::blind_join::BlindJoin;
use crate::shared::key_counts::KeyCount;
use crate::shared::links::{Link, TravelTimes};
use myrmex_engine::Job;
use myrmex_model::statistics::compute_binomial_significance;
use myrmex_model::time::{Duration, HOUR, LocalTime};
use myrmex_model::{Error, Result};

/// A trip is slow if it exceeds the usual time both by this factor and by [`MIN_DELAY`].
const SLOW_FACTOR: f64 = 1.5;
const MIN_DELAY: Duration = Duration::from_minutes(2);

const MIN_SLOW_TRIPS: u64 = 5;

/// With three weeks, the median of an hour of the week is not that of a single date.
const MIN_WEEKLY_DAYS: usize = 21;

/// A link whose opposite has this many times its trips runs against a one-way road: its passes were stamped out of
/// order, so its times are not travel times.
const ONE_WAY_RATIO: u64 = 20;

/// The expected number of delays that chance alone gives a job.
const FALSE_DELAY_RATE: f64 = 0.01;

/// Consecutive delayed hours of one link.
pub struct Delay {
    pub source: u32,
    pub target: u32,
    pub times: Range<LocalTime>,
    pub travel_times: TravelTimes,
    /// The highest usual time among the hours.
    pub usual_time: Duration,
}

impl Delay {
    /// Returns the excess of the median over the usual time, summed over the trips.
    pub fn compute_lost_time(&self) -> Duration {
        (self.travel_times.get_median() - self.usual_time).max(Duration::ZERO)
            * self.travel_times.count_trips() as i64
    }
}

/// An hour of the week on a link, which has enough slow trips to hold a delay.
struct Candidate<'a> {
    link: &'a Link,
    hour_of_week: u16,
    usual_time: Duration,
    /// The slow trips and all trips at this hour on any day.
    daily_counts: [u64; 2],
}

fn get_slow_time(usual_time: Duration) -> Duration {
    usual_time.mul_f64(SLOW_FACTOR).max(usual_time + MIN_DELAY)
}

fn list_candidates<'a>(
    link: &'a Link,
    times: &TripTimes,
    day_count: usize,
    min_significance: f64,
) -> Vec<Candidate<'a>> {
    let link_median = link.travel_times.get_median();
    let opposite_trip_count = times.get_link_times([link.target, link.source]).count_trips();
    let mut candidates = Vec::new();
    if link.travel_times.count_slower_trips(get_slow_time(link_median)) < MIN_SLOW_TRIPS
        || opposite_trip_count >= ONE_WAY_RATIO * link.travel_times.count_trips()
    {
        return candidates;
    }
    for hour_of_day in 0..24 {
        let hours = (hour_of_day..HOURS_PER_WEEK).step_by(24);
        let keys = hours.clone().map(|hour| Subset::Hour(hour).to_cell_key(link.get_pair()));
        let daily_times = TravelTimes::from_entries(keys.flat_map(|key| times.legs.get_cell(key)));
        let daily_usual_time = link_median.max(daily_times.get_median());
        if daily_times.count_slower_trips(get_slow_time(daily_usual_time)) < MIN_SLOW_TRIPS {
            continue;
        }
        for hour_of_week in hours {
            let weekly_times = times.get_hour_times(link.get_pair(), hour_of_week);
            let weekly_median =
                if day_count >= MIN_WEEKLY_DAYS { weekly_times.get_median() } else { Duration::ZERO };
            let usual_time = daily_usual_time.max(weekly_median);
            let slow_time = get_slow_time(usual_time);
            let daily_counts = [daily_times.count_slower_trips(slow_time), daily_times.count_trips()];
            let candidate = Candidate { link, hour_of_week, usual_time, daily_counts };
            // The strongest case is that one date has all slow trips of the hour, and no others.
            let slow_count = weekly_times.count_slower_trips(slow_time);
            if candidate.is_delayed([slow_count; 2], min_significance) {
                candidates.push(candidate);
            }
        }
    }
    candidates.sort_unstable_by_key(|candidate| candidate.hour_of_week);
    candidates
}

impl Candidate<'_> {
    /// Whether most of a date's trips are slow, and more of them than the link's other trips explain.
    fn is_delayed(&self, [slow_count, trip_count]: [u64; 2], min_significance: f64) -> bool {
        let slow_time = get_slow_time(self.usual_time);
        let estimate_other_rate = |[all_slow_count, all_trip_count]: [u64; 2]| {
            (all_slow_count.saturating_sub(slow_count) + 1) as f64
                / (all_trip_count.saturating_sub(trip_count) + 2) as f64
        };
        let link_times = &self.link.travel_times;
        let link_counts = [link_times.count_slower_trips(slow_time), link_times.count_trips()];
        let slow_rate = estimate_other_rate(self.daily_counts).max(estimate_other_rate(link_counts));
        slow_count >= MIN_SLOW_TRIPS
            && 2 * slow_count > trip_count
            && compute_binomial_significance(slow_count as i64, trip_count as i64, slow_rate)
                >= min_significance
    }
}

/// Returns the delays, with the most time lost first. `links` must be ordered by source and target, and the records
/// span `day_count` days.
pub fn find_delays(
    links: &[Link],
    times: &TripTimes,
    day_count: usize,
    join: &BlindJoin,
    job: &mut Job<'_>,
) -> Result<Vec<Delay>> {
    // No more hours than this can have enough trips to be tested.
    let test_count = (times.leg_count / MIN_SLOW_TRIPS).max(1);
    let min_significance = (test_count as f64 / FALSE_DELAY_RATE).log10();
    let candidates: Vec<_> = links
        .par_iter()
        .flat_map_iter(|link| list_candidates(link, times, day_count, min_significance))
        .collect();
    if candidates.is_empty() {
        return Ok(Vec::new());
    }
    let keys = candidates
        .iter()
        .map(|candidate| Subset::Hour(candidate.hour_of_week).to_cell_key(candidate.link.get_pair()));
    let dated = join.aggregate_trips::<TripTimes>(&TimeRequest::Dated(keys.collect()), job)?;
    let mut hours = Vec::<(_, LocalTime, Duration, &[KeyCount])>::new();
    for (key, bins) in dated.legs.iter_cells() {
        let cell = DatedCell::from_key(key);
        let candidate = candidates
            .get(cell.index)
            .ok_or_else(|| Error::Malformed(format!("the dated cell {} was not requested", cell.index)))?;
        let dated_times = TravelTimes::from_entries(bins);
        let slow_count = dated_times.count_slower_trips(get_slow_time(candidate.usual_time));
        if candidate.is_delayed([slow_count, dated_times.count_trips()], min_significance) {
            let pair = (candidate.link.source, candidate.link.target);
            hours.push((pair, cell.get_start(candidate.hour_of_week), candidate.usual_time, bins));
        }
    }
    hours.sort_unstable_by_key(|&(pair, start, ..)| (pair, start));
    let runs = hours.chunk_by(|left, right| left.0 == right.0 && left.1 + HOUR == right.1);
    let mut delays = Vec::from_iter(runs.map(|run| {
        let ((source, target), start, ..) = run[0];
        Delay {
            source,
            target,
            times: start..start + run.len() as i64 * HOUR,
            travel_times: TravelTimes::from_entries(run.iter().flat_map(|&(.., bins)| bins)),
            usual_time: run
                .iter()
                .map(|&(_, _, usual_time, _)| usual_time)
                .fold(Duration::ZERO, Duration::max),
        }
    }));
    delays.sort_by_cached_key(|delay| -delay.compute_lost_time());
    Ok(delays)
}
