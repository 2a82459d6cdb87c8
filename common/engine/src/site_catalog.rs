//! The metadata of a site's records.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use myrmex_model::appearance::AppearanceCodec;
use myrmex_model::geometry::Cartesian;
use myrmex_model::point_index::label_connected_components;
use myrmex_model::record::{Checkpoint, Pass, Record, RecordKind};
use myrmex_model::time::LocalTime;
use myrmex_model::{Error, Result};

/// The metadata of a site's records. The lists are sorted, and a pass indexes them. A site of fixes has
/// no checkpoints.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct SiteCatalog {
    pub name: String,
    pub kind: RecordKind,
    pub records: u64,
    /// Whether instants are true UTC, and not just the wall clock.
    pub has_zone: bool,
    /// Whether all times were written in UTC and no time zone was given, so that local time is unknown.
    pub is_utc_without_timezone: bool,
    pub checkpoints: Vec<Checkpoint>,
    pub directions: Vec<String>,
    pub colours: Vec<String>,
    /// The vehicle classes. As in `directions` and `colours`, the first is the empty string, for unknown.
    #[serde(default)]
    pub classes: Vec<String>,
    /// The wall-clock days that have a record, since 1970.
    pub days: Vec<i32>,
    /// The first and last wall-clock time.
    pub span: (LocalTime, LocalTime),
    /// The lowest and highest speed in km/h.
    pub speeds: Option<(f64, f64)>,
    /// Set if the job has converted the site's fixes to passes.
    pub conversion: Option<ConversionStats>,
}

impl SiteCatalog {
    #[inline]
    pub fn get_appearance_codec(&self) -> AppearanceCodec {
        AppearanceCodec::new(self.classes.len())
    }

    /// Returns the index of the pass's colour in `colours`.
    #[inline]
    pub fn get_colour_index(&self, pass: &Pass) -> u16 {
        self.get_appearance_codec().get_colour(pass.appearance)
    }

    /// Returns the index of the record's vehicle class in `classes`.
    #[inline]
    pub fn get_class_index(&self, record: &impl Record) -> u16 {
        self.get_appearance_codec().get_class(record.appearance())
    }

    /// Returns the checkpoints' positions in Cartesian coordinates.
    pub fn compute_positions(&self) -> Vec<Option<Cartesian>> {
        self.checkpoints
            .iter()
            .map(|checkpoint| checkpoint.position.map(|position| position.to_cartesian()))
            .collect()
    }

    /// Returns a label for each checkpoint. Checkpoints with equal labels share a partition under
    /// [`Partitioning::ByLocation`](crate::Partitioning::ByLocation).
    pub fn compute_neighbourhoods(&self, margin_metres: f64) -> Vec<u32> {
        label_connected_components(&self.compute_positions(), margin_metres)
    }

    /// Returns this site's entry in a per-site broadcast. Fails if it is missing or `is_valid` rejects it.
    pub fn get_site_entry<'a, T>(
        &self,
        by_site: &'a BTreeMap<String, T>,
        is_valid: impl Fn(&T) -> bool,
    ) -> Result<&'a T> {
        let entry = by_site.get(&self.name).filter(|&entry| is_valid(entry));
        entry.ok_or_else(|| Error::Malformed(format!("the broadcast has no entry for site {}", self.name)))
    }

    /// Fails unless the site holds records of type `R`.
    pub fn require_record_type<R: Record>(&self) -> Result<()> {
        let (expected, actual) = match (R::IS_FIX, self.kind.is_fixes()) {
            (true, false) => ("fixes (vehicle, time, position)", "passes"),
            (false, true) => ("passes (vehicle, time, checkpoint)", "fixes"),
            _ => return Ok(()),
        };
        Err(Error::Invalid(format!("this stage reads {expected}, and site {} holds {actual}", self.name)))
    }
}

/// What became of a site's fixes in a [`FixConverter`](crate::FixConverter).
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct ConversionStats {
    pub clean_fix_count: u64,
    pub suppressed_pass_count: u64,
}
