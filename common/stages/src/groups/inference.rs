//! Defaults that are inferred from general properties of the data, each with its reason.

use foldhash::HashMap;

use super::routine::Routine;
use crate::shared::health::CheckpointHealth;
use myrmex_engine::InferredParameter;
use myrmex_model::format::{compute_ratio, format_count};
use myrmex_model::statistics::find_upper_median;
use myrmex_model::time::{Cycle, DAY, Duration, HOUR, MINUTE, count_days_spanned, get_weekday_index};
use myrmex_model::units::{Milliseconds, Quantity};

/// The time scale where the clocks are finer.
const DEFAULT_TIME_SCALE_MINUTES: u32 = 15;

/// If fewer of the routines than this have two places, one place makes a routine.
const MIN_MULTI_PLACE_FRACTION: f64 = 0.01;

/// Places are dense if the median time between consecutive ones is below this many seconds.
const DENSE_LEG_SECONDS: i32 = 300;

/// On a line, all legs from a place lead to one of two neighbours. A network branches if the two most common
/// successors of each place take less than this fraction of the legs.
const MIN_LINEAR_FRACTION: f64 = 0.8;

/// `dates` are the reporting dates. The cycle is a week if they cover two weeks, or repeat every weekday that
/// they have.
pub fn infer_cycle(dates: &[i32]) -> (Cycle, InferredParameter) {
    let mut weekday_counts = [0; 7];
    dates.iter().for_each(|&date| weekday_counts[get_weekday_index(date)] += 1);
    let day_count = count_days_spanned(dates);
    let (cycle, value, consequence) = if day_count >= 14 || (day_count > 7 && !weekday_counts.contains(&1)) {
        (Cycle::Week, "week", "so weekdays repeat")
    } else {
        (Cycle::Day, "day", "too few to see every weekday twice")
    };
    let reason = format!("the checkpoints report over {}, {consequence}", format_count(day_count, "day"));
    (cycle, InferredParameter { option: "cycle", value: value.into(), reason })
}

/// Returns the coarsest clock resolution of any tenth of the checkpoints, in whole minutes up to 60. Dates without
/// times give 0: no time scale suits them, and a hint says so.
pub fn select_resolution_minutes(health: &CheckpointHealth) -> u32 {
    match health.find_common_resolution(10) {
        DAY => 0,
        resolution => resolution.min(HOUR).div_euclid(MINUTE) as u32,
    }
}

/// `resolution_minutes` is zero for clocks that are finer than a minute.
pub fn infer_time_scale(resolution_minutes: u32) -> (Quantity<Milliseconds>, InferredParameter) {
    let minutes = resolution_minutes.max(DEFAULT_TIME_SCALE_MINUTES);
    let time_scale = Duration::from_minutes(minutes.into()).to_quantity();
    let reason = match resolution_minutes {
        0 => "a daily trip varies by about this much, and no coarser clock step was detected".to_owned(),
        1..DEFAULT_TIME_SCALE_MINUTES => {
            format!(
                "the coarsest clock has steps of {}, finer than a daily trip varies",
                format_count(resolution_minutes, "minute")
            )
        }
        _ => format!("the coarsest clock has steps of {}", format_count(resolution_minutes, "minute")),
    };
    (time_scale, InferredParameter { option: "time-scale", value: time_scale.to_string(), reason })
}

/// Returns the fewest places that identify a route: two, unless trips have only one, or pass many places
/// in a dense, branching network.
pub fn infer_min_places(routines: &[Routine]) -> (u32, InferredParameter) {
    let routes = routines.iter().map(|routine| &routine.itinerary.stops).filter(|stops| stops.len() > 1);
    let legs = routes.clone().flat_map(|stops| stops.windows(2));
    let route_fraction = compute_ratio(routes.clone().count() as u64, routines.len() as u64);
    let place_count =
        find_upper_median(&mut Vec::from_iter(routes.map(|stops| stops.len() as i32))).unwrap_or(0);
    let leg_seconds = find_upper_median(&mut Vec::from_iter(
        legs.clone().map(|leg| leg[1].offset_seconds - leg[0].offset_seconds),
    ))
    .unwrap_or(0);
    let linear_fraction = compute_linear_fraction(
        legs.map(|leg| [leg[0].directed_checkpoint.place, leg[1].directed_checkpoint.place]),
    );
    let typical = format!("a recurring trip passes a median of {}", format_count(place_count, "place"));
    let (min_places, reason) = if routines.is_empty() {
        (2, "no trip recurs, and two places are the fewest that have a direction".to_owned())
    } else if route_fraction < MIN_MULTI_PLACE_FRACTION {
        (1, "almost no recurring trip passes a second place".to_owned())
    } else if place_count < 3 {
        (2, typical)
    } else if leg_seconds >= DENSE_LEG_SECONDS {
        (
            2,
            format!(
                "{typical}, {} apart, so two of them are a trip",
                format_count(leg_seconds / 60, "minute")
            ),
        )
    } else if linear_fraction >= MIN_LINEAR_FRACTION {
        (2, format!("{typical} on routes that seldom branch, so two of them identify a route"))
    } else {
        (
            3,
            format!(
                "{typical}, {leg_seconds} seconds apart on roads that branch, so two of them do not identify a route"
            ),
        )
    };
    (min_places, InferredParameter { option: "min-places", value: min_places.to_string(), reason })
}

/// Returns the fraction of `legs` that lead to one of the two most common successors of their first place.
fn compute_linear_fraction(legs: impl Iterator<Item = [u32; 2]>) -> f64 {
    let mut leg_counts = HashMap::<[u32; 2], u64>::default();
    legs.for_each(|leg| *leg_counts.entry(leg).or_default() += 1);
    let mut counts: Vec<(u32, u64)> =
        leg_counts.into_iter().map(|([origin, _], count)| (origin, count)).collect();
    counts.sort_unstable();
    let by_origin = counts.chunk_by(|left, right| left.0 == right.0);
    let linear_count = by_origin.flat_map(|counts| counts.iter().rev().take(2)).map(|(_, count)| count).sum();
    compute_ratio(linear_count, counts.iter().map(|(_, count)| count).sum())
}
