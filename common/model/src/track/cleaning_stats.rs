//! Statistics of track cleaning, for a job's summary.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct CleaningStats {
    pub fixes_read: u64,
    /// Fixes removed in favour of another fix of the same instant.
    pub repeated_times: u64,
    pub unreachable: u64,
    pub jumps: u64,
    /// Tracks skipped because they had only one fix, before or after cleaning.
    pub one_fix_tracks: u64,
    pub smoothed: u64,
    pub interpolated: u64,
    #[serde(rename = "tracks")]
    pub track_count: u64,
    pub clean_fixes: u64,
}

impl CleaningStats {
    pub fn add_counts(&mut self, other: &Self) {
        let add = |sum: &mut u64, addend: u64| *sum = sum.saturating_add(addend);
        add(&mut self.fixes_read, other.fixes_read);
        add(&mut self.repeated_times, other.repeated_times);
        add(&mut self.unreachable, other.unreachable);
        add(&mut self.jumps, other.jumps);
        add(&mut self.one_fix_tracks, other.one_fix_tracks);
        add(&mut self.smoothed, other.smoothed);
        add(&mut self.interpolated, other.interpolated);
        add(&mut self.track_count, other.track_count);
        add(&mut self.clean_fixes, other.clean_fixes);
    }
}
