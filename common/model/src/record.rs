//! The record types that sites hold: passes and fixes.

use std::cmp::Ordering;

use bytemuck::{Pod, Zeroable};
use serde::{Deserialize, Serialize};

use crate::geometry::Position;
pub use crate::spelling::normalise_label;
use crate::time::{Instant, LocalTime};

/// The type of a site's records.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum RecordKind {
    #[default]
    Passes,
    /// Fixes in WGS 84 degrees.
    Fixes,
    /// Fixes in metres on a plane.
    PlanarFixes,
}

impl RecordKind {
    pub fn is_fixes(self) -> bool {
        self != Self::Passes
    }

    pub fn is_planar(self) -> bool {
        self == Self::PlanarFixes
    }

    /// Returns the singular noun for one record, for use in messages.
    pub fn record_noun(self) -> &'static str {
        if self.is_fixes() { "fix" } else { "pass" }
    }
}

impl std::fmt::Display for RecordKind {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::Passes => "passes",
            Self::Fixes => "fixes in lon and lat",
            Self::PlanarFixes => "fixes in planar x and y",
        })
    }
}

/// The fields that [`Pass`] and [`Fix`] share.
pub trait Record: Pod + Send + Sync {
    const IS_FIX: bool;

    fn instant(&self) -> Instant;

    fn plate(&self) -> u32;

    fn utc_offset_minutes(&self) -> i16;

    /// `None` for a fix.
    #[inline]
    fn checkpoint(&self) -> Option<u32> {
        None
    }

    /// See [`Pass::appearance`]. A fix has no colour, so its appearance is its class.
    fn appearance(&self) -> u16;

    /// Returns the site's local time, on which routines are based.
    #[inline]
    fn wall_clock(&self) -> LocalTime {
        self.instant().to_local(self.utc_offset_minutes())
    }

    /// Orders one vehicle's records of one instant deterministically. Only duplicates compare equal.
    fn cmp_details(&self, other: &Self) -> Ordering;
}

/// One vehicle seen at one checkpoint. String fields are stored as indexes into the site's lists.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct Pass {
    /// At a site without a known zone, the wall clock read as UTC.
    pub instant: Instant,
    /// The index of the vehicle's id as it was read. Several spellings may belong to one vehicle.
    pub plate: u32,
    pub checkpoint: u32,
    pub utc_offset_minutes: i16,
    /// 0, the index of the empty string, if unknown.
    pub direction: u16,
    /// The colour and the vehicle class; see [`AppearanceCodec`](crate::appearance::AppearanceCodec).
    pub appearance: u16,
    pub speed: Speed,
}

impl Pass {
    /// Returns the checkpoint and direction packed into one key.
    #[inline]
    pub fn directed_checkpoint(&self) -> u64 {
        u64::from(self.checkpoint) << 16 | u64::from(self.direction)
    }

    #[inline]
    pub fn wall_clock(&self) -> LocalTime {
        Record::wall_clock(self)
    }
}

impl Record for Pass {
    const IS_FIX: bool = false;

    #[inline]
    fn checkpoint(&self) -> Option<u32> {
        Some(self.checkpoint)
    }

    #[inline]
    fn instant(&self) -> Instant {
        self.instant
    }

    #[inline]
    fn plate(&self) -> u32 {
        self.plate
    }

    #[inline]
    fn utc_offset_minutes(&self) -> i16 {
        self.utc_offset_minutes
    }

    #[inline]
    fn appearance(&self) -> u16 {
        self.appearance
    }

    #[inline]
    fn cmp_details(&self, other: &Self) -> Ordering {
        let details = |pass: &Self| (pass.checkpoint, pass.direction, pass.appearance, pass.speed);
        details(self).cmp(&details(other))
    }
}

/// One vehicle's position at one moment.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
pub struct Fix {
    /// See [`Pass::instant`].
    pub instant: Instant,
    /// Longitude from -180 to 180, or metres east at a planar site. Never NaN.
    pub x: f64,
    /// Latitude, or metres north at a planar site.
    pub y: f64,
    /// The index of the vehicle's id as it was read. Several spellings may belong to one vehicle.
    pub plate: u32,
    pub utc_offset_minutes: i16,
    /// The index of the vehicle class; 0, the index of the empty string, if unknown.
    pub class: u16,
}

impl Fix {
    #[inline]
    pub fn wall_clock(&self) -> LocalTime {
        Record::wall_clock(self)
    }

    /// Returns longitude and latitude. The value is meaningless at a planar site.
    #[inline]
    pub fn position(&self) -> Position {
        Position { lon: self.x, lat: self.y }
    }
}

impl Record for Fix {
    const IS_FIX: bool = true;

    #[inline]
    fn instant(&self) -> Instant {
        self.instant
    }

    #[inline]
    fn plate(&self) -> u32 {
        self.plate
    }

    #[inline]
    fn utc_offset_minutes(&self) -> i16 {
        self.utc_offset_minutes
    }

    #[inline]
    fn appearance(&self) -> u16 {
        self.class
    }

    #[inline]
    fn cmp_details(&self, other: &Self) -> Ordering {
        self.x.total_cmp(&other.x).then_with(|| self.y.total_cmp(&other.y))
    }
}

const _: () = assert!(size_of::<Pass>() == 24 && size_of::<Fix>() == 32);

/// Tenths of a km/h, or unknown.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Pod, Zeroable, Serialize, Deserialize)]
pub struct Speed(u16);

impl Speed {
    pub const UNKNOWN: Self = Self(u16::MAX);

    /// Returns [`Self::UNKNOWN`] if `kmh` is out of range, since feeds encode a failed measurement as -1 or
    /// 9999.
    #[inline]
    pub fn from_kmh(kmh: f64) -> Self {
        if (0.0..6500.0).contains(&kmh) { Self((kmh * 10.0 + 0.5) as u16) } else { Self::UNKNOWN }
    }

    pub fn to_tenths_kmh(self) -> Option<u16> {
        (self != Self::UNKNOWN).then_some(self.0)
    }

    pub fn to_kmh(self) -> Option<f64> {
        self.to_tenths_kmh().map(|tenths| f64::from(tenths) / 10.0)
    }
}

/// A named location at one site.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Checkpoint {
    pub name: String,
    pub position: Option<Position>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn speed_keeps_one_decimal_and_maps_sentinels_to_unknown() {
        assert_eq!(Speed::from_kmh(41.26).to_kmh(), Some(41.3));
        assert_eq!(Speed::from_kmh(0.0).to_kmh(), Some(0.0));
        for sentinel in [-1.0, 9999.0, f64::NAN] {
            assert_eq!(Speed::from_kmh(sentinel).to_kmh(), None);
        }
    }

    #[test]
    fn label_normalisation_ignores_case_and_spacing() {
        assert_eq!(normalise_label(" gate\u{a0} １ "), "GATE 1");
    }
}
