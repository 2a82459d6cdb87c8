//! Joins the habits that all sites sent for one vehicle into routines.
//!
//! Habits belong to one trip if they are close in time and occur on the same dates. Alternative places,
//! such as two stations that a rider starts from on different dates, therefore never share a route.

use std::cmp::Reverse;

use super::active_period::ReportingDates;
use super::habit::{Habit, OVERNIGHT_END_SECOND, VehicleHabits};
use super::habit_request::HabitRequest;
use super::routine::{DirectedCheckpoint, Itinerary, Routine, Stop};
use super::schedule::{ActivePeriod, MIN_WEEKDAY_OVERLAP};
use crate::shared::calendar::ReportingCalendar;
use myrmex_model::statistics::find_upper_median;
use myrmex_model::time::{SECONDS_PER_DAY, Weekdays};
use myrmex_model::vehicle::Pseudonym;
use myrmex_model::{Error, Result};

/// A habit, placed on a time axis that continues past midnight.
struct Node<'a> {
    habit: &'a Habit,
    /// The same place at the same time, as other sites saw it.
    duplicates: Vec<&'a Habit>,
    directed_checkpoint: DirectedCheckpoint,
    second: i32,
    weekdays: Weekdays,
    period: ActivePeriod,
    /// The index of the first word of its date set in [`VehicleNodes::date_words`].
    date_set: usize,
    visit_count: u32,
    /// The index of the source habit. An overnight habit yields two nodes with the same `habit_index`.
    habit_index: usize,
    site_index: usize,
}

struct VehicleNodes<'a> {
    /// Sorted by time.
    nodes: Vec<Node<'a>>,
    date_words: Vec<u64>,
    words_per_set: usize,
}

impl VehicleNodes<'_> {
    fn get_dates(&self, node: &Node<'_>) -> &[u64] {
        &self.date_words[node.date_set..][..self.words_per_set]
    }

    fn count_common_dates(&self, left: &Node<'_>, right: &Node<'_>) -> u32 {
        self.get_dates(left)
            .iter()
            .zip(self.get_dates(right))
            .map(|(left, right)| (left & right).count_ones())
            .sum()
    }

    /// Counts the dates that two of `stops` have, or those of the only stop.
    fn count_trips(&self, stops: &[&Node<'_>]) -> u32 {
        let count_word = |word: usize| {
            let mut seen_once = if stops.len() == 1 { u64::MAX } else { 0 };
            let mut seen_twice = 0;
            for stop in stops {
                seen_twice |= seen_once & self.get_dates(stop)[word];
                seen_once |= self.get_dates(stop)[word];
            }
            seen_twice.count_ones()
        };
        (0..self.words_per_set).map(count_word).sum()
    }

    /// Whether the mean times of `first` and `last` show the direction of the trips that include both.
    ///
    /// Each mean covers other dates too. The mean of a fraction f of some values differs from the mean of
    /// all by at most σ·√((1 − f) / f). The few dates that missed reads remove are random, and two standard errors
    /// bound their effect. One site has corrected its own habits' means for the dates.
    fn is_order_certain(&self, first: &Node<'_>, last: &Node<'_>) -> bool {
        /// No trip between two places is shorter.
        const MIN_TRIP_SECONDS: f32 = 120.0;
        /// A duration this many standard deviations above zero is positive on three dates in four.
        const MIN_DURATION_DEVIATIONS: f32 = 0.7;
        let common_count = self.count_common_dates(first, last).max(1) as f32;
        let compute_max_bias = |node: &Node<'_>| {
            let fraction = (common_count / node.visit_count as f32).min(1.0);
            let worst_case = (1.0 / fraction - 1.0).sqrt();
            let scale =
                if fraction >= 0.75 { (2.0 / (node.visit_count as f32).sqrt()).min(1.0) } else { 1.0 };
            let is_corrected = first.site_index == last.site_index;
            if is_corrected {
                0.0
            } else {
                60.0 * f32::from(node.habit.deviation_minutes) * worst_case * scale
            }
        };
        let duration = (last.second - first.second) as f32;
        let duration_deviation =
            60.0 * (f32::from(first.habit.residual_minutes) + f32::from(last.habit.residual_minutes));
        duration + MIN_TRIP_SECONDS >= compute_max_bias(first).max(compute_max_bias(last))
            && duration >= MIN_DURATION_DEVIATIONS * duration_deviation
    }
}

