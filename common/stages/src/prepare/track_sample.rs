//! One track before and after preparation.

use serde::{Deserialize, Serialize};

use myrmex_engine::{Point, RowGeometry, Table, Trace};
use myrmex_model::time::Instant;
use myrmex_model::track::{Track, TrackPoint};
use myrmex_model::vehicle::Pseudonym;

/// Number of tracks sampled. Taking the lowest pseudonyms is unbiased and independent of the partitioning.
pub const MAX_SAMPLES: usize = 12;

pub const MAX_SAMPLE_FIXES: usize = 1000;

#[derive(Clone, Serialize, Deserialize)]
pub struct TrackSample {
    pub(super) vehicle: Pseudonym,
    pub(super) site: String,
    pub(super) name: String,
    pub(super) read_count: usize,
    pub(super) written_count: usize,
    pub(super) before: Vec<Point>,
    /// The prepared track, split at jumps.
    pub(super) after: Vec<Vec<Point>>,
    /// The instant of the last fix that is shown.
    pub(super) last_instant: Instant,
}

impl TrackSample {
    pub fn from_track(track: &Track<'_>, site: &str) -> Self {
        let shown = &track.fixes[..track.fixes.len().min(MAX_SAMPLE_FIXES)];
        Self {
            vehicle: track.vehicle,
            site: site.into(),
            name: track.name.into(),
            read_count: track.fixes.len(),
            written_count: 0,
            before: shown.iter().map(|fix| [fix.x, fix.y]).collect(),
            after: Vec::new(),
            last_instant: shown[shown.len() - 1].instant,
        }
    }

    pub fn add_point(&mut self, point: &TrackPoint) {
        self.written_count += 1;
        if point.instant > self.last_instant || self.written_count > 3 * MAX_SAMPLE_FIXES {
            return;
        }
        match self.after.last_mut().filter(|_| !point.follows_jump) {
            Some(leg) => leg.push(point.coordinates),
            None => self.after.push(vec![point.coordinates]),
        }
    }

    pub(super) fn build_table(samples: &[Self]) -> Table {
        Table::from_items("samples", samples)
            .with_column("vehicle", |sample| sample.name.as_str())
            .with_column("site", |sample| sample.site.as_str())
            .with_column("fixes_read", |sample| sample.read_count)
            .with_column("fixes_written", |sample| sample.written_count)
            .build()
    }

    pub(super) fn build_geometry(&self) -> RowGeometry {
        let traces = vec![
            Trace { name: "as read".into(), paths: vec![self.before.clone()], is_faint: true },
            Trace { name: "prepared".into(), paths: self.after.clone(), is_faint: false },
        ];
        RowGeometry { paths: self.after.clone(), traces, ..RowGeometry::default() }
    }
}
