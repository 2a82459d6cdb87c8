//! Finds the weekdays and the dates between which a series of visits is regular.

use std::ops::Range;

use super::schedule::{DayTime, Visit};
use crate::shared::calendar::ReportingCalendar;
use myrmex_model::time::{Cycle, LocalTime, MILLISECOND, SECONDS_PER_DAY, Weekdays, get_weekday_index};

/// An absence of more reporting days than this ends a routine.
const MAX_ABSENCE_DAYS: u32 = 35;

/// Log-likelihood penalty for a set of weekdays other than one day, Monday to Friday or all days.
const IRREGULAR_SET_PENALTY: f32 = 2.0;

/// The range of the rate at which a vehicle visits on the weekdays outside its routine.
const OFF_DAY_RATES: [f32; 2] = [0.02, 0.12];

/// The dates on which one checkpoint was reporting at one time of day.
#[derive(Default)]
pub struct ReportingDates(Vec<Range<i32>>);

impl ReportingDates {
    /// Replaces the contents with the reporting dates among `dates`.
    pub fn load_dates(
        &mut self,
        calendar: &ReportingCalendar,
        checkpoint: u32,
        second: i32,
        dates: Range<i32>,
    ) {
        let intervals = calendar.intervals(checkpoint);
        let start = DayTime { date: dates.start, second }.to_wall_clock();
        let find_next_date = |wall_clock: LocalTime| {
            let previous = DayTime::from_wall_clock(wall_clock - MILLISECOND);
            previous.date + (previous.second - second).div_euclid(SECONDS_PER_DAY) + 1
        };
        self.0.clear();
        for interval in &intervals[intervals.partition_point(|interval| interval.end <= start)..] {
            let first_date = find_next_date(interval.start).max(dates.start);
            if first_date >= dates.end {
                break;
            }
            self.0.push(first_date..find_next_date(interval.end).min(dates.end));
        }
    }

    /// Counts the reporting dates among `dates` that fall on `weekdays`.
    #[inline]
    pub fn count_dates(&self, weekdays: Weekdays, dates: Range<i32>) -> u32 {
        let ranges = self.0[self.0.partition_point(|range| range.end <= dates.start)..].iter();
        let overlapping = ranges.take_while(|range| range.start < dates.end);
        overlapping
            .map(|range| weekdays.count_dates(range.start.max(dates.start)..range.end.min(dates.end)))
            .sum()
    }
}

/// The criteria for a regular series of visits.
pub struct PeriodSearch<'a> {
    pub cycle: Cycle,
    /// The smallest fraction of the reporting dates that must have a visit.
    pub regularity: f32,
    pub reporting_dates: &'a ReportingDates,
}

