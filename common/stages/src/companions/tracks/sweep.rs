//! Resamples a partition's fixes at common ticks, and finds the intervals in which two vehicles move together.
//!
//! The pair search sorts points by grid cell and does not use `PointIndex`: all points move at every tick,
//! so a tree would be allocated and built again each time.

use std::ops::Range;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use myrmex_model::geometry::Cartesian;
use myrmex_model::time::{Duration, Instant, MILLISECOND};
use myrmex_model::track::CoordinateSystem;

/// Positions are compared this many times within `--duration`.
pub const TICKS_PER_DURATION: i64 = 10;

/// An interval continues through a separation of at most this many ticks.
const MAX_BREAK_TICKS: i64 = TICKS_PER_DURATION / 2;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct ProximityRules {
    pub max_distance_metres: f64,
    pub tick_length: Duration,
    pub max_gap: Duration,
    pub min_metres_per_ms: f64,
}

impl ProximityRules {
    pub fn get_tick_instant(&self, tick: i64) -> Instant {
        Instant::EPOCH + tick * self.tick_length
    }
}

/// One vehicle's instants and positions, in order.
#[derive(Default)]
pub struct Track(pub Vec<(Instant, Cartesian)>);

impl Track {
    /// Interpolates linearly between two fixes. Outside the track, returns its nearest end.
    fn interpolate_position(&self, instant: Instant) -> (Instant, Cartesian) {
        let after = self.0.partition_point(|fix| fix.0 < instant).min(self.0.len() - 1);
        let (start, from) = self.0[after.saturating_sub(1)];
        let (end, to) = self.0[after];
        if end <= instant || after == 0 {
            return (end, to);
        }
        // Over a gap of minutes, the chord stays near enough to the ground.
        let fraction = (instant - start).div_duration_f64(end - start);
        (instant, CoordinateSystem::Planar.interpolate_point(from, to, fraction))
    }

    /// Measures speed over a whole `--duration`, which averages out short stops and receiver jitter.
    fn is_moving(&self, instant: Instant, rules: &ProximityRules) -> bool {
        let half = rules.tick_length * TICKS_PER_DURATION / 2;
        let [(start, from), (_, position), (end, to)] =
            [-half, Duration::ZERO, half].map(|offset| self.interpolate_position(instant + offset));
        let metres =
            from.compute_distance(to).max(from.compute_distance(position)).max(position.compute_distance(to));
        metres >= rules.min_metres_per_ms * (end - start).max(half).as_millis_f64()
    }

    /// The ticks at which its position is known.
    pub fn list_covered_ticks(&self, rules: &ProximityRules) -> impl Iterator<Item = Range<i64>> {
        let runs = self.0.chunk_by(|a, b| b.0 - a.0 <= rules.max_gap);
        let ticks = runs.map(|run| {
            (run[0].0 - MILLISECOND).div_euclid(rules.tick_length) + 1
                ..run[run.len() - 1].0.div_euclid(rules.tick_length) + 1
        });
        ticks.filter(|ticks| !ticks.is_empty())
    }
}

/// A range of ticks in which two vehicles are within the distance, apart from short breaks.
#[derive(Clone, Debug, PartialEq)]
pub struct ProximityInterval {
    pub vehicles: [u32; 2],
    pub ticks: Range<i64>,
    /// The ticks at which both were moving.
    moving_tick_count: i64,
    /// Counts only the ticks that the partition owns.
    pub owned_tick_count: u64,
    pub owned_distance_sum_metres: f64,
}

/// Returns the intervals with at least `--duration` of joint movement.
pub fn find_intervals(
    tracks: &[Track],
    owned_ticks: &Range<i64>,
    rules: &ProximityRules,
) -> Vec<ProximityInterval> {
    let runs = tracks
        .iter()
        .zip(0u32..)
        .flat_map(|(track, vehicle)| track.list_covered_ticks(rules).map(move |ticks| (ticks, vehicle)));
    let mut pending: Vec<(Range<i64>, u32)> = runs.collect();
    pending.sort_unstable_by_key(|(ticks, vehicle)| (-ticks.start, *vehicle));
    let mut active = Vec::new();
    let mut points = Vec::new();
    let mut open = HashMap::<[u32; 2], ProximityInterval>::default();
    let mut closed = Vec::new();
    let mut tick = i64::MIN;
    let is_long = |interval: &ProximityInterval| interval.moving_tick_count >= TICKS_PER_DURATION;
    loop {
        tick += 1;
        active.retain(|(ticks, _): &(Range<i64>, u32)| ticks.end > tick);
        if active.is_empty() {
            let Some((next, _)) = pending.last() else { break };
            tick = next.start;
        }
        active.extend(std::iter::from_fn(|| pending.pop_if(|(ticks, _)| ticks.start <= tick)));
        let instant = rules.get_tick_instant(tick);
        let moving = active.iter().filter(|(_, vehicle)| tracks[*vehicle as usize].is_moving(instant, rules));
        points.clear();
        points.extend(moving.map(|&(_, vehicle)| {
            GridPoint::new(
                vehicle,
                tracks[vehicle as usize].interpolate_position(instant).1,
                rules.max_distance_metres,
            )
        }));
        closed.extend(
            open.extract_if(|_, interval| tick - interval.ticks.end > MAX_BREAK_TICKS)
                .map(|(_, interval)| interval)
                .filter(is_long),
        );
        for_each_pair(&mut points, rules.max_distance_metres, |vehicles, metres| {
            let new = ProximityInterval {
                vehicles,
                ticks: tick..tick,
                moving_tick_count: 0,
                owned_tick_count: 0,
                owned_distance_sum_metres: 0.0,
            };
            let interval = open.entry(vehicles).or_insert(new);
            interval.ticks.end = tick + 1;
            interval.moving_tick_count += 1;
            if owned_ticks.contains(&tick) {
                interval.owned_tick_count += 1;
                interval.owned_distance_sum_metres += metres;
            }
        });
    }
    closed.extend(open.into_values().filter(is_long));
    closed.sort_unstable_by_key(|interval| (interval.vehicles, interval.ticks.start));
    closed
}

