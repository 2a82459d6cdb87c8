//! Distributed Lloyd iterations: each round broadcasts the centres and sums the fixes assigned to each.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::nearest::{
    PointColumns, QuantizedPosition, UNITS_PER_METRE, compute_squared_distance, project_to_surface,
};
use super::options::KMeansOptions;
use super::point_cache::{PointCache, PointCachePhase};
use crate::shared::global_catalog::get_checked;
use myrmex_engine::{
    ContributionCounter, Convergence, Disclosure, IterativePhase, Partition, Partitioning, Phase,
    ReduceResult, Resolution,
};
use myrmex_model::Result;
use myrmex_model::track::CoordinateSystem;

/// Sums over the fixes nearest to one centre.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct ClusterSums {
    pub fix_count: u64,
    /// A vehicle that is at two sites counts twice.
    pub vehicle_count: u64,
    coordinate_sums: [i128; 3],
    /// Sum of squared distances to the centre, in squared fixed-point units.
    squared_error: u128,
}

impl ClusterSums {
    pub fn get_squared_error_m2(&self) -> f64 {
        self.squared_error as f64 / UNITS_PER_METRE.powi(2)
    }
}

/// Keyed by centre index.
type SumsByCentre = BTreeMap<u32, ClusterSums>;

pub struct DenseArea {
    pub centre: QuantizedPosition,
    pub sums: ClusterSums,
}

#[derive(Default)]
pub struct LloydResult {
    /// The non-empty areas, in descending order of fix count.
    pub areas: Vec<DenseArea>,
    pub round_count: u32,
    pub reached_max_rounds: bool,
}

pub struct LloydPhase {
    options: KMeansOptions,
    coordinate_system: CoordinateSystem,
    centres: Vec<QuantizedPosition>,
    round_count: u32,
    /// The fraction of the squared error that the last round removed.
    relative_gain: f64,
}

impl LloydPhase {
    pub fn new(
        options: &KMeansOptions,
        coordinate_system: CoordinateSystem,
        centres: Vec<QuantizedPosition>,
    ) -> Self {
        Self { options: options.clone(), coordinate_system, centres, round_count: 0, relative_gain: 0.0 }
    }
}

/// A site's sums for one centre, before suppression.
#[derive(Clone, Copy, Default)]
struct LocalSums {
    counter: ContributionCounter<u32>,
    coordinate_sums: [i64; 3],
    squared_error: u128,
}

impl LocalSums {
    fn add_sums(&mut self, other: Self) {
        self.counter.merge_disjoint(other.counter);
        self.coordinate_sums =
            std::array::from_fn(|axis| self.coordinate_sums[axis] + other.coordinate_sums[axis]);
        self.squared_error += other.squared_error;
    }

    fn to_cluster_sums(self) -> ClusterSums {
        ClusterSums {
            fix_count: self.counter.get_record_count(),
            vehicle_count: self.counter.get_vehicle_count().into(),
            coordinate_sums: self.coordinate_sums.map(i128::from),
            squared_error: self.squared_error,
        }
    }
}

/// Returns the sums by centre index.
fn compute_local_sums(cache: &PointCache, centres: &PointColumns) -> Vec<LocalSums> {
    let mut sums = vec![LocalSums::default(); centres.point_count()];
    for (vehicle, range) in cache.vehicles.iter().enumerate() {
        cache.points.assign_nearest(range.clone(), centres, |index, label, distance| {
            let LocalSums { counter, coordinate_sums, squared_error } = &mut sums[label];
            coordinate_sums
                .iter_mut()
                .zip(cache.points.get(index))
                .for_each(|(sum, axis)| *sum += i64::from(axis));
            *squared_error += u128::from(distance as u64);
            counter.add_record(vehicle as u32);
        });
    }
    sums
}

impl Phase for LloydPhase {
    const NAME: &str = "lloyd";
    const DISCLOSURE: Disclosure = Disclosure::Aggregates;
    type Broadcast = Vec<QuantizedPosition>;
    type Partial = SumsByCentre;
    type State = ();