impl PeriodSearch<'_> {
    /// Returns the weekdays and the index range of the best regular series in `visits`, which are sorted
    /// by date, one per date. The series consists of the visits in the range that fall on those weekdays.
    pub fn find_series(&self, visits: &[Visit]) -> Option<(Weekdays, Range<usize>)> {
        let mut range = self.find_longest_uninterrupted(visits);
        let mut weekdays = self.select_weekdays(&visits[range.clone()])?;
        let segment = self.find_best_segment(&visits[range.clone()], weekdays);
        if segment.len() < range.len() {
            range = range.start + segment.start..range.start + segment.end;
            let revised = self.select_weekdays(&visits[range.clone()])?;
            if revised != weekdays {
                weekdays = revised;
                let segment = self.find_best_segment(&visits[range.clone()], weekdays);
                range = range.start + segment.start..range.start + segment.end;
            }
        }
        Some((weekdays, range))
    }

    /// Returns the first of the longest index ranges without an absence above [`MAX_ABSENCE_DAYS`].
    pub fn find_longest_uninterrupted(&self, visits: &[Visit]) -> Range<usize> {
        let is_uninterrupted = |earlier: &Visit, later: &Visit| {
            later.date.abs_diff(earlier.date) <= MAX_ABSENCE_DAYS
                || self.reporting_dates.count_dates(Weekdays::ALL, earlier.date..later.date)
                    <= MAX_ABSENCE_DAYS
        };
        let mut longest = 0..0;
        let mut start = 0;
        for chunk in visits.chunk_by(is_uninterrupted) {
            if chunk.len() > longest.len() {
                longest = start..start + chunk.len();
            }
            start += chunk.len();
        }
        longest
    }

    /// Returns the most likely set of weekdays, under a model with one attendance rate within the set and a
    /// low one outside it. Under a weekly cycle, some weekday must have two visits.
    fn select_weekdays(&self, visits: &[Visit]) -> Option<Weekdays> {
        let dates = visits.first()?.date..visits.last()?.date + 1;
        if self.cycle == Cycle::Day {
            return Some(Weekdays::ALL);
        }
        let mut visit_counts = [0u32; 7];
        visits.iter().for_each(|visit| visit_counts[get_weekday_index(visit.date)] += 1);
        if visit_counts.iter().all(|&count| count < 2) {
            return None;
        }
        let visited = Weekdays((0..7).map(|weekday| u8::from(visit_counts[weekday] > 0) << weekday).sum());
        if visited.count_days() == 1 {
            return Some(visited);
        }
        let date_counts: [u32; 7] = std::array::from_fn(|weekday| {
            self.reporting_dates.count_dates(Weekdays(1 << weekday), dates.clone()).max(visit_counts[weekday])
        });
        let is_regular_on = |weekday: usize| 2 * visit_counts[weekday] >= date_counts[weekday];
        if visited == Weekdays::WORKDAYS && visited.iter().all(is_regular_on) {
            return Some(visited);
        }

        let mut by_count = [0, 1, 2, 3, 4, 5, 6];
        by_count.sort_by_key(|&weekday| std::cmp::Reverse(visit_counts[weekday]));
        let most_visited = by_count[..visited.count_days() as usize].iter().scan(0, |bits, weekday| {
            *bits |= 1 << weekday;
            Some(Weekdays(*bits))
        });
        let conventional = [Weekdays::WORKDAYS, Weekdays::ALL]
            .into_iter()
            .filter(|set| 2 * Weekdays(set.0 & visited.0).count_days() > set.count_days());
        let scored = most_visited
            .chain(conventional)
            .map(|set| (set, score_weekdays(set, &visit_counts, &date_counts)));
        scored.reduce(|best, next| if next.1 > best.1 { next } else { best }).map(|(set, _)| set)
    }

    /// Returns the index range that maximizes its visits minus `regularity` times its reporting dates,
    /// both counted on `weekdays` (Kadane's algorithm). Of equal ranges it returns the first and longest.
    fn find_best_segment(&self, visits: &[Visit], weekdays: Weekdays) -> Range<usize> {
        // Integer thousandths keep ties exact.
        let absence_cost = (1000.0 * self.regularity).round() as i64;
        let visit_gain = (1000 - absence_cost).max(1);
        let mut best = 0..0;
        let mut best_score = 0;
        let mut start = 0;
        let mut score = -1;
        let mut next_date = visits.first().map_or(0, |visit| visit.date);
        for (index, visit) in
            visits.iter().enumerate().filter(|(_, visit)| weekdays.contains_date(visit.date))
        {
            if visit.date > next_date {
                score -= absence_cost
                    * i64::from(self.reporting_dates.count_dates(weekdays, next_date..visit.date));
            }
            if score < 0 {
                start = index;
                score = 0;
            }
            score += visit_gain;
            if score > best_score || (score == best_score && start == best.start) {
                best = start..index + 1;
                best_score = score;
            }
            next_date = visit.date + 1;
        }
        best
    }
}