pub struct RoutineAssembler<'a> {
    request: &'a HabitRequest,
    calendar: &'a ReportingCalendar,
    direction_count: usize,
}

impl<'a> RoutineAssembler<'a> {
    pub fn new(request: &'a HabitRequest, calendar: &'a ReportingCalendar, direction_count: usize) -> Self {
        Self { request, calendar, direction_count }
    }

    /// `sites` holds the habits of one vehicle. The habit with the most visits seeds the first routine.
    pub fn assemble_routines(&self, sites: &[VehicleHabits]) -> Result<Vec<Routine>> {
        let vehicle = self.decode_nodes(sites)?;
        let nodes = &vehicle.nodes;
        // Of the two nodes of an overnight habit, the one further from the ends of the axis is the seed.
        let seed_times = OVERNIGHT_END_SECOND / 2..SECONDS_PER_DAY + OVERNIGHT_END_SECOND / 2;
        let mut seeds: Vec<usize> =
            (0..nodes.len()).filter(|&index| seed_times.contains(&nodes[index].second)).collect();
        seeds.sort_by_key(|&index| Reverse(nodes[index].visit_count));
        let mut is_used = vec![false; sites.iter().map(|site| site.habits.len()).sum()];
        let mut reporting_dates = ReportingDates::default();
        let mut routines = Vec::new();
        for seed in seeds {
            if is_used[nodes[seed].habit_index] {
                continue;
            }
            let mut stops = self.collect_stops(&vehicle, seed, |node| !is_used[node.habit_index]);
            let mut significances: Vec<_> = stops.iter().map(|stop| stop.habit.significance).collect();
            let significance = find_upper_median(&mut significances).expect("the stops include the seed");
            stops.iter().for_each(|stop| is_used[stop.habit_index] = true);
            // An alternative start or end shares its other stop with a routine that has been built.
            if stops.len() == 1 {
                let extended = self.collect_stops(&vehicle, seed, |_| true);
                stops = if extended.len() == 2 { extended } else { stops };
            }
            stops.sort_by_key(|stop| (stop.directed_checkpoint, stop.second));
            stops.dedup_by_key(|stop| stop.directed_checkpoint);
            stops.sort_by_key(|stop| stop.second);
            let is_directed = stops.iter().any(|stop| stop.directed_checkpoint.is_directed());
            let (mut itinerary, missed_trip_counts) =
                self.build_itinerary(&vehicle, &stops, &mut reporting_dates);
            itinerary.is_ordered = is_directed || vehicle.is_order_certain(stops[0], stops[stops.len() - 1]);
            routines.push(Routine {
                vehicle: Pseudonym(sites[0].id),
                itinerary,
                significance,
                missed_trip_counts,
            });
        }
        Ok(routines)
    }

    fn validate_habits(&self, site: &VehicleHabits) -> Result<()> {
        let request = self.request;
        let date_span = request.dates.last().map_or(0, |last_date| last_date - request.get_first_date());
        let is_valid = |habit: &Habit| {
            let ActivePeriod { first_date, last_date } = habit.period;
            habit
                .other_checkpoints
                .iter()
                .chain([&habit.checkpoint])
                .all(|&index| (index as usize) < request.place_by_checkpoint.len())
                && habit.direction.is_none_or(|index| usize::from(index) < self.direction_count)
                && habit.second() < SECONDS_PER_DAY
                && (1..=Weekdays::ALL.0).contains(&habit.weekdays.0)
                && (-2..=last_date).contains(&first_date)
                && last_date <= date_span + 2
        };
        let set_count: usize = site.habits.iter().map(Habit::count_date_sets).sum();
        if let Some(habit) = site.habits.iter().find(|habit| !is_valid(habit)) {
            let Habit { checkpoint, direction, weekdays, period, .. } = habit;
            return Err(Error::Malformed(format!(
                "a habit is outside the job's range: checkpoint {checkpoint}, direction {direction:?}, second {}, {weekdays:?}, {period:?}",
                habit.second()
            )));
        }
        let expected_length = set_count * request.get_date_set_length();
        if site.date_sets.len() != expected_length {
            return Err(Error::Malformed(format!(
                "date_sets has length {}, but the habits require {expected_length}",
                site.date_sets.len()
            )));
        }
        Ok(())
    }

