//! Converts one vehicle's fixes to a clean track in metres. This is the preprocessing of APDS (Yuan et al.),
//! with which every stage on fixes starts.

mod cleaning_stats;
mod coordinate_system;
mod interpolate;
mod options;
mod point;
mod smooth;
mod speed_filter;

pub use cleaning_stats::CleaningStats;
pub use coordinate_system::{CoordinateSystem, TangentPlane};
pub use options::CleaningOptions;
pub use point::TrackPoint;

use crate::record::Fix;
use crate::vehicle::Pseudonym;

/// The track of one vehicle at one site: at least two points, with strictly increasing instants.
pub struct Track<'a> {
    pub vehicle: Pseudonym,
    /// The vehicle's id as it was read; of several spellings, the first in alphabetical order.
    pub name: &'a str,
    pub points: &'a [TrackPoint],
    /// The fixes before cleaning.
    pub fixes: &'a [Fix],
}

/// Splits a track at its jumps.
pub fn split_at_jumps(points: &[TrackPoint]) -> impl Iterator<Item = &[TrackPoint]> {
    points.chunk_by(|_, next| !next.follows_jump)
}

/// Replaces `track` with the cleaned `fixes` of one vehicle, which must be sorted by instant, x and y.
/// Leaves `track` empty if fewer than two points remain.
pub fn clean_track(
    fixes: &[Fix],
    coordinate_system: CoordinateSystem,
    cleaning: &CleaningOptions,
    track: &mut Vec<TrackPoint>,
) -> CleaningStats {
    let mut stats = CleaningStats { fixes_read: fixes.len() as u64, ..CleaningStats::default() };
    deduplicate_instants(fixes, coordinate_system, track);
    stats.repeated_times = (fixes.len() - track.len()) as u64;
    if !cleaning.keep_unreachable {
        let initial_len = track.len();
        stats.jumps = speed_filter::remove_unreachable(track, coordinate_system, cleaning);
        stats.unreachable = (initial_len - track.len()) as u64;
    }
    if track.len() < 2 {
        stats.one_fix_tracks = track.len() as u64;
        track.clear();
        return stats;
    }
    if cleaning.smooth {
        smooth::smooth_track(track, coordinate_system, cleaning);
        stats.smoothed = track.len() as u64;
    }
    if let Some(step) = cleaning.interpolate {
        stats.interpolated =
            interpolate::fill_gaps(track, coordinate_system, step.amount(), cleaning.longest_fill.amount());
    }
    CleaningStats { track_count: 1, clean_fixes: track.len() as u64, ..stats }
}

/// Keeps one fix for each instant: the nearest to the previous fix or, at the first instant, to the next
/// fix. Ties go to the lowest x, then y.
fn deduplicate_instants(fixes: &[Fix], coordinate_system: CoordinateSystem, track: &mut Vec<TrackPoint>) {
    track.clear();
    track.reserve(fixes.len());
    for candidates in fixes.chunk_by(|a, b| a.instant == b.instant) {
        let mut chosen = TrackPoint::from_fix(&candidates[0], coordinate_system);
        if candidates.len() > 1 {
            let get_next_point =
                || fixes.get(candidates.len()).map(|fix| TrackPoint::from_fix(fix, coordinate_system));
            let reference = track.last().copied().or_else(get_next_point).unwrap_or(chosen).position;
            for candidate in candidates[1..].iter().map(|fix| TrackPoint::from_fix(fix, coordinate_system)) {
                if candidate.position.compute_squared_distance(reference)
                    < chosen.position.compute_squared_distance(reference)
                {
                    chosen = candidate;
                }
            }
        }
        track.push(chosen);
    }
}

#[cfg(test)]
mod tests;