#[derive(Clone, Copy)]
struct GridPoint {
    cell: [i64; 3],
    vehicle: u32,
    position: Cartesian,
}

impl GridPoint {
    fn new(vehicle: u32, position: Cartesian, cell_metres: f64) -> Self {
        Self {
            cell: position.0.map(|axis| (axis / cell_metres).floor().clamp(-1e18, 1e18) as i64),
            vehicle,
            position,
        }
    }
}

/// Visits each two points within `metres`, the lower vehicle first. Points sorted by cell have the cells
/// above and below theirs in one run, so five runs hold all the neighbours that come later.
/// The side of the cells must be `metres`.
fn for_each_pair(points: &mut [GridPoint], metres: f64, mut visit: impl FnMut([u32; 2], f64)) {
    points.sort_unstable_by_key(|point| point.cell);
    let mut starts = [0; 5];
    for (index, &GridPoint { cell: [x, y, z], vehicle, position }) in points.iter().enumerate() {
        for (start, [x, y]) in
            starts.iter_mut().zip([[x, y], [x, y + 1], [x + 1, y - 1], [x + 1, y], [x + 1, y + 1]])
        {
            *start = (*start).max(index + 1);
            *start += points[*start..].iter().take_while(|point| point.cell < [x, y, z - 1]).count();
            for &GridPoint { vehicle: other, position: other_position, .. } in
                points[*start..].iter().take_while(|point| point.cell <= [x, y, z + 1])
            {
                if position.compute_distance(other_position) <= metres {
                    visit(
                        [vehicle.min(other), vehicle.max(other)],
                        position.compute_distance(other_position),
                    );
                }
            }
        }
    }
}

/// The ticks at which two vehicles were near each other, moving or not.
pub fn count_near_ticks(a: &Track, b: &Track, owned_ticks: &Range<i64>, rules: &ProximityRules) -> u64 {
    let partner_ticks: Vec<Range<i64>> = b.list_covered_ticks(rules).collect();
    let is_known = |tick: &i64| {
        partner_ticks
            .get(partner_ticks.partition_point(|ticks| ticks.end <= *tick))
            .is_some_and(|ticks| ticks.contains(tick))
    };
    let ticks =
        a.list_covered_ticks(rules).flatten().filter(|tick| owned_ticks.contains(tick)).filter(is_known);
    ticks
        .filter(|tick| {
            a.interpolate_position(rules.get_tick_instant(*tick))
                .1
                .compute_distance(b.interpolate_position(rules.get_tick_instant(*tick)).1)
                <= rules.max_distance_metres
        })
        .count() as u64
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(myrmex_model::testing::make_seeded_config())]

        #[test]
        fn the_grid_finds_what_comparing_all_points_does(positions in prop::collection::vec([-20.0..20.0, -20.0..20.0, -20.0..20.0], 0..60)) {
            let mut points: Vec<_> = positions.iter().zip(0..).map(|(&position, vehicle)| GridPoint::new(vehicle, Cartesian(position), 9.0)).collect();
            let mut actual = Vec::new();
            for_each_pair(&mut points, 9.0, |pair, _| actual.push(pair));
            actual.sort_unstable();
            let all_pairs = (0..positions.len() as u32).flat_map(|a| (a + 1..positions.len() as u32).map(move |b| [a, b]));
            let is_near = |[a, b]: &[u32; 2]| Cartesian(positions[*a as usize]).compute_distance(Cartesian(positions[*b as usize])) <= 9.0;
            prop_assert_eq!(actual, all_pairs.filter(is_near).collect::<Vec<_>>());
        }
    }
}
