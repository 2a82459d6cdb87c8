//! Converts a vehicle's local habits to the form that leaves the site: mean times and blinded date sets.

use super::habit::{Habit, TIME_STEP_SECONDS, VehicleHabits};
use super::habit_request::{DirectedCheckpointMapping, HabitRequest};
use super::habit_search::{HabitSet, LocalHabit};
use super::schedule::{ActivePeriod, Schedule};
use myrmex_model::random::SplitMix64;
use myrmex_model::time::SECONDS_PER_DAY;

#[derive(Clone, Copy, Default)]
struct Mean {
    sum: i64,
    count: u32,
}

impl Mean {
    fn from_values(values: impl Iterator<Item = i32>) -> i32 {
        let mut mean = Self::default();
        values.for_each(|value| mean.add_value(value));
        mean.get()
    }

    fn add_value(&mut self, value: i32) {
        self.sum += i64::from(value);
        self.count += 1;
    }

    /// Floating-point division gives the same quotient here, and is faster than integer division.
    fn get(self) -> i32 {
        (self.sum as f64 / f64::from(self.count.max(1))) as i32
    }
}

#[derive(Clone, Copy, Default)]
struct DelayEstimate {
    mean_seconds: i32,
    /// The standard deviation of the visits around their dates' delays.
    residual_seconds: f32,
}

fn compute_root_mean_square(values: impl ExactSizeIterator<Item = i32>) -> f32 {
    let count = values.len() as f32;
    (values.map(|value| i64::from(value).pow(2)).sum::<i64>() as f32 / count).sqrt()
}

/// Exports one vehicle after another, reusing its buffers.
pub struct HabitExporter<'a> {
    request: &'a HabitRequest,
    index_map: &'a DirectedCheckpointMapping,
    /// By date index, its bit in the current vehicle's date sets.
    date_bits: Vec<u32>,
    /// By date index, the mean delay of the current trip.
    date_means: Vec<Mean>,
    /// The same, centred.
    date_delays: Vec<i32>,
    /// By habit.
    habit_delays: Vec<DelayEstimate>,
}

impl<'a> HabitExporter<'a> {
    pub fn new(request: &'a HabitRequest, index_map: &'a DirectedCheckpointMapping) -> Self {
        Self {
            request,
            index_map,
            date_bits: Vec::new(),
            date_means: Vec::new(),
            date_delays: Vec::new(),
            habit_delays: Vec::new(),
        }
    }

    /// `secret` is the same for one vehicle at all sites, and unknown to the coordinator.
    pub fn export_habits(
        &mut self,
        found: &mut HabitSet,
        replicate: u8,
        id: u64,
        secret: u64,
    ) -> VehicleHabits {
        found.habits.sort_unstable_by_key(|habit| {
            (
                habit.second,
                found.checkpoints[habit.checkpoints.start],
                habit.direction,
                found.visits[habit.visits.start],
            )
        });
        self.habit_delays.clear();
        for trip in found
            .habits
            .chunk_by(|earlier, later| later.second - earlier.second <= self.request.trip_gap_seconds)
        {
            self.estimate_delays(trip, found);
        }
        self.shuffle_dates(secret);

        let set_length = self.request.get_date_set_length();
        let mut habits = Vec::with_capacity(found.habits.len());
        let mut date_sets = Vec::with_capacity(found.habits.len() * set_length);
        for (local, &DelayEstimate { mean_seconds: delay_seconds, residual_seconds }) in
            found.habits.iter().zip(&self.habit_delays)
        {
            let visits = &found.visits[local.visits.clone()];
            let second = (local.second + delay_seconds + TIME_STEP_SECONDS / 2).div_euclid(TIME_STEP_SECONDS)
                * TIME_STEP_SECONDS;
            let day_offset = second.div_euclid(SECONDS_PER_DAY);
            let schedule = Schedule::new(second, local.weekdays);
            let deviation =
                compute_root_mean_square(visits.iter().map(|visit| visit.delay_seconds - delay_seconds));
            let period =
                ActivePeriod { first_date: visits[0].date, last_date: visits[visits.len() - 1].date };
            let mut checkpoints = found.checkpoints[local.checkpoints.clone()]
                .iter()
                .map(|&checkpoint| self.index_map.checkpoints[checkpoint as usize]);
            let habit = Habit {
                checkpoint: checkpoints.next().unwrap_or_default(),
                other_checkpoints: checkpoints.collect(),
                direction: self.index_map.directions[usize::from(local.direction)],
                time_step: (schedule.second / TIME_STEP_SECONDS) as u16,
                deviation_minutes: (deviation / 60.0).round() as u8,
                residual_minutes: (residual_seconds / 60.0) as u8,
                weekdays: schedule.weekdays,
                period: period.shift_days(day_offset - self.request.get_first_date()),
                significance: local.significance,
            };
            for days_earlier in 0..habit.count_date_sets() as i32 {
                let start = date_sets.len();
                date_sets.resize(start + set_length, 0);
                for visit in visits {
                    if let Some(index) = self.request.find_date_index(visit.date + day_offset - days_earlier)
                    {
                        let bit = self.date_bits[index] as usize;
                        date_sets[start + bit / 8] |= 1 << (bit % 8);
                    }
                }
            }
            habits.push(habit);
        }
        for index in (set_length..date_sets.len()).rev() {
            date_sets[index] ^= date_sets[index - set_length];
        }
        VehicleHabits { replicate, id, class_concentration: None, habits, date_sets }
    }

