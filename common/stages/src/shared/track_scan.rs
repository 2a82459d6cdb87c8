//! Reads the cleaned tracks of a partition, and reports what cleaning removed.

use myrmex_engine::{Partition, StageOutput};
use myrmex_model::Result;
use myrmex_model::format::{compute_ratio, format_count, format_thousands};
use myrmex_model::grid::RasterizeOptions;
use myrmex_model::track::{CleaningOptions, CleaningStats, CoordinateSystem, Track, TrackPoint, clean_track};
use myrmex_model::vehicle::Plate;

/// Above this fraction of unreachable fixes, the speed limit is more likely to be wrong than the fixes.
const MAX_PLAUSIBLE_UNREACHABLE_RATIO: f64 = 0.1;

/// Visits the clean tracks of a partition of `Partitioning::ByVehicle { by_instant: true }`, in order of pseudonym.
pub fn scan_tracks(
    partition: &Partition<'_>,
    cleaning: &CleaningOptions,
    mut visit: impl FnMut(Track<'_>),
) -> Result<CleaningStats> {
    cleaning.validate_options()?;
    let coordinate_system = CoordinateSystem::from_record_kind(partition.site.kind);
    let mut stats = CleaningStats::default();
    let mut points = Vec::new();
    partition.scan_fixes(|fixes| {
        stats.add_counts(&clean_track(fixes, coordinate_system, cleaning, &mut points));
        if !points.is_empty() {
            let spellings =
                fixes.chunk_by(|a, b| a.plate == b.plate).map(|run| &*partition.get_plate(&run[0]).read);
            let name = spellings.min().unwrap_or_default();
            visit(Track { vehicle: partition.get_vehicle(&fixes[0]), name, points: &points, fixes });
        }
    })?;
    Ok(stats)
}

/// Like [`scan_tracks`], but a single fix is a track too, since it still locates its vehicle.
pub fn scan_located_tracks(
    options: &RasterizeOptions,
    partition: &Partition<'_>,
    mut visit: impl FnMut(&Plate, &[TrackPoint]),
) -> Result<CleaningStats> {
    options.cleaning.validate_options()?;
    let coordinate_system = CoordinateSystem::from_record_kind(partition.site.kind);
    let mut stats = CleaningStats::default();
    let mut track = Vec::new();
    partition.scan_fixes(|fixes| {
        stats.add_counts(&options.clean_track(fixes, coordinate_system, &mut track));
        visit(partition.get_plate(&fixes[0]), &track);
    })?;
    Ok(stats)
}

/// Adds a summary line, the metrics under `cleaning`, and a hint if many fixes were removed.
pub fn report_cleaning(stats: &CleaningStats, cleaning: &CleaningOptions, output: &mut StageOutput) {
    let mut line = format!(
        "Of {} read, cleaning removed {} at a repeated time and {} out of reach at {}, kept {}, and skipped {}.",
        format_count(stats.fixes_read, "fix"),
        format_thousands(stats.repeated_times),
        format_thousands(stats.unreachable),
        cleaning.max_speed,
        format_count(stats.jumps, "jump"),
        format_count(stats.one_fix_tracks, "one-fix track"),
    );
    if cleaning.smooth {
        line += &format!(" It smoothed {}.", format_count(stats.smoothed, "fix"));
    }
    if cleaning.interpolate.is_some() {
        line += &format!(" It filled gaps with {}.", format_count(stats.interpolated, "fix"));
    }
    output.summary_lines.push(line);
    output.metrics.insert("cleaning".into(), serde_json::json!(stats));
    let unreachable_ratio = compute_ratio(stats.unreachable.saturating_add(stats.jumps), stats.fixes_read);
    if unreachable_ratio > MAX_PLAUSIBLE_UNREACHABLE_RATIO {
        output.hints.push(format!(
            "{:.0}% of the fixes failed the speed test. If these vehicles are faster than {}, raise \
             --max-speed; if not, check the unit of time, and whether several vehicles share an id.",
            100.0 * unreachable_ratio,
            cleaning.max_speed,
        ));
    } else if stats.one_fix_tracks > stats.track_count {
        output.hints.push(
            "Most vehicles have a single fix. Check that the vehicle column names vehicles and not \
             rows; --columns vehicle=NAME chooses another."
                .into(),
        );
    }
}
