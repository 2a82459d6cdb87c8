//! Computes each corridor's representative line and overall similarity.
//!
//! A line perpendicular to the corridor's mean direction sweeps over its segments, and the mean of its
//! intersections with them is a point of the representative line. It is evaluated at evenly spaced steps, not
//! at segment endpoints, so that the sites' sums can be added and no fix leaves a site.

use std::collections::BTreeMap;

use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::corridor::Corridor;
use super::features::{DistanceMetric, SegmentFeatures};
use super::segmentation::{Segment, SegmentationPhase};
use super::{CorridorAssignments, CorridorOptions};
use crate::shared::global_catalog::get_checked;
use myrmex_engine::{Disclosure, Job, Partition, Partitioning, Phase, VehicleCounter};
use myrmex_model::collections::merge_sorted_combining;
use myrmex_model::geometry::Cartesian;
use myrmex_model::track::{CoordinateSystem, TangentPlane};
use myrmex_model::{Error, Result};

/// Number of sweep steps along the mean segment.
const STEPS_PER_MEAN_SEGMENT: f64 = 16.0;

/// Number of steps on each side of the midpoint, for segments that extend beyond the mean segment.
const MAX_STEP_INDEX: f64 = 48.0;

/// A step yields a point only if its intersection count is at least the maximum count divided by this.
const MIN_SUPPORT_DIVISOR: u64 = 4;

/// Sums are integers, with this many units per metre or per SSIM of one.
const FIXED_POINT_SCALE: f64 = 65_536.0;

#[derive(Serialize, Deserialize)]
pub struct SweepRequest {
    means: Vec<SegmentFeatures>,
    assignments: CorridorAssignments,
    metric: DistanceMetric,
    similarity_scale: f64,
    coordinate_system: CoordinateSystem,
}

/// The sums of one corridor.
#[derive(Default, Serialize, Deserialize)]
pub struct SweepSums {
    vehicle_count: u64,
    similarity: u64,
    /// Sorted by index.
    steps: Vec<StepSums>,
}

/// The intersections of a corridor's segments with the sweep line at one step.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct StepSums {
    index: i8,
    intersection_count: u32,
    /// The sum of the offsets to the left.
    offset_sum: i64,
}

#[derive(Clone, Copy)]
struct StepAccumulator<V> {
    intersection_count: u32,
    offset_sum: i64,
    vehicles: VehicleCounter<V>,
}

/// A coordinate frame: steps along a corridor's mean direction, and metres to the left of it.
struct CorridorFrame {
    plane: TangentPlane,
    forward: [f64; 2],
    step_metres: f64,
}

impl CorridorFrame {
    fn new(mean: &SegmentFeatures, coordinate_system: CoordinateSystem) -> Self {
        let plane = TangentPlane::new(mean.get_midpoint(), coordinate_system);
        let [east, north] = plane.project_point(mean.get_endpoints()[1]);
        let half = east.hypot(north);
        let forward = if half > 0.0 { [east / half, north / half] } else { [1.0, 0.0] };
        Self { plane, forward, step_metres: (2.0 * half / STEPS_PER_MEAN_SEGMENT).max(0.01) }
    }

    fn project_point(&self, point: Cartesian) -> [f64; 2] {
        let [east, north] = self.plane.project_point(point);
        let [x, y] = self.forward;
        [(east * x + north * y) / self.step_metres, north * x - east * y]
    }

    fn unproject_point(&self, [steps, left]: [f64; 2]) -> Cartesian {
        let along = steps * self.step_metres;
        let [x, y] = self.forward;
        self.plane.unproject_point([along * x - left * y, along * y + left * x])
    }
}

pub struct SweepPhase;

impl Phase for SweepPhase {
    const NAME: &str = "sweep";
    const DISCLOSURE: Disclosure = Disclosure::Aggregates;
    type Broadcast = SweepRequest;
    type Partial = BTreeMap<u32, SweepSums>;
    type State = ();

    fn get_partitioning(_: &SweepRequest) -> Partitioning {
        Partitioning::CatalogOnly
    }

