//! Infers the gap threshold θ from the histogram of sampling gaps at all sites.
//!
//! TPM takes the knee of the trip count as a function of θ. That knee lies at the devices' sampling interval,
//! so the search starts above it.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use serde::{Deserialize, Serialize};

use super::TripOptions;
use myrmex_engine::{
    Disclosure, Job, Partition, Partitioning, Phase, Plot, PlotType, Scale, StageOutput, Table,
};
use myrmex_model::Result;
use myrmex_model::format::{compute_ratio, round_to_decimals};
use myrmex_model::time::{DAY, Duration, HOUR, MILLISECOND, MINUTE, SECOND};

/// Upper bin edges, which are also the candidates for θ. A bin holds the gaps above the previous edge, up to
/// its own; the last bin also holds all longer gaps.
static BIN_EDGES: LazyLock<Vec<Duration>> = LazyLock::new(|| {
    let edges_by_unit: [(Duration, &[i64]); 5] = [
        (MILLISECOND, &[10, 20, 50, 100, 200, 300, 500, 750, 1000, 1500]),
        (SECOND, &[2, 3, 4, 5, 6, 8, 10, 12, 15, 20, 25, 30, 40, 50, 60, 75, 90, 120, 150]),
        (MINUTE, &[3, 4, 5, 6, 8, 10, 12, 15, 20, 25, 30, 40, 50, 60, 75, 90, 120, 150]),
        (HOUR, &[3, 4, 5, 6, 8, 10, 12, 15, 18, 24, 30, 36]),
        (DAY, &[2, 3, 4, 5, 7, 10, 14, 21, 30, 60, 120, 365]),
    ];
    edges_by_unit
        .iter()
        .flat_map(|&(unit, amounts)| amounts.iter().map(move |&amount| amount * unit))
        .collect()
});

/// In a mixed fleet, the search starts above this quantile of the vehicles' median sampling intervals.
const VEHICLE_QUANTILE: f64 = 0.9;

/// Maximum fraction of the knee's splits that may be lost by moving θ to a flatter part of the curve.
const MAX_SPLIT_LOSS: f64 = 0.2;

/// θ for an empty histogram.
const DEFAULT_GAP: Duration = Duration::from_minutes(10);

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct GapBin {
    gap_count: u64,
    vehicle_count: u64,
    /// Number of vehicles whose median gap falls in this bin.
    median_count: u64,
}

#[derive(Default, Serialize, Deserialize)]
pub struct GapHistogram {
    /// Keyed by index into `BIN_EDGES`.
    bins: BTreeMap<u8, GapBin>,
    suppressed_count: u64,
}

impl GapHistogram {
    fn add_bin(&mut self, bin_index: u8, other: GapBin) {
        let bin = self.bins.entry(bin_index).or_default();
        bin.gap_count = bin.gap_count.saturating_add(other.gap_count);
        bin.vehicle_count = bin.vehicle_count.saturating_add(other.vehicle_count);
        bin.median_count = bin.median_count.saturating_add(other.median_count);
    }

    fn add_track(&mut self, gaps: impl Iterator<Item = Duration>) {
        let edges = &BIN_EDGES[..BIN_EDGES.len() - 1];
        let mut counts = vec![0u64; BIN_EDGES.len()];
        let mut bin_index = 0;
        let mut bounds = Duration::ZERO..Duration::ZERO;
        for gap in gaps {
            // Most gaps fall in the same bin as the previous one, which saves the binary search.
            if !bounds.contains(&gap) {
                bin_index = edges.partition_point(|&edge| edge < gap);
                bounds = bin_index.checked_sub(1).map_or(Duration::ZERO, |below| edges[below] + MILLISECOND)
                    ..BIN_EDGES[bin_index] + MILLISECOND;
            }
            counts[bin_index] += 1;
        }
        let median = find_quantile(&counts, 0.5);
        for (bin_index, &gap_count) in counts.iter().enumerate().filter(|(_, gap_count)| **gap_count > 0) {
            self.add_bin(
                bin_index as u8,
                GapBin { gap_count, vehicle_count: 1, median_count: u64::from(Some(bin_index) == median) },
            );
        }
    }

    fn collect_counts(&self, count: fn(&GapBin) -> u64) -> Vec<u64> {
        (0..BIN_EDGES.len() as u8).map(|bin_index| self.bins.get(&bin_index).map_or(0, count)).collect()
    }

    /// Returns, for each bin, the number of gaps above its upper edge.
    fn count_splits(&self) -> Vec<u64> {
        let gaps = self.collect_counts(|bin| bin.gap_count);
        (0..gaps.len()).map(|bin_index| sum_counts(&gaps[bin_index + 1..])).collect()
    }

