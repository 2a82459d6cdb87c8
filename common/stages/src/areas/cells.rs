//! Counts fixes in cubic cells, which shrink each round until there are enough cells to seed k-means.
//!
//! Sites send counts and no coordinate sums: subtracting the sums of a cell's children from its own would
//! reveal the fixes of a suppressed child.

use std::cmp::Ordering;

use foldhash::HashMap;
use rayon::prelude::*;

use super::kmeans::WeightedPoints;
use super::nearest::{QuantizedPosition, project_to_surface};
use super::point_cache::{PointCache, PointCachePhase};
use myrmex_engine::{
    ContributionCounter, Disclosure, IterativePhase, Partition, Partitioning, Phase, ReduceResult,
    merge_sorted,
};
use myrmex_model::track::CoordinateSystem;
use myrmex_model::{Error, Result};

/// The side of a cell is 2^level fixed-point units: from 42 km down to 16 cm.
pub const MAX_LEVEL: u8 = 20;
const MIN_LEVEL: u8 = 2;

const CELLS_PER_AREA: usize = 64;
const MIN_TARGET_CELLS: usize = 2048;
const MAX_TARGET_CELLS: usize = 65_536;

/// Fix counts, sorted by cell. A cell has one entry for each site that reports it.
type CellCounts = Vec<(QuantizedPosition, u64)>;

pub struct CellCountPhase {
    coordinate_system: CoordinateSystem,
    target_cell_count: usize,
    level: u8,
    /// The level and fix counts of the previous round.
    parent_cells: (u8, HashMap<QuantizedPosition, u64>),
    /// Suppressed fixes are attributed to the smallest cell known to contain them.
    samples: Vec<CellSample>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct CellSample {
    centre: QuantizedPosition,
    fix_count: u64,
    level: u8,
}

impl CellCountPhase {
    pub fn new(areas: usize, coordinate_system: CoordinateSystem) -> Self {
        let target_cell_count = (areas * CELLS_PER_AREA).clamp(MIN_TARGET_CELLS, MAX_TARGET_CELLS);
        Self {
            coordinate_system,
            target_cell_count,
            level: MAX_LEVEL,
            parent_cells: (MAX_LEVEL, HashMap::default()),
            samples: Vec::new(),
        }
    }

    fn add_samples(&mut self, level: u8, cells: HashMap<QuantizedPosition, u64>) {
        let get_centre =
            |cell: QuantizedPosition| cell.map(|axis| (f64::from(axis) + 0.5) * f64::from(1 << level));
        let cells = cells.into_iter().filter(|&(_, fix_count)| fix_count > 0);
        self.samples.extend(cells.map(|(cell, fix_count)| CellSample {
            centre: project_to_surface(self.coordinate_system, get_centre(cell)),
            fix_count,
            level,
        }));
    }

    fn build_weighted_points(&mut self) -> WeightedPoints {
        self.samples.sort_unstable_by(|a, b| compare_z_order(a.centre, b.centre).then(a.cmp(b)));
        let get_quantization_error = |&CellSample { fix_count, level, .. }: &CellSample| {
            fix_count as f64 * f64::from(1 << level).powi(2) / 6.0
        };
        WeightedPoints {
            points: self.samples.iter().map(|sample| sample.centre).collect(),
            weights: self.samples.iter().map(|sample| sample.fix_count as f32).collect(),
            quantization_error: self.samples.iter().map(get_quantization_error).sum(),
        }
    }
}

/// Compares in Morton order (Z-order), which keeps nearby points close in the sequence.
fn compare_z_order(a: QuantizedPosition, b: QuantizedPosition) -> Ordering {
    let axis = (0..3).min_by_key(|&axis| (a[axis] ^ b[axis]).leading_zeros()).unwrap_or_default();
    a[axis].cmp(&b[axis])
}

type CellCountMap = HashMap<(i32, i32, i32), ContributionCounter<(u32, u32)>>;

fn count_fixes(
    mut cell_counts: CellCountMap,
    (index, cache): (usize, &PointCache),
    level: u8,
) -> CellCountMap {
    for (vehicle, range) in cache.vehicles.iter().enumerate() {
        for [x, y, z] in cache.points.iter_range(range.clone()) {
            let counter = cell_counts.entry((x >> level, y >> level, z >> level)).or_default();
            counter.add_record((index as u32, vehicle as u32));
        }
    }
    cell_counts
}

impl Phase for CellCountPhase {
    const NAME: &str = "cells";
    const DISCLOSURE: Disclosure = Disclosure::Aggregates;
    type Broadcast = u8;
    type Partial = CellCounts;
    type State = ();

    fn get_partitioning(_: &u8) -> Partitioning {
        Partitioning::CatalogOnly
    }

    fn map(&level: &u8, partition: &Partition<'_>, (): &mut ()) -> Result<CellCounts> {
        if !(MIN_LEVEL..=MAX_LEVEL).contains(&level) {
            return Err(Error::Malformed(format!("cell level {level} is outside {MIN_LEVEL}..={MAX_LEVEL}")));
        }
        let caches = partition.get_phase_states::<PointCachePhase>();
        let partials =
            caches.par_iter().enumerate().with_min_len(caches.len() / (2 * rayon::current_num_threads()));
        let partials =
            partials.fold(CellCountMap::default, |cell_counts, cache| count_fixes(cell_counts, cache, level));
        let cell_counts = partials.reduce_with(|mut into, other| {
            for (cell, counter) in other {
                into.entry(cell).or_default().merge_disjoint(counter);
            }
            into
        });
        let disclosed = cell_counts
            .into_iter()
            .flatten()
            .filter(|(_, counter)| counter.is_disclosable(partition.min_vehicles, partition.limits));
        let mut counts: CellCounts =
            disclosed.map(|(cell, counter)| (cell.into(), counter.get_record_count())).collect();
        counts.sort_unstable();
        Ok(counts)
    }

    fn combine(into: &mut CellCounts, other: CellCounts) {
        merge_sorted(into, other);
    }
}

impl IterativePhase for CellCountPhase {
    type Output = WeightedPoints;

    fn reduce(&mut self, counts: CellCounts) -> Result<ReduceResult<u8, WeightedPoints>> {
        let (parent_level, mut parent_cells) = std::mem::take(&mut self.parent_cells);
        let mut cells = HashMap::<QuantizedPosition, u64>::default();
        let mut disclosed_count = 0.0;
        for (cell, fix_count) in counts {
            let sum = cells.entry(cell).or_default();
            *sum = sum.saturating_add(fix_count);
            disclosed_count += fix_count as f64;
            if let Some(remaining) =
                parent_cells.get_mut(&cell.map(|axis| axis >> (parent_level - self.level)))
            {
                *remaining = remaining.saturating_sub(fix_count);
            }
        }
        let suppressed_count = parent_cells.values().fold(0, |sum, fix_count| fix_count.saturating_add(sum));
        self.add_samples(parent_level, parent_cells);
        if cells.len() >= self.target_cell_count
            || self.level == MIN_LEVEL
            || disclosed_count <= suppressed_count as f64
        {
            self.add_samples(self.level, cells);
            return Ok(ReduceResult::Done(self.build_weighted_points()));
        }
        // Halving the side gives two to four times the cells.
        let halvings = (self.target_cell_count / cells.len()).ilog2().div_ceil(2).clamp(1, 3) as u8;
        self.parent_cells = (self.level, cells);
        self.level = self.level.saturating_sub(halvings).max(MIN_LEVEL);
        Ok(ReduceResult::Round(self.level))
    }
}