    fn map(request: &SweepRequest, partition: &Partition<'_>, (): &mut ()) -> Result<Self::Partial> {
        let segment_cache = partition.get_phase_states::<SegmentationPhase>();
        let mut clusters = request.assignments.get_site_clusters(partition)?;
        clusters.sort_by_key(|&(corridor, _)| corridor);
        let swept = clusters.par_chunk_by(|a, b| a.0 == b.0).map(|clusters| {
            let corridor = clusters[0].0;
            let members = clusters.iter().flat_map(|(_, members)| *members);
            let segments = members.map(|id| id.get_segment(segment_cache)).collect();
            Ok((
                corridor,
                sweep_corridor(
                    request,
                    &get_checked("corridor", &request.means, corridor)?,
                    segments,
                    partition.min_vehicles,
                ),
            ))
        });
        swept.collect()
    }

    fn combine(into: &mut Self::Partial, other: Self::Partial) {
        for (corridor, other_sums) in other {
            let sums = into.entry(corridor).or_default();
            sums.vehicle_count = sums.vehicle_count.saturating_add(other_sums.vehicle_count);
            sums.similarity = sums.similarity.saturating_add(other_sums.similarity);
            merge_sorted_combining(
                &mut sums.steps,
                other_sums.steps,
                |step| step.index,
                |left, right| StepSums {
                    index: left.index,
                    intersection_count: left.intersection_count.saturating_add(right.intersection_count),
                    offset_sum: left.offset_sum.wrapping_add(right.offset_sum),
                },
            );
        }
    }
}

/// Sums one site's segments of one corridor. Suppresses the corridor, or a step, with fewer than
/// `min_vehicles` vehicles.
fn sweep_corridor(
    request: &SweepRequest,
    mean: &SegmentFeatures,
    mut segments: Vec<&Segment>,
    min_vehicles: u32,
) -> SweepSums {
    let vehicles = VehicleCounter::from_unordered(segments.iter().map(|segment| segment.vehicle));
    if !vehicles.has_at_least(min_vehicles) {
        return SweepSums::default();
    }
    segments.sort_unstable_by_key(|segment| segment.vehicle);
    let frame = CorridorFrame::new(mean, request.coordinate_system);
    let mut similarity = 0;
    let empty_step =
        StepAccumulator { intersection_count: 0, offset_sum: 0, vehicles: VehicleCounter::default() };
    let mut steps = [empty_step; 2 * MAX_STEP_INDEX as usize + 1];
    for Segment { features, vehicle, .. } in segments {
        similarity +=
            (request.metric.compute_similarity(mean, features, request.similarity_scale).clamp(0.0, 1.0)
                * FIXED_POINT_SCALE) as u64;
        let [from, to] = features.get_endpoints().map(|end| frame.project_point(end));
        let slope = if to[0] == from[0] { 0.0 } else { (to[1] - from[1]) / (to[0] - from[0]) };
        let first = from[0].min(to[0]).max(-MAX_STEP_INDEX).ceil() as i32;
        for step in first..=from[0].max(to[0]).min(MAX_STEP_INDEX).floor() as i32 {
            let StepAccumulator { intersection_count, offset_sum, vehicles: step_vehicles } =
                &mut steps[(step + MAX_STEP_INDEX as i32) as usize];
            *intersection_count += 1;
            *offset_sum = offset_sum
                .wrapping_add(((from[1] + (f64::from(step) - from[0]) * slope) * FIXED_POINT_SCALE) as i64);
            step_vehicles.add_vehicle(*vehicle);
        }
    }
    let numbered = steps.iter().zip(-MAX_STEP_INDEX as i8..);
    let steps =
        numbered.filter(|(step, _)| step.vehicles.has_at_least(min_vehicles.max(1))).map(|(step, index)| {
            StepSums { index, intersection_count: step.intersection_count, offset_sum: step.offset_sum }
        });
    SweepSums { vehicle_count: vehicles.get_count().into(), similarity, steps: steps.collect() }
}

