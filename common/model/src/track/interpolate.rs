//! Linear interpolation of short gaps in a track (APDS, equations 1 to 4).

use super::CoordinateSystem;
use super::point::TrackPoint;
use crate::time::Duration;

/// Divides each gap of up to `max_gap_ms` into the whole number of equal parts that comes nearest to
/// `step_ms`. Jumps are not filled. Returns the number of inserted points.
pub(super) fn fill_gaps(
    track: &mut Vec<TrackPoint>,
    coordinate_system: CoordinateSystem,
    step_ms: f64,
    max_gap_ms: f64,
) -> u64 {
    let measured = std::mem::take(track);
    for (from, to) in measured.iter().zip(&measured[1..]) {
        track.push(*from);
        let gap_ms = (to.instant - from.instant).as_millis_f64();
        if gap_ms > max_gap_ms || to.follows_jump {
            continue;
        }
        let part_count = (gap_ms / step_ms).round();
        track.extend((1..part_count as u32).map(|part| {
            let elapsed = (gap_ms * f64::from(part) / part_count).round();
            let position = coordinate_system.interpolate_point(from.position, to.position, elapsed / gap_ms);
            TrackPoint {
                instant: from.instant + Duration::from_millis(elapsed as i64),
                coordinates: coordinate_system.to_coordinates(position),
                position,
                utc_offset_minutes: from.utc_offset_minutes,
                follows_jump: false,
                is_interpolated: true,
            }
        }));
    }
    track.extend(measured.last());
    (track.len() - measured.len()) as u64
}