/// Returns the penalized log-likelihood of the visits per weekday, if the routine is on `set`.
fn score_weekdays(set: Weekdays, visit_counts: &[u32; 7], date_counts: &[u32; 7]) -> f32 {
    let compute_likelihood = |weekdays: Weekdays, [min_rate, max_rate]: [f32; 2]| {
        let visit_count = weekdays.iter().map(|weekday| visit_counts[weekday]).sum::<u32>() as f32;
        let date_count = weekdays.iter().map(|weekday| date_counts[weekday]).sum::<u32>() as f32;
        let rate = (visit_count / date_count.max(1.0)).clamp(min_rate, max_rate);
        visit_count * rate.ln() + (date_count - visit_count) * (1.0 - rate).ln()
    };
    let is_conventional = set.count_days() == 1 || set == Weekdays::WORKDAYS || set == Weekdays::ALL;
    let penalty = if is_conventional { 0.0 } else { IRREGULAR_SET_PENALTY };
    compute_likelihood(set, [OFF_DAY_RATES[1], 0.95])
        + compute_likelihood(Weekdays(Weekdays::ALL.0 & !set.0), OFF_DAY_RATES)
        - penalty
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const MONDAY: i32 = 4;

    fn create_visits(dates: impl IntoIterator<Item = i32>) -> Vec<Visit> {
        dates.into_iter().map(|date| Visit { date, delay_seconds: 0 }).collect()
    }

    /// Takes and returns days since a Monday.
    fn find_series(days: &[i32]) -> Option<(u8, i32, i32)> {
        let reporting_dates = ReportingDates(Vec::from_iter(Some(0..1000)));
        let search = PeriodSearch { cycle: Cycle::Week, regularity: 0.3, reporting_dates: &reporting_dates };
        let (weekdays, range) = search.find_series(&create_visits(days.iter().map(|day| MONDAY + day)))?;
        Some((weekdays.0, days[range.start], days[range.end - 1]))
    }

    #[test]
    fn series_has_the_weekdays_and_period_of_its_visits() {
        assert_eq!(find_series(&[4, 11, 15, 25, 32, 200]), Some((0b001_0000, 4, 32)));
        assert_eq!(find_series(&[0, 1, 3, 7, 9, 11]), Some((0b001_1111, 0, 11)));
        assert_eq!(find_series(&[1, 3, 8, 10, 15, 17, 22, 24]), Some((0b000_1010, 1, 24)));
        assert_eq!(find_series(&[0, 1, 2, 3, 4]), None);
    }

    proptest! {
        #![proptest_config(myrmex_model::testing::make_seeded_config())]

        #[test]
        fn reporting_date_count_equals_a_lookup_per_date(
            hours in prop::collection::vec((0..600i64, 1..100i64), 0..6),
            second in -3600..100_000,
            bits in 0..128u8,
            start in 0..15,
            end in 10..30,
        ) {
            let intervals =
                hours.iter().map(|&(start, length)| {
                    LocalTime::from_epoch_hour(start)..LocalTime::from_epoch_hour(start + length)
                });
            let calendar = ReportingCalendar::from_intervals(vec![intervals.collect()]);
            let mut reporting_dates = ReportingDates::default();
            reporting_dates.load_dates(&calendar, 0, second, 0..30);
            let expected = (start..end).filter(|&date| {
                Weekdays(bits).contains_date(date) && calendar.is_reporting(0, DayTime { date, second }.to_wall_clock())
            });
            prop_assert_eq!(reporting_dates.count_dates(Weekdays(bits), start..end) as usize, expected.count());
        }

        #[test]
        fn best_segment_scores_as_an_exhaustive_search(dates in prop::collection::btree_set(0..60, 1..15)) {
            let visits = create_visits(dates);
            let reporting_dates = ReportingDates(Vec::from_iter(Some(0..60)));
            let search = PeriodSearch { cycle: Cycle::Day, regularity: 0.3, reporting_dates: &reporting_dates };
            let score = |range: Range<usize>| {
                10 * range.len() as i32 - 3 * (visits[range.end - 1].date - visits[range.start].date + 1)
            };
            let ranges = (0..visits.len()).flat_map(|start| (start + 1..=visits.len()).map(move |end| start..end));
            prop_assert_eq!(Some(score(search.find_best_segment(&visits, Weekdays::ALL))), ranges.map(score).max());
        }
    }
}