    fn get_partitioning(_: &Vec<QuantizedPosition>) -> Partitioning {
        Partitioning::CatalogOnly
    }

    fn get_resolutions(centres: &Vec<QuantizedPosition>) -> Vec<Resolution> {
        vec![Resolution::AreaCount(centres.len())]
    }

    fn map(centres: &Vec<QuantizedPosition>, partition: &Partition<'_>, (): &mut ()) -> Result<SumsByCentre> {
        let centres = PointColumns::from_centres(centres)?;
        let partials = partition
            .get_phase_states::<PointCachePhase>()
            .par_iter()
            .map(|cache| compute_local_sums(cache, &centres));
        let sums = partials.reduce_with(|mut into, other| {
            into.iter_mut().zip(other).for_each(|(into, other)| into.add_sums(other));
            into
        });
        let disclosed = (0..)
            .zip(sums.unwrap_or_default())
            .filter(|(_, sums)| sums.counter.is_disclosable(partition.min_vehicles, partition.limits));
        Ok(disclosed.map(|(centre, sums)| (centre, sums.to_cluster_sums())).collect())
    }

    fn combine(into: &mut SumsByCentre, other: SumsByCentre) {
        for (centre, ClusterSums { fix_count, vehicle_count, coordinate_sums, squared_error }) in other {
            let sums = into.entry(centre).or_default();
            *sums = ClusterSums {
                fix_count: sums.fix_count.saturating_add(fix_count),
                vehicle_count: sums.vehicle_count.saturating_add(vehicle_count),
                coordinate_sums: std::array::from_fn(|axis| {
                    sums.coordinate_sums[axis].wrapping_add(coordinate_sums[axis])
                }),
                squared_error: sums.squared_error.saturating_add(squared_error),
            };
        }
    }

    /// Rounds the means to one metre. Otherwise the difference of two rounds' exact sums would reveal
    /// the position of a fix that changed its area.
    fn suppress_small_aggregates(partial: &mut SumsByCentre, min_vehicles: u32) {
        for sums in partial.values_mut().filter(|_| min_vehicles > 1) {
            let step = i128::from(sums.fix_count) * UNITS_PER_METRE as i128;
            sums.coordinate_sums = sums.coordinate_sums.map(|sum| (sum + step / 2).div_euclid(step) * step);
        }
    }
}

impl IterativePhase for LloydPhase {
    type Output = LloydResult;

    fn reduce(&mut self, partial: SumsByCentre) -> Result<ReduceResult<Vec<QuantizedPosition>, LloydResult>> {
        let mut areas = Vec::new();
        let mut gain = 0.0;
        let mut error = 0.0;
        for (index, sums) in partial.into_iter().filter(|(_, sums)| sums.fix_count > 0) {
            let centre = get_checked("centre", &self.centres, index)?;
            let mean = project_to_surface(
                self.coordinate_system,
                sums.coordinate_sums.map(|sum| sum as f64 / sums.fix_count as f64),
            );
            gain += sums.fix_count as f64 * f64::from(compute_squared_distance(centre, mean));
            error += sums.squared_error as f64;
            self.centres[index as usize] = mean;
            areas.push(DenseArea { centre, sums });
        }
        self.round_count += 1;
        self.relative_gain = gain / error.max(1.0);
        let can_gain = gain > self.options.min_gain * error;
        if can_gain && self.round_count < self.options.max_rounds {
            return Ok(ReduceResult::Round(self.centres.clone()));
        }
        areas.sort_by_key(|area| (Reverse(area.sums.fix_count), area.centre));
        Ok(ReduceResult::Done(LloydResult {
            areas,
            round_count: self.round_count,
            reached_max_rounds: can_gain,
        }))
    }

    fn get_convergence(&self) -> Option<Convergence> {
        let value = self.relative_gain;
        let goal = Some(self.options.min_gain);
        Some(Convergence { measure: "Share of the squared error gained", value, goal })
    }
}
