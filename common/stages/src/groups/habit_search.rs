//! Finds the habits of one vehicle at one site.
//!
//! A habit is a series of passes of one directed checkpoint at about the same time of day that is regular
//! within its active period, and too frequent for passes whose times follow the directed checkpoint's
//! traffic. The vehicle's own times define its window, so the border between two classes never splits a
//! habit.

use std::ops::Range;

use super::active_period::{PeriodSearch, ReportingDates};
use super::habit::Significance;
use super::habit_request::HabitRequest;
use super::pass_key::PassKey;
use super::schedule::{DayTime, Visit};
use super::site_context::SiteContext;
use myrmex_model::record::Pass;
use myrmex_model::statistics::compute_binomial_tail;
use myrmex_model::time::{SECONDS_PER_DAY, Weekdays};

/// A vehicle that passes a directed checkpoint more often than this per visit is always there, and has no
/// habit.
const MAX_PASSES_PER_VISIT: usize = 16;

/// The half-widths of the windows that are tested, in thirds of the radius; the likeliest comes first.
const HALF_WIDTH_THIRDS: [i32; 4] = [3, 6, 2, 1];

/// A pass of the directed checkpoint that is being searched.
#[derive(Clone, Copy)]
struct DirectedCheckpointPass {
    time: DayTime,
    /// Relative to the window that is being tested.
    visit: Visit,
    pass_index: u32,
    /// Whether it lay in a window that has been tested.
    is_tested: bool,
    /// Whether it belongs to a habit.
    is_assigned: bool,
}

/// A habit at its site, with its real dates.
pub struct LocalHabit {
    /// Site checkpoint indexes, in [`HabitSet::checkpoints`].
    pub checkpoints: Range<usize>,
    pub direction: u16,
    directed_checkpoint_number: u32,
    pub second: i32,
    pub weekdays: Weekdays,
    /// In [`HabitSet::visits`]: sorted by date, one per date, with delays relative to `second`.
    pub visits: Range<usize>,
    pub significance: Significance,
}

/// The habits of one vehicle.
#[derive(Default)]
pub struct HabitSet {
    pub habits: Vec<LocalHabit>,
    pub visits: Vec<Visit>,
    pub checkpoints: Vec<u32>,
}

/// The times that are searched, and the distribution that they are tested against.
#[derive(Clone, Copy)]
pub enum Background {
    /// Real times, against the directed checkpoint's time profile.
    Observed,
    /// Times of the null model, which are uniform over a day of this many seconds.
    Uniform { day_seconds: i32 },
}

/// Searches one vehicle after another. It reuses its buffers, since allocation would dominate the search.
pub struct HabitSearch<'a> {
    request: &'a HabitRequest,
    context: &'a SiteContext<'a>,
    keys: Vec<PassKey>,
    dates: Vec<i32>,
    directed_checkpoint: Vec<DirectedCheckpointPass>,
    /// Of the window that is being tested: the first pass of each date.
    visits: Vec<Visit>,
    /// Of the series that is being tested: the indexes of its passes in `directed_checkpoint`.
    members: Vec<usize>,
    reporting_dates: ReportingDates,
    pub found: HabitSet,
}

impl<'a> HabitSearch<'a> {
    pub fn new(request: &'a HabitRequest, context: &'a SiteContext<'a>) -> Self {
        Self {
            request,
            context,
            keys: Vec::new(),
            dates: Vec::new(),
            directed_checkpoint: Vec::new(),
            visits: Vec::new(),
            members: Vec::new(),
            reporting_dates: ReportingDates::default(),
            found: HabitSet::default(),
        }
    }

    /// Replaces `self.found` with the habits of `passes`, whose times are given by `get_time`.
    pub fn find_habits(
        &mut self,
        passes: &[Pass],
        background: Background,
        mut get_time: impl FnMut(&Pass) -> DayTime,
    ) {
        self.found.habits.clear();
        self.found.visits.clear();
        self.found.checkpoints.clear();
        self.dates.clear();
        let mut keys = std::mem::take(&mut self.keys);
        keys.clear();
        keys.extend(passes.iter().enumerate().map(|(pass_index, pass)| {
            let time = get_time(pass);
            self.dates.push(time.date);
            PassKey::new(self.context.get_directed_checkpoint_number(pass), time.second, pass_index)
        }));
        keys.sort_unstable();
        let directed_checkpoint_sizes =
            self.request.min_visits as usize..=MAX_PASSES_PER_VISIT * self.request.dates.len();
        for directed_checkpoint in keys
            .chunk_by(PassKey::has_same_directed_checkpoint)
            .filter(|directed_checkpoint| directed_checkpoint_sizes.contains(&directed_checkpoint.len()))
        {
            // Most directed checkpoints have a few passes at unrelated times.
            let width = 2 * self.request.recurrence.radius_seconds;
            let spans_midnight = directed_checkpoint[0].second() + SECONDS_PER_DAY
                - directed_checkpoint[directed_checkpoint.len() - 1].second()
                <= width;
            if !spans_midnight
                && directed_checkpoint.windows(2).all(|pair| pair[1].second() - pair[0].second() > width)
            {
                continue;
            }
            self.directed_checkpoint.clear();
            self.directed_checkpoint.extend(directed_checkpoint.iter().map(|key| DirectedCheckpointPass {
                time: DayTime { date: self.dates[key.pass_index()], second: key.second() },
                pass_index: key.pass_index() as u32,
                visit: Visit { date: 0, delay_seconds: 0 },
                is_tested: false,
                is_assigned: false,
            }));
            while let Some(second) = self.take_densest_window() {
                self.test_window(passes, background, second);
                if self.directed_checkpoint.iter().filter(|pass| !pass.is_tested).count()
                    < *directed_checkpoint_sizes.start()
                {
                    break;
                }
            }
        }
        self.keys = keys;
    }