    /// Returns the sampling interval and θ, or `None` if there are no gaps.
    fn find_knee(&self) -> Option<(Duration, Duration)> {
        let gaps = self.collect_counts(|bin| bin.gap_count);
        let split_counts = self.count_splits();
        let typical = find_quantile(&self.collect_counts(|bin| bin.median_count), VEHICLE_QUANTILE)
            .or(find_quantile(&gaps, 0.5))?;
        let find_bin =
            |duration: Duration| BIN_EDGES.partition_point(|&edge| edge < duration).min(BIN_EDGES.len() - 1);
        let first = find_bin(2 * BIN_EDGES[typical]);
        // The knee lies farthest below the straight line from the first bin to zero splits at one day.
        let last = find_bin(DAY.max(100 * BIN_EDGES[first]));
        let get_log_offset = |bin_index: usize| BIN_EDGES[bin_index].div_duration_f64(BIN_EDGES[first]).ln();
        let depth = |bin_index: usize| {
            split_counts[first] as f64 * (1.0 - get_log_offset(bin_index) / get_log_offset(last))
                - split_counts[bin_index] as f64
        };
        // Only the first dip counts: a later one marks the end of the real breaks between trips.
        let dip = (first..last)
            .take_while(|&bin_index| BIN_EDGES[bin_index] <= 2 * BIN_EDGES[first] || depth(bin_index) > 0.0);
        let knee = dip.min_by(|&a, &b| depth(b).total_cmp(&depth(a))).unwrap_or(first);
        let retains_splits = |bin_index: &usize| {
            split_counts[*bin_index] as f64 >= (1.0 - MAX_SPLIT_LOSS) * split_counts[knee] as f64
        };
        let change = |bin_index: &usize| {
            split_counts[find_bin(BIN_EDGES[*bin_index] / 2)]
                - split_counts[find_bin(2 * BIN_EDGES[*bin_index])]
        };
        Some((BIN_EDGES[typical], BIN_EDGES[(knee..=last).take_while(retains_splits).min_by_key(change)?]))
    }
}

fn sum_counts(counts: &[u64]) -> u64 {
    counts.iter().fold(0, |sum, count| count.saturating_add(sum))
}

/// Returns the first index at which the cumulative count reaches `fraction` of the total.
fn find_quantile(counts: &[u64], fraction: f64) -> Option<usize> {
    let target = fraction * sum_counts(counts) as f64;
    let mut cumulative = 0.0;
    counts.iter().position(|&count| {
        cumulative += count as f64;
        count > 0 && cumulative >= target
    })
}

pub struct GapHistogramPhase;

impl Phase for GapHistogramPhase {
    const NAME: &str = "gaps";
    const DISCLOSURE: Disclosure = Disclosure::Aggregates;
    type Broadcast = ();
    type Partial = GapHistogram;
    type State = ();

    fn get_partitioning((): &()) -> Partitioning {
        Partitioning::ByVehicle { by_instant: true }
    }

    /// Skips cleaning, because an invalid fix still shows that the device was on.
    fn map((): &(), partition: &Partition<'_>, (): &mut ()) -> Result<GapHistogram> {
        let mut histogram = GapHistogram::default();
        partition.scan_fixes(|fixes| {
            histogram.add_track(
                fixes
                    .windows(2)
                    .map(|pair| pair[1].instant - pair[0].instant)
                    .filter(|&gap| gap > Duration::ZERO),
            );
        })?;
        Ok(histogram)
    }

    fn combine(into: &mut GapHistogram, other: GapHistogram) {
        other.bins.into_iter().for_each(|(bin_index, bin)| into.add_bin(bin_index, bin));
        into.suppressed_count = into.suppressed_count.saturating_add(other.suppressed_count);
    }

    fn suppress_small_aggregates(histogram: &mut GapHistogram, min_vehicles: u32) {
        let is_below_threshold = |vehicle_count: u64| vehicle_count < u64::from(min_vehicles);
        let suppressed_count = histogram.bins.extract_if(.., |_, bin| is_below_threshold(bin.vehicle_count));
        histogram.suppressed_count += suppressed_count.map(|(_, bin)| bin.gap_count).sum::<u64>();
        histogram
            .bins
            .values_mut()
            .filter(|bin| is_below_threshold(bin.median_count))
            .for_each(|bin| bin.median_count = 0);
    }
}

/// θ: the longest sampling gap within a trip.
pub struct GapThreshold {
    pub threshold: Duration,
    /// `None` if θ was given.
    histogram: Option<GapHistogram>,
}

