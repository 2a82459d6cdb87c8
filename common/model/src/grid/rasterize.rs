//! Rasterization of tracks: the cells that a vehicle visited between its fixes.

use serde::{Deserialize, Serialize};

use super::{CellId, Grid, Heading};
use crate::record::Fix;
use crate::time::{HOUR, Instant, LocalTime};
use crate::track::{self, CleaningOptions, CleaningStats, CoordinateSystem, TrackPoint};
use crate::units::{Milliseconds, Quantity};

#[derive(Clone, Debug, PartialEq, clap::Args, Serialize, Deserialize)]
#[command(next_help_heading = "Following tracks")]
pub struct RasterizeOptions {
    /// Between two fixes at most this far apart, a vehicle is taken to have gone straight
    #[arg(long, value_name = "DURATION", default_value = "15min")]
    pub max_gap: Quantity<Milliseconds>,

    #[command(flatten)]
    pub cleaning: CleaningOptions,
}

/// The interval that a vehicle spent in one cell.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct CellVisit {
    pub cell_id: CellId,
    /// The first and last instant.
    pub instants: [Instant; 2],
    pub utc_offset_minutes: i16,
    /// The direction of entry, or `None` if the entry was not observed.
    pub entry: Option<Heading>,
}

impl CellVisit {
    #[inline]
    pub fn get_wall_clock_range(&self) -> [LocalTime; 2] {
        self.instants.map(|instant| instant.to_local(self.utc_offset_minutes))
    }
}

impl RasterizeOptions {
    /// Like [`track::clean_track`], but keeps a single fix as a track, since it still locates its vehicle.
    pub fn clean_track(
        &self,
        fixes: &[Fix],
        coordinate_system: CoordinateSystem,
        track: &mut Vec<TrackPoint>,
    ) -> CleaningStats {
        let stats = track::clean_track(fixes, coordinate_system, &self.cleaning, track);
        if !track.is_empty() {
            return stats;
        }
        track.extend(fixes.first().map(|fix| TrackPoint::from_fix(fix, coordinate_system)));
        CleaningStats { one_fix_tracks: 0, track_count: 1, clean_fixes: 1, ..stats }
    }

    /// Splits a track at jumps, at gaps over `max_gap` and at steps too long for the maximum speed. No
    /// segment therefore leads to an outlier, even if the speed filter is off.
    pub fn split_at_gaps<'a>(
        &self,
        track: &'a [TrackPoint],
    ) -> impl Iterator<Item = &'a [TrackPoint]> + use<'a> {
        let max_gap = self.max_gap.to_duration();
        let max_distance =
            self.cleaning.max_speed.amount() * 1e3 * self.max_gap.amount() / HOUR.as_millis_f64();
        track.chunk_by(move |from, to| {
            !to.follows_jump
                && to.instant - from.instant <= max_gap
                && from.position.compute_squared_distance(to.position) <= max_distance * max_distance
        })
    }
}

impl Grid {
    /// Visits the cells of `section` in order, assuming constant speed between fixes.
    pub fn rasterize_track(self, section: &[TrackPoint], mut visit: impl FnMut(CellVisit)) {
        let start_visit = |point: &TrackPoint| CellVisit {
            cell_id: self.locate_cell(point.coordinates),
            instants: [point.instant; 2],
            utc_offset_minutes: point.utc_offset_minutes,
            entry: None,
        };
        let Some(mut current) = section.first().map(start_visit) else { return };
        for (from, to) in section.iter().zip(&section[1..]) {
            if self.locate_cell(to.coordinates) != current.cell_id {
                self.traverse_segment(from.coordinates, to.coordinates, |cell, fraction, heading| {
                    let instant = from.instant + (to.instant - from.instant).mul_f64(fraction);
                    current.instants[1] = instant;
                    visit(current);
                    current =
                        CellVisit { cell_id: cell, instants: [instant; 2], entry: Some(heading), ..current };
                });
            }
            current.instants[1] = to.instant;
            if to.utc_offset_minutes != current.utc_offset_minutes {
                // End the visit early, so that its wall clock does not extend into the hour that the offset
                // change skips.
                current.instants[1] = current.instants[0].max(from.instant);
                visit(std::mem::replace(&mut current, start_visit(to)));
            }
        }
        visit(current);
    }
}
