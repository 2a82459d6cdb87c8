//! The hot-region list of Algorithm 3: the busiest cells, each with the times at which it turned hot.

use foldhash::HashMap;
use rayon::prelude::*;

use super::Params;
use super::outages::Outages;
use super::period_detection::{DetectedPeriod, PeriodDetector};
use crate::hotspots::{CellTotal, DensityGrid};
use myrmex_model::grid::CellId;
use myrmex_model::statistics::find_lower_quantile;
use myrmex_model::time::Duration;

/// A gap splits a region's history if it exceeds both this and `MAX_GAP_FACTOR` times the median gap.
const MAX_GAP: Duration = Duration::from_days(15);
const MAX_GAP_FACTOR: i64 = 20;

pub struct PeriodicRegions {
    /// Number of regions searched.
    pub hot_count: usize,
    /// Sorted by region, busiest first, then by descending significance.
    pub periods: Vec<(CellId, DetectedPeriod)>,
}

pub fn find_periodic_regions(
    density: &DensityGrid,
    totals: &[CellTotal],
    params: &Params,
) -> PeriodicRegions {
    let totals = totals.iter().filter(|total| total.slot_count >= 3);
    let cell_ids: Vec<CellId> = totals.take(params.regions as usize).map(|total| total.cell_id).collect();
    let mut histories: HashMap<CellId, Vec<(i64, u32)>> =
        cell_ids.iter().map(|&cell_id| (cell_id, Vec::new())).collect();
    for (&slot, counts) in &density.counts {
        for count in counts {
            histories.entry(count.cell_id).and_modify(|history| history.push((slot, count.vehicle_count)));
        }
    }
    let detector = PeriodDetector::new(density.slots.length(), params.regularity, params.chance);
    let search_region = |cell_id: &CellId| {
        let mut history = histories[cell_id].clone();
        history.retain(|&(slot, _)| density.exposure.is_reporting(*cell_id, slot));
        let outages = Outages::from_reporting_slots(density.exposure.get_slots(*cell_id));
        let time_lists =
            build_time_lists(find_longest_run(&history, MAX_GAP / density.slots.length()), &outages);
        let detections =
            time_lists.iter().map(|visits| detector.detect_periods(visits, &outages, time_lists.len()));
        let get_top_significance = |detected_periods: &Vec<DetectedPeriod>| {
            detected_periods.first().map_or(0.0, |detected| detected.significance)
        };
        detections
            .max_by(|a, b| get_top_significance(a).total_cmp(&get_top_significance(b)))
            .unwrap_or_default()
    };
    let detections: Vec<Vec<DetectedPeriod>> = cell_ids.par_iter().map(search_region).collect();
    let min_significance = compute_significance_threshold(&detections, params.chance);
    let periods = cell_ids.iter().zip(detections).flat_map(|(&cell_id, detected_periods)| {
        detected_periods
            .into_iter()
            .filter(|detected| detected.significance >= min_significance)
            .map(move |detected| (cell_id, detected))
    });
    PeriodicRegions { hot_count: cell_ids.len(), periods: periods.collect() }
}

/// Returns the Benjamini-Hochberg threshold for the significance. Among many regions some appear periodic by
/// chance, so the threshold rises as fewer regions pass it.
fn compute_significance_threshold(detections: &[Vec<DetectedPeriod>], false_discovery_rate: f64) -> f64 {
    let mut significances: Vec<f64> = detections
        .iter()
        .filter_map(|detected_periods| Some(detected_periods.first()?.significance))
        .collect();
    significances.sort_by(|a, b| b.total_cmp(a));
    let get_threshold =
        |rank: usize| -(false_discovery_rate * (rank + 1) as f64 / detections.len() as f64).log10();
    (0..significances.len())
        .rfind(|&rank| significances[rank] >= get_threshold(rank))
        .map_or(f64::INFINITY, get_threshold)
}

/// Returns the run of `history` with the most entries, so that an outlier date does not extend the time
/// range.
fn find_longest_run(history: &[(i64, u32)], max_gap_slots: i64) -> &[(i64, u32)] {
    let mut gaps: Vec<i64> =
        history.windows(2).map(|pair| pair[1].0 - pair[0].0).filter(|&gap| gap > 1).collect();

    // A cell that is never empty has gaps only to outlier dates.
    let median_gap = find_lower_quantile(&mut gaps, 2).filter(|_| gaps.len() > 2).unwrap_or(1);
    let gap_limit = max_gap_slots.max(MAX_GAP_FACTOR * median_gap).min(PeriodDetector::MAX_PERIOD_SLOTS);
    history.chunk_by(|a, b| b.0 - a.0 <= gap_limit).max_by_key(|run| run.len()).unwrap_or_default()
}

/// Returns the slots in which a visit starts, for two thresholds of hot: the cell's mean, which detects the
/// daily cycle, and the midpoint of the mean and the peaks, which detects a burst in a busy cell.
fn build_time_lists(history: &[(i64, u32)], outages: &Outages) -> Vec<Vec<i64>> {
    let (Some(first), Some(last)) = (history.first(), history.last()) else { return Vec::new() };
    let mut counts: Vec<u32> = history.iter().map(|&(_, vehicle_count)| vehicle_count).collect();
    counts.sort_unstable();
    let mean = counts.iter().copied().map(f64::from).sum::<f64>()
        / outages.count_reporting_slots(first.0..last.0 + 1) as f64;
    let third_highest = f64::from(counts[counts.len().saturating_sub(3)]);
    let find_visit_starts = |threshold: f64| {
        let hot: Vec<i64> =
            history.iter().filter(|entry| f64::from(entry.1) > threshold).map(|entry| entry.0).collect();
        hot.chunk_by(|a, b| b - a == 1).map(|visit| visit[0]).collect()
    };
    let mut lists: Vec<Vec<i64>> = [mean, mean.midpoint(third_highest)].map(find_visit_starts).into();
    lists.dedup();
    lists
}