    /// Returns the `passes` that were last searched, without the directed checkpoints in which they have a
    /// certain habit.
    pub fn remove_certain_directed_checkpoints(&self, passes: &[Pass]) -> Vec<Pass> {
        let certain = self.found.habits.iter().filter(|habit| habit.significance >= Significance::CERTAIN);
        let mut directed_checkpoint_numbers: Vec<u32> =
            certain.map(|habit| habit.directed_checkpoint_number).collect();
        directed_checkpoint_numbers.sort_unstable();
        let is_uncertain = |pass: &&Pass| {
            directed_checkpoint_numbers
                .binary_search(&self.context.get_directed_checkpoint_number(pass))
                .is_err()
        };
        passes.iter().filter(is_uncertain).copied().collect()
    }

    /// Finds the window of twice the radius with the most untested passes, and marks them as tested.
    /// Returns their mean time of day, or `None` if they are too few for a habit.
    fn take_densest_window(&mut self) -> Option<i32> {
        let directed_checkpoint = &mut self.directed_checkpoint[..];
        let length = directed_checkpoint.len();
        // Indexes from `length` on continue over midnight.
        let wrap = |index: usize| index.checked_sub(length).unwrap_or(index);
        let get_second = |directed_checkpoint: &[DirectedCheckpointPass], index: usize| {
            directed_checkpoint[wrap(index)].time.second + if index < length { 0 } else { SECONDS_PER_DAY }
        };
        let mut best_window = 0..0;
        let mut best_rank = (0, 0);
        let mut end = 0;
        for start in (0..length).filter(|&start| !directed_checkpoint[start].is_tested) {
            let start_second = directed_checkpoint[start].time.second;
            end = end.max(start + 1);
            while end < start + length
                && !directed_checkpoint[wrap(end)].is_tested
                && get_second(directed_checkpoint, end) - start_second
                    <= 2 * self.request.recurrence.radius_seconds
            {
                end += 1;
            }
            let rank = (end - start, start_second - get_second(directed_checkpoint, end - 1));
            if rank > best_rank {
                best_rank = rank;
                best_window = start..end;
            }
        }
        if best_window.len() < self.request.min_visits as usize {
            return None;
        }
        let second_sum: i64 =
            best_window.clone().map(|index| i64::from(get_second(directed_checkpoint, index))).sum();
        best_window.clone().for_each(|index| directed_checkpoint[wrap(index)].is_tested = true);
        Some((second_sum / best_window.len() as i64) as i32 % SECONDS_PER_DAY)
    }

    /// Tests every regular series among the unassigned passes around the time of day `second`.
    fn test_window(&mut self, passes: &[Pass], background: Background, second: i32) {
        let recurrence = self.request.recurrence;
        let min_visits = self.request.min_visits as usize;
        let mut checkpoint = u32::MAX;
        let mut visits = std::mem::take(&mut self.visits);
        visits.clear();
        for pass in &mut self.directed_checkpoint {
            pass.visit = pass.time.align_to(second);
            if !pass.is_assigned && pass.visit.delay_seconds.abs() <= recurrence.max_delay_seconds() {
                visits.push(pass.visit);
                checkpoint = checkpoint.min(passes[pass.pass_index as usize].checkpoint);
            }
        }
        visits.sort_unstable_by_key(|visit| {
            i64::from(visit.date) << 32 | i64::from(visit.delay_seconds + SECONDS_PER_DAY)
        });
        visits.dedup_by_key(|visit| visit.date);
        if let [first, .., last] = visits[..] {
            self.reporting_dates.load_dates(
                self.context.calendar,
                checkpoint,
                second,
                first.date..last.date + 1,
            );
        }
        while visits.len() >= min_visits {
            let search = PeriodSearch {
                cycle: recurrence.cycle,
                regularity: self.request.regularity,
                reporting_dates: &self.reporting_dates,
            };
            let Some((weekdays, range)) = search.find_series(&visits) else {
                let range = search.find_longest_uninterrupted(&visits);
                visits.drain(range);
                continue;
            };
            let start = self.found.visits.len();
            self.found.visits.extend(visits.extract_if(range, |visit| weekdays.contains_date(visit.date)));
            if self.test_series(passes, background, second, weekdays, start).is_none() {
                self.found.visits.truncate(start);
            }
        }
        self.visits = visits;
    }

