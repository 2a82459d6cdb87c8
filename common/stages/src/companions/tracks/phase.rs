//! The phase in which each site finds the pairs that move together in its own fixes.

use std::collections::BTreeMap;
use std::ops::Range;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::sweep::{self, ProximityRules, TICKS_PER_DURATION, Track};
use crate::companions::pair::Pair;
use crate::companions::plate_lookup::get_disclosure;
use myrmex_engine::{
    Disclosure, Partition, Partitioning, Phase, PrivacyLimits, ReadBudget, SiteCatalog, TripRounding,
    merge_sorted,
};
use myrmex_model::record::Fix;
use myrmex_model::time::{DAY, Instant, MILLISECOND};
use myrmex_model::track::CoordinateSystem;
use myrmex_model::vehicle::Pseudonym;
use myrmex_model::{Error, Result};

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct ProximityRequest {
    pub rules: ProximityRules,
    pub min_near_fraction: f64,
    pub target_vehicle: Option<Pseudonym>,
}

/// An interval of proximity as it leaves its site. It holds no position.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Interval {
    /// The first tick and the one after the last.
    pub ticks: [i64; 2],
    pub utc_offset_minutes: Option<i16>,
    pub moving_tick_count: u64,
    /// Summed over those ticks.
    pub distance_sum_cm: u64,
}

pub type IntervalsByPair = BTreeMap<Pair, Vec<Interval>>;

/// Returns the first tick at or after `instant`.
fn find_next_tick(instant: Instant, rules: &ProximityRules) -> i64 {
    (instant - MILLISECOND).div_euclid(rules.tick_length) + 1
}

fn find_pair_intervals(
    request: &ProximityRequest,
    partition: &Partition<'_>,
    fixes: &[Fix],
) -> IntervalsByPair {
    let rules = &request.rules;
    let coordinate_system = CoordinateSystem::from_record_kind(partition.site.kind);
    let mut vehicle_indexes = HashMap::default();
    let mut tracks = Vec::<Track>::new();
    let mut vehicles = Vec::new();
    for fix in fixes {
        let index = *vehicle_indexes.entry(partition.get_vehicle(fix)).or_insert_with_key(|&vehicle| {
            vehicles.push(vehicle);
            tracks.push(Track::default());
            tracks.len() - 1
        });
        tracks[index].0.push((fix.instant, coordinate_system.to_cartesian([fix.x, fix.y])));
    }
    let instants = partition.get_owned_instants();
    let owned_ticks = find_next_tick(instants.start, rules)..find_next_tick(instants.end, rules);
    let clip_to_owned =
        |ticks: Range<i64>| ticks.start.max(owned_ticks.start)..ticks.end.min(owned_ticks.end);
    let count_covered_ticks = |track: &Track| {
        track.list_covered_ticks(rules).map(|ticks| clip_to_owned(ticks).count()).sum::<usize>()
    };

    let mut intervals = sweep::find_intervals(&tracks, &owned_ticks, rules);
    let mut by_pair = IntervalsByPair::new();
    intervals.retain(|interval| interval.owned_tick_count > 0);
    for intervals in intervals.chunk_by(|a, b| a.vehicles == b.vehicles) {
        let [a, b] = intervals[0].vehicles.map(|index| index as usize);
        let has_min_near_fraction = || {
            let max_covered_count = count_covered_ticks(&tracks[a]).max(count_covered_ticks(&tracks[b]));
            sweep::count_near_ticks(&tracks[a], &tracks[b], &owned_ticks, rules) as f64
                >= request.min_near_fraction * max_covered_count as f64
        };
        let pair = Pair::new(vehicles[a], vehicles[b]);
        if request.target_vehicle.is_none_or(|target_vehicle| pair.0.contains(&target_vehicle))
            && (request.min_near_fraction == 0.0 || has_min_near_fraction())
        {
            let pair_intervals = intervals.iter().map(|interval| {
                let ticks = clip_to_owned(interval.ticks.clone());
                let fix_index = fixes
                    .partition_point(|fix| fix.instant < rules.get_tick_instant(ticks.start))
                    .min(fixes.len() - 1);
                Interval {
                    ticks: [ticks.start, ticks.end],
                    utc_offset_minutes: partition
                        .site
                        .has_zone
                        .then_some(fixes[fix_index].utc_offset_minutes),
                    moving_tick_count: interval.owned_tick_count,
                    distance_sum_cm: (100.0 * interval.owned_distance_sum_metres) as u64,
                }
            });
            by_pair.insert(pair, pair_intervals.collect());
        }
    }
    by_pair
}