/// Runs the sweep, and sets `vehicle_count`, `similarity` and `line` of each corridor.
pub fn compute_lines(
    job: &mut Job<'_>,
    corridors: &mut [Corridor],
    assignments: &CorridorAssignments,
    options: &CorridorOptions,
    coordinate_system: CoordinateSystem,
) -> Result<()> {
    let request = SweepRequest {
        means: corridors.iter().map(|corridor| corridor.mean).collect(),
        assignments: assignments.clone(),
        metric: DistanceMetric::new(&options.weights),
        similarity_scale: options.similarity_scale.amount(),
        coordinate_system,
    };
    let sums = job.run_round::<SweepPhase>(&request)?;
    let tolerance = options.line_tolerance.map_or(options.eps.amount() / 40.0, |metres| metres.amount());
    corridors.par_iter_mut().enumerate().try_for_each(|(index, corridor)| {
        let sums = sums
            .get(&(index as u32))
            .ok_or_else(|| Error::Malformed(format!("no site sent sweep sums for corridor {index}")))?;
        let max_count = sums.steps.iter().map(|step| u64::from(step.intersection_count)).max().unwrap_or(0);
        let min_count = max_count.div_ceil(MIN_SUPPORT_DIVISOR).max(options.min_lines.max(1).into());
        let steps = sums.steps.iter().filter(|step| u64::from(step.intersection_count) >= min_count);
        let points = steps.map(|&StepSums { index: step, intersection_count, offset_sum }| {
            [step.into(), offset_sum as f64 / FIXED_POINT_SCALE / f64::from(intersection_count)]
        });
        let points = Vec::from_iter(points);
        let frame = CorridorFrame::new(&corridor.mean, coordinate_system);
        corridor.line = match points.len() {
            0 | 1 => corridor.mean.get_endpoints().into(),
            _ => simplify_line(&points, tolerance)
                .into_iter()
                .map(|point| frame.unproject_point(point))
                .collect(),
        };
        corridor.vehicle_count = sums.vehicle_count;
        corridor.similarity = sums.similarity as f64 / FIXED_POINT_SCALE;
        Ok(())
    })
}

/// Douglas-Peucker simplification: starts from both endpoints, and adds the point farthest from the line
/// while its offset exceeds `tolerance`.
fn simplify_line(points: &[[f64; 2]], tolerance: f64) -> Vec<[f64; 2]> {
    let first = points[0];
    let last = points[points.len() - 1];
    let slope = (last[1] - first[1]) / (last[0] - first[0]);
    let get_offset =
        |index: usize| (points[index][1] - first[1] - (points[index][0] - first[0]) * slope).abs();
    match (1..points.len() - 1).max_by(|&a, &b| get_offset(a).total_cmp(&get_offset(b))) {
        Some(furthest) if get_offset(furthest) > tolerance => {
            let mut line = simplify_line(&points[..=furthest], tolerance);
            line.extend(&simplify_line(&points[furthest..], tolerance)[1..]);
            line
        }
        _ => vec![first, last],
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use myrmex_model::time::LocalTime;
    use myrmex_model::vehicle::PseudonymKey;

    #[test]
    fn step_has_mean_offset_unless_below_min_vehicles() {
        let create_features = |from: f64, to: f64, y: f64| {
            SegmentFeatures::new(Cartesian([from, y, 0.0]), Cartesian([to, y, 0.0]), [0.0; 3], 0.0)
        };
        let vehicle = |name| PseudonymKey::new([0; 32]).pseudonymise_plate(name).secret;
        let segments = [("A", -250.0, 150.0, 10.0), ("A", -250.0, 50.0, 20.0), ("B", 250.0, -50.0, 60.0)]
            .map(|(name, from, to, y)| Segment {
                start: LocalTime::EPOCH,
                features: create_features(from, to, y),
                vehicle: vehicle(name),
            });
        let request = SweepRequest {
            means: Vec::new(),
            assignments: CorridorAssignments::default(),
            metric: DistanceMetric { weights_per_unit: [0.0; 4] },
            similarity_scale: 1.0,
            coordinate_system: CoordinateSystem::Planar,
        };
        let get_mean_offsets = |min_vehicles| {
            let sums = sweep_corridor(
                &request,
                &create_features(-800.0, 800.0, 0.0),
                segments.iter().collect(),
                min_vehicles,
            );
            Vec::from_iter(sums.steps.iter().map(
                |&StepSums { index: step, intersection_count, offset_sum: sum }| {
                    (step, sum / i64::from(intersection_count) / FIXED_POINT_SCALE as i64)
                },
            ))
        };
        assert_eq!(get_mean_offsets(1), [(-2, 15), (-1, 15), (0, 30), (1, 35), (2, 60)]);
        assert_eq!(get_mean_offsets(2), [(0, 30), (1, 35)]);
        assert_eq!(get_mean_offsets(3), []);
    }

    #[test]
    fn simplification_retains_only_points_beyond_tolerance() {
        let points = [[0.0, 0.0], [1.0, 26.0], [2.0, 50.0], [3.0, 24.0], [4.0, 0.0]];
        assert_eq!(simplify_line(&points, 5.0), [points[0], points[2], points[4]]);
        assert_eq!(simplify_line(&points, 50.0), [points[0], points[4]]);
    }
}