    /// Adds a habit for the visits from index `start` of `self.found.visits`, if they are significant.
    fn test_series(
        &mut self,
        passes: &[Pass],
        background: Background,
        second: i32,
        weekdays: Weekdays,
        start: usize,
    ) -> Option<()> {
        let series = &self.found.visits[start..];
        if series.len() < self.request.min_visits as usize {
            return None;
        }
        let dates = series.first()?.date..=series.last()?.date;
        let max_delay_seconds = self.request.recurrence.max_delay_seconds();
        // Repeated reads of one visit are one trial.
        let mut trial_count = series.len();
        self.members.clear();
        for (index, &DirectedCheckpointPass { visit, is_assigned, .. }) in
            self.directed_checkpoint.iter().enumerate()
        {
            if dates.contains(&visit.date) && weekdays.contains_date(visit.date) {
                if !is_assigned && visit.delay_seconds.abs() <= max_delay_seconds {
                    self.members.push(index);
                } else {
                    trial_count += 1;
                }
            }
        }
        let pass_count = self.directed_checkpoint.len() - (self.members.len() - series.len());
        if trial_count > MAX_PASSES_PER_VISIT * series.len() {
            return None;
        }
        let mut members =
            self.members.iter().map(|&index| &passes[self.directed_checkpoint[index].pass_index as usize]);
        let anchor = members.clone().min_by_key(|pass| (pass.instant, pass.checkpoint, pass.direction))?;
        let significance = match background {
            Background::Observed => {
                let (profile, site_profile) = self.context.profiles.get(anchor)?;
                let estimate = |half_width_seconds| {
                    profile.estimate_probability(site_profile, second, half_width_seconds)
                };
                self.compute_significance(series, trial_count, pass_count, estimate)
            }
            Background::Uniform { day_seconds } => {
                let estimate =
                    |half_width_seconds: i32| f64::from(2 * half_width_seconds) / f64::from(day_seconds);
                self.compute_significance(series, trial_count, pass_count, estimate)
            }
        };
        if significance < self.request.min_significance || !members.any(|pass| self.context.is_in_class(pass))
        {
            return None;
        }

        let checkpoints = &mut self.found.checkpoints;
        let checkpoints_start = checkpoints.len();
        checkpoints.push(anchor.checkpoint);
        for &index in &self.members {
            let pass = &mut self.directed_checkpoint[index];
            pass.is_assigned = true;
            pass.is_tested = true;
            let checkpoint = passes[pass.pass_index as usize].checkpoint;
            if !checkpoints[checkpoints_start..].contains(&checkpoint) {
                checkpoints.push(checkpoint);
            }
        }
        checkpoints[checkpoints_start + 1..].sort_unstable();
        self.found.habits.push(LocalHabit {
            checkpoints: checkpoints_start..checkpoints.len(),
            direction: anchor.direction,
            directed_checkpoint_number: self.context.get_directed_checkpoint_number(anchor),
            second,
            weekdays,
            visits: start..self.found.visits.len(),
            significance,
        });
        Some(())
    }

    /// Scores `series` by the expected number of equally punctual series among `pass_count` passes at
    /// random times, of which `trial_count` lie on the series' weekdays within its period.
    fn compute_significance(
        &self,
        series: &[Visit],
        trial_count: usize,
        pass_count: usize,
        estimate_probability: impl Fn(i32) -> f64,
    ) -> Significance {
        // Any pass could have anchored the window, and the period and weekdays were chosen to fit.
        let test_count = pass_count as f64 * pass_count as f64 / trial_count as f64;
        let mut expected_count = f64::INFINITY;
        for thirds in HALF_WIDTH_THIRDS {
            let half_width_seconds =
                (self.request.recurrence.radius_seconds * thirds / 3).max(self.request.resolution_seconds);
            let hit_count =
                series.iter().filter(|visit| visit.delay_seconds.abs() <= half_width_seconds).count() as u32;
            if hit_count >= self.request.min_visits {
                let tail = compute_binomial_tail(
                    hit_count - 1,
                    trial_count as u32 - 1,
                    estimate_probability(half_width_seconds),
                );
                expected_count = expected_count.min(test_count * tail);
            }
            if expected_count <= Significance::MIN_EXPECTED_COUNT {
                break;
            }
        }
        Significance::from_expected_count(expected_count)
    }
}
