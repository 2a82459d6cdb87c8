//! Runs the phases that find the areas.

use super::cells::CellCountPhase;
use super::lloyd::{LloydPhase, LloydResult};
use super::nearest::QuantizedPosition;
use super::options::KMeansOptions;
use super::point_cache::PointCachePhase;
use super::{cells, kmeans, nearest};
use myrmex_engine::Job;
use myrmex_model::Result;
use myrmex_model::track::{CleaningOptions, CleaningStats, CoordinateSystem};

/// The areas of a job, with the intermediate results of the clustering.
pub struct AreaClustering {
    pub(super) coordinate_system: CoordinateSystem,
    pub cleaning_stats: CleaningStats,
    pub(super) k: usize,
    /// The mean squared error for each k that was tried; empty if k was given.
    pub(super) errors: Vec<(usize, f64)>,
    pub(super) samples: kmeans::WeightedPoints,
    pub(super) lloyd_result: LloydResult,
}

impl AreaClustering {
    /// Returns the centres in order of area number.
    pub fn get_centres(&self) -> Vec<QuantizedPosition> {
        self.lloyd_result.areas.iter().map(|area| area.centre).collect()
    }
}

impl KMeansOptions {
    /// Runs the phases that [`Areas`](super::Areas) registers after those of `FixSources`.
    pub fn run_clustering(
        &self,
        cleaning: &CleaningOptions,
        coordinate_system: CoordinateSystem,
        job: &mut Job<'_>,
    ) -> Result<AreaClustering> {
        let cleaning_stats = job.run_round::<PointCachePhase>(cleaning)?;
        let max_k = self.k.map_or(kmeans::MAX_AUTO_K, |k| k as usize);
        let samples = job.run_phase(CellCountPhase::new(max_k, coordinate_system), cells::MAX_LEVEL)?;
        let errors =
            if self.k.is_none() { kmeans::compute_errors_by_k(&samples, cleaning.seed) } else { Vec::new() };
        let k = kmeans::select_k(&errors).unwrap_or(max_k);
        let seeds = kmeans::run_kmeans(&samples, k, self.restarts, cleaning.seed).centres;
        let seeds: Vec<QuantizedPosition> = seeds
            .into_iter()
            .map(|seed| nearest::project_to_surface(coordinate_system, seed.map(f64::from)))
            .collect();
        let lloyd_result = if seeds.is_empty() {
            LloydResult::default()
        } else {
            job.run_phase(LloydPhase::new(self, coordinate_system, seeds.clone()), seeds)?
        };
        Ok(AreaClustering { coordinate_system, cleaning_stats, k, errors, samples, lloyd_result })
    }
}