impl GapThreshold {
    pub fn from_options(options: &TripOptions, job: &mut Job<'_>) -> Result<Self> {
        if let Some(gap) = options.gap {
            return Ok(Self { threshold: gap.to_duration(), histogram: None });
        }
        let histogram = job.run_round::<GapHistogramPhase>(&())?;
        Ok(Self {
            threshold: histogram.find_knee().map_or(DEFAULT_GAP, |(_, gap_threshold)| gap_threshold),
            histogram: Some(histogram),
        })
    }

    /// Adds a summary line and metrics, and the histogram as a table and a chart.
    pub fn write_summary(&self, output: &mut StageOutput) {
        let prefix = format!("A silence of over {} ends a trip", self.threshold.to_quantity());
        output.metrics.insert("gap_seconds".into(), self.threshold.as_seconds_f64().into());
        let Some(histogram) = &self.histogram else { return output.summary_lines.push(prefix + ".") };
        match histogram.find_knee() {
            Some((typical, _)) => output.summary_lines.push(format!(
                "{prefix}: most vehicles report every {} or sooner, and above that, this is where the number \
                 of trips levels off (gaps.csv). --gap sets another.",
                typical.to_quantity()
            )),
            None => output
                .hints
                .push(format!("{prefix}. That is a guess, since the sites sent no gaps: give --gap.")),
        }
        let gaps = histogram.collect_counts(|bin| bin.gap_count);
        let split_counts = histogram.count_splits();
        let suppressed_fraction = compute_ratio(
            histogram.suppressed_count,
            sum_counts(&gaps).saturating_add(histogram.suppressed_count),
        );
        output.metrics.insert("gaps_withheld_share".into(), round_to_decimals(suppressed_fraction, 6).into());
        if suppressed_fraction > 0.0 {
            output.summary_lines.push(format!(
                "The sites withheld {:.2}% of the gaps, as too rare.",
                100.0 * suppressed_fraction
            ));
        }
        let table = Table::from_items("gaps", (0..BIN_EDGES.len()).filter(|&bin| gaps[bin] > 0))
            .with_column("up_to_seconds", |&bin| BIN_EDGES[bin].as_seconds_f64())
            .with_column("gaps", |&bin| gaps[bin])
            .with_column("longer", |&bin| split_counts[bin])
            .build();
        let axes = [Scale::Log.to_axis("θ, in seconds"), Scale::Log.to_axis("silences longer than θ")];
        let plot =
            Plot::new("The θ curve", PlotType::Line, axes, [table.build_series("up_to_seconds", "longer")])
                .with_note("Each longer silence ends a trip. θ lies where the curve levels off.");
        let rule =
            Some((self.threshold.as_seconds_f64().into(), format!("θ = {}", self.threshold.to_quantity())));
        output.visualizations.plots.push(Plot { rule, ..plot });
        output.tables.push(table);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns θ in seconds for five vehicles per track. A track is a list of (gap in seconds, count).
    fn infer_threshold_seconds(tracks: &[&[(i64, usize)]]) -> Option<i64> {
        let mut histogram = GapHistogram::default();
        for track in tracks.repeat(5) {
            histogram.add_track(track.iter().flat_map(|&(seconds, count)| vec![seconds * SECOND; count]));
        }
        histogram.find_knee().map(|(_, gap_threshold)| gap_threshold / SECOND)
    }

    #[test]
    fn threshold_lies_between_missed_fixes_and_trip_breaks() {
        let lossy = [(5, 5000), (10, 400), (15, 90), (25, 30), (40, 10), (1800, 9), (30_000, 6)];
        assert!((40..1800).contains(&infer_threshold_seconds(&[&lossy]).unwrap()));
        assert!((60..1200).contains(&infer_threshold_seconds(&[&[(30, 50), (1200, 10)]]).unwrap()));
        assert!(infer_threshold_seconds(&[&lossy[..5]]).unwrap() >= 40);
        assert!(
            (30..18_000).contains(&infer_threshold_seconds(&[&[(10, 900), (30, 40), (18_000, 1)]]).unwrap())
        );
        assert_eq!(infer_threshold_seconds(&[&[(10, 900), (18_000, 1)]]), Some(20));
        assert_eq!(infer_threshold_seconds(&[&[]]), None);
    }

    #[test]
    fn threshold_exceeds_slowest_sampling_interval_in_mixed_fleet() {
        let actual = infer_threshold_seconds(&[&[(2, 90_000), (20_000, 5)], &[(600, 300), (20_000, 5)]]);
        assert!((600..20_000).contains(&actual.unwrap()));
    }
}
