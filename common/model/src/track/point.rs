//! One point of a clean track.

use super::coordinate_system::CoordinateSystem;
use crate::geometry::Cartesian;
use crate::record::Fix;
use crate::time::{Instant, LocalTime};

/// A fix of a clean track.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct TrackPoint {
    pub instant: Instant,
    /// Longitude and latitude, or planar x and y.
    pub coordinates: [f64; 2],
    /// The same position in metres.
    pub position: Cartesian,
    pub utc_offset_minutes: i16,
    /// Whether this point is unreachable from the previous one at the maximum speed.
    pub follows_jump: bool,
    pub is_interpolated: bool,
}

impl TrackPoint {
    #[inline]
    pub fn from_fix(fix: &Fix, coordinate_system: CoordinateSystem) -> Self {
        let coordinates = [fix.x, fix.y];
        let Fix { instant, utc_offset_minutes, .. } = *fix;
        Self {
            instant,
            coordinates,
            position: coordinate_system.to_cartesian(coordinates),
            utc_offset_minutes,
            ..Self::default()
        }
    }

    #[inline]
    pub fn wall_clock(&self) -> LocalTime {
        self.instant.to_local(self.utc_offset_minutes)
    }
}