    fn decode_nodes<'h>(&self, sites: &'h [VehicleHabits]) -> Result<VehicleNodes<'h>> {
        let set_length = self.request.get_date_set_length();
        let words_per_set = set_length.div_ceil(8);
        let habit_count = sites.iter().map(|site| site.habits.len()).sum();
        let mut nodes = Vec::with_capacity(habit_count);
        let mut date_words = Vec::with_capacity(habit_count * words_per_set);
        let mut habit_indexes = 0..;
        for (site_index, site) in sites.iter().enumerate() {
            self.validate_habits(site)?;
            let site_start = date_words.len();
            let mut encoded_sets = site.date_sets.chunks(set_length);
            for (habit, habit_index) in site.habits.iter().zip(&mut habit_indexes) {
                for (days_earlier, encoded) in (0..habit.count_date_sets() as i32).zip(&mut encoded_sets) {
                    let date_set = date_words.len();
                    for bytes in encoded.chunks(8) {
                        let difference = bytes.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte));
                        let previous = if date_set > site_start {
                            date_words[date_words.len() - words_per_set]
                        } else {
                            0
                        };
                        date_words.push(previous ^ difference);
                    }
                    nodes.push(Node {
                        habit,
                        duplicates: Vec::new(),
                        directed_checkpoint: DirectedCheckpoint {
                            place: self.request.place_by_checkpoint[habit.checkpoint as usize],
                            direction: habit.direction,
                        },
                        second: habit.second() + days_earlier * SECONDS_PER_DAY,
                        weekdays: habit.weekdays.rotate_days(-days_earlier),
                        period: habit.period.shift_days(self.request.get_first_date() - days_earlier),
                        date_set,
                        visit_count: date_words[date_set..].iter().map(|word: &u64| word.count_ones()).sum(),
                        habit_index,
                        site_index,
                    });
                }
            }
        }
        let mut vehicle = VehicleNodes { nodes, date_words, words_per_set };
        self.merge_duplicates(&mut vehicle);
        vehicle.nodes.sort_by_key(|node| (node.second, node.directed_checkpoint));
        Ok(vehicle)
    }

    /// Merges the habits that several sites found at one place, each at its own checkpoint.
    fn merge_duplicates(&self, vehicle: &mut VehicleNodes<'_>) {
        let VehicleNodes { nodes, date_words, words_per_set } = vehicle;
        nodes.sort_by_key(|node| (node.directed_checkpoint, node.second));
        nodes.dedup_by(|node, kept| {
            let is_duplicate = node.directed_checkpoint == kept.directed_checkpoint
                && node.second - kept.second <= self.request.recurrence.radius_seconds
                && node.weekdays.compute_overlap(kept.weekdays) >= MIN_WEEKDAY_OVERLAP
                && node.period.compute_intersection(kept.period).day_count() > 0;
            if is_duplicate {
                if node.visit_count > kept.visit_count {
                    std::mem::swap(node, kept);
                }
                for word in 0..*words_per_set {
                    date_words[kept.date_set + word] |= date_words[node.date_set + word];
                }
                kept.visit_count =
                    date_words[kept.date_set..][..*words_per_set].iter().map(|word| word.count_ones()).sum();
                kept.period.first_date = kept.period.first_date.min(node.period.first_date);
                kept.period.last_date = kept.period.last_date.max(node.period.last_date);
                kept.duplicates.push(node.habit);
                kept.duplicates.append(&mut node.duplicates);
            }
            is_duplicate
        });
    }

    /// Returns the seed and the available nodes that continue its trip, in either direction.
    fn collect_stops<'v, 'h>(
        &self,
        vehicle: &'v VehicleNodes<'h>,
        seed_index: usize,
        is_available: impl Fn(&Node<'h>) -> bool,
    ) -> Vec<&'v Node<'h>> {
        let seed = &vehicle.nodes[seed_index];
        let is_on_seed_dates =
            |node: &Node<'h>| 2 * vehicle.count_common_dates(node, seed) >= seed.visit_count;
        let mut stops = vec![seed];
        let mut extend = |neighbours: &mut dyn Iterator<Item = &'v Node<'h>>| {
            let mut edge_second = seed.second;
            for node in neighbours {
                if (node.second - edge_second).abs() > self.request.trip_gap_seconds {
                    break;
                }
                if node.habit_index != seed.habit_index && is_available(node) && is_on_seed_dates(node) {
                    stops.push(node);
                    edge_second = node.second;
                }
            }
        };
        extend(&mut vehicle.nodes[seed_index + 1..].iter());
        extend(&mut vehicle.nodes[..seed_index].iter().rev());

        // Of two stops that share less than half of the dates that independent misses would leave them,
        // the one with more visits stays.
        stops[1..].sort_by_key(|stop| Reverse(stop.visit_count));
        let mut kept_count = 1;
        for index in 1..stops.len() {
            let node = stops[index];
            let is_compatible = |kept: &&Node<'h>| {
                let scaled_common =
                    2 * u64::from(vehicle.count_common_dates(node, kept)) * u64::from(seed.visit_count);
                scaled_common >= u64::from(node.visit_count) * u64::from(kept.visit_count)
            };
            if stops[1..kept_count].iter().all(is_compatible) {
                stops[kept_count] = node;
                kept_count += 1;
            }
        }
        stops.truncate(kept_count);
        stops
    }

    /// Returns the itinerary through `nodes`, and the numbers of possible trips before and after its period.
    fn build_itinerary(
        &self,
        vehicle: &VehicleNodes<'_>,
        nodes: &[&Node<'_>],
        reporting_dates: &mut ReportingDates,
    ) -> (Itinerary, [u32; 2]) {
        // A trip needs two stops, so it is possible only when the second most visited one reports.
        let mut by_visits = nodes.to_vec();
        by_visits.sort_by_key(|node| Reverse(node.visit_count));
        let reference = by_visits[1.min(nodes.len() - 1)];
        // Missed reads remove a weekday from a habit far more often than chance adds one.
        let weekdays = Weekdays::find_common(nodes.iter().map(|node| node.weekdays), nodes.len() / 3 + 1);
        let weekdays =
            if nodes.len() <= 2 || weekdays.count_days() == 0 { reference.weekdays } else { weekdays };
        let period = ActivePeriod::find_shared(nodes.iter().map(|node| node.period));
        let stops = nodes.iter().map(|node| Stop {
            offset_seconds: node.second,
            directed_checkpoint: node.directed_checkpoint,
            checkpoint: node.habit.checkpoint,
            visit_count: node.visit_count,
        });
        let mut itinerary = Itinerary::new(stops.collect(), weekdays, period);
        for node in nodes {
            let habits = node.duplicates.iter().chain([&node.habit]);
            let checkpoints =
                habits.flat_map(|habit| habit.other_checkpoints.iter().chain([&habit.checkpoint]));
            itinerary
                .other_checkpoints
                .extend(checkpoints.filter(|&&checkpoint| checkpoint != node.habit.checkpoint));
        }
        itinerary.other_checkpoints.sort_unstable();
        itinerary.other_checkpoints.dedup();

        let start_date = self.request.get_first_date();
        let end_date = self.request.dates.last().map_or(0, |last_date| last_date + 1);
        reporting_dates.load_dates(
            self.calendar,
            reference.habit.checkpoint,
            reference.second,
            start_date..end_date,
        );
        itinerary.trip_count = vehicle.count_trips(nodes);
        itinerary.possible_trip_count =
            reporting_dates.count_dates(weekdays, period.dates()).max(itinerary.trip_count);
        let outside = [start_date..period.first_date, period.last_date + 1..end_date];
        (itinerary, outside.map(|dates| reporting_dates.count_dates(weekdays, dates)))
    }
}