    /// Fisher-Yates shuffle, inside-out.
    fn shuffle_dates(&mut self, secret: u64) {
        let mut random = SplitMix64::new(secret, &[]);
        self.date_bits.clear();
        for bit in 0..self.request.dates.len() {
            self.date_bits.push(bit as u32);
            self.date_bits.swap(bit, (random.sample_uniform() * (bit + 1) as f64) as usize);
        }
    }

    /// Appends the mean delay of each habit of `trip` to `self.habit_delays`.
    ///
    /// A camera that missed the vehicle on a late date would seem early, and the route would have the wrong
    /// order. So a delay is fitted as the sum of a term for the date and a term for the habit.
    fn estimate_delays(&mut self, trip: &[LocalHabit], found: &HabitSet) {
        // Index `dates.len()` stands for a date that the job does not have.
        let date_count = self.request.dates.len();
        let list_delays = |habit: &LocalHabit| {
            let visits = found.visits[habit.visits.clone()].iter();
            visits.map(|visit| {
                (self.request.find_date_index(visit.date).unwrap_or(date_count), visit.delay_seconds)
            })
        };
        let compute_mean = |habit: &LocalHabit| {
            Mean::from_values(list_delays(habit).map(|(_, delay_seconds)| delay_seconds))
        };
        if let [habit] = trip {
            self.habit_delays
                .push(DelayEstimate { mean_seconds: compute_mean(habit), residual_seconds: 0.0 });
            return;
        }
        self.date_means.clear();
        self.date_means.resize(date_count + 1, Mean::default());
        for habit in trip {
            let mean = compute_mean(habit);
            list_delays(habit)
                .for_each(|(index, delay_seconds)| self.date_means[index].add_value(delay_seconds - mean));
        }
        // The date terms are centred on their mean, so that the habits keep the trip's usual time.
        let usual_delay =
            Mean::from_values(self.date_means.iter().filter(|mean| mean.count > 0).map(|mean| mean.get()));
        self.date_delays.clear();
        self.date_delays.extend(self.date_means.iter().map(|mean| mean.get() - usual_delay));
        for habit in trip {
            let corrected =
                || list_delays(habit).map(|(index, delay_seconds)| delay_seconds - self.date_delays[index]);
            let mean = Mean::from_values(corrected());
            let residual_seconds =
                compute_root_mean_square(corrected().map(|delay_seconds| delay_seconds - mean));
            self.habit_delays.push(DelayEstimate { mean_seconds: mean, residual_seconds });
        }
    }
}