/// Extends one pair's sorted `intervals` to whole steps of `rounding`, and merges those that then overlap.
fn round_intervals(intervals: &mut Vec<Interval>, rules: &ProximityRules, rounding: TripRounding) {
    for interval in intervals.iter_mut() {
        let ends = [interval.ticks[0], interval.ticks[1] - 1].map(|tick| rules.get_tick_instant(tick));
        if let Some(ends) = rounding.widen_interval(ends, interval.utc_offset_minutes.unwrap_or(0)) {
            interval.ticks = ends.map(|instant| find_next_tick(instant, rules));
        }
    }
    intervals.dedup_by(|later, earlier| {
        let is_overlapping = later.ticks[0] < earlier.ticks[1];
        if is_overlapping {
            earlier.ticks[1] = earlier.ticks[1].max(later.ticks[1]);
            earlier.moving_tick_count += later.moving_tick_count;
            earlier.distance_sum_cm += later.distance_sum_cm;
        }
        is_overlapping
    });
}

pub struct ProximityPhase;

impl Phase for ProximityPhase {
    const NAME: &str = "spells";
    const DISCLOSURE: Disclosure = Disclosure::VehicleSummaries;
    type Broadcast = ProximityRequest;
    type Partial = IntervalsByPair;
    type State = ();

    /// The overlap covers a whole `--duration`, with breaks, of an interval that starts at a partition boundary.
    fn get_partitioning(ProximityRequest { rules, .. }: &ProximityRequest) -> Partitioning {
        Partitioning::ByTime {
            overlap: rules.tick_length.saturating_mul(3 * TICKS_PER_DURATION).saturating_add(rules.max_gap),
        }
    }

    fn get_disclosure(request: &ProximityRequest) -> Disclosure {
        get_disclosure(request.target_vehicle)
    }

    fn get_audited_vehicles(request: &ProximityRequest) -> Vec<Pseudonym> {
        request.target_vehicle.into_iter().collect()
    }

    fn map(request: &ProximityRequest, partition: &Partition<'_>, (): &mut ()) -> Result<IntervalsByPair> {
        if !(MILLISECOND..=DAY).contains(&request.rules.tick_length) {
            return Err(Error::Malformed(format!(
                "tick_ms must lie between 1 and {}, but is {}",
                DAY.as_millis(),
                request.rules.tick_length.as_millis()
            )));
        }
        let mut by_pair = IntervalsByPair::new();
        partition.scan_fixes(|fixes| by_pair = find_pair_intervals(request, partition, fixes))?;
        Ok(by_pair)
    }

    fn combine(into: &mut IntervalsByPair, other: IntervalsByPair) {
        other
            .into_iter()
            .for_each(|(pair, pair_intervals)| merge_sorted(into.entry(pair).or_default(), pair_intervals));
    }

    fn apply_limits(
        request: &ProximityRequest,
        partial: &mut IntervalsByPair,
        _: &SiteCatalog,
        limits: &PrivacyLimits,
        _: &ReadBudget,
    ) {
        // A search for one vehicle is a reveal.
        if request.target_vehicle.is_none() {
            let rounding = TripRounding::from_limits(limits);
            partial.values_mut().for_each(|intervals| round_intervals(intervals, &request.rules, rounding));
        }
    }
}
