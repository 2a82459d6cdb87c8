//! Collects what rows of passes say beyond their records: each checkpoint's position and each plate's issuer.

use std::hash::BuildHasher;
use std::sync::Mutex;

use anyhow::{Result, bail};
use foldhash::fast::FixedState;
use myrmex_model::geometry::Position;
use myrmex_model::record::{Pass, normalise_label};
use myrmex_model::time::{Duration, Instant, MINUTE};
use myrmex_storage::parse_cache::{ParseCache, pack_key};
use myrmex_support::lock_mutex;

use super::positions::{parse_coordinate, validate_degrees};
use super::values::{is_null_cell, parse_text};
use crate::row::Row;
use crate::schema::column_mapping::ColumnMapping;
use crate::schema::roles::Role;

/// Passes that lie at most this far apart in time count as simultaneous.
const SIMULTANEOUS_WINDOW: Duration = MINUTE;

/// The bounding box of the positions that the rows give one checkpoint.
#[derive(Clone)]
pub struct PositionBounds {
    pub name: String,
    corners: [Position; 2],
}

impl PositionBounds {
    pub fn merge(&mut self, other: &Self) {
        other.corners.iter().for_each(|corner| self.add_position(*corner));
    }

    fn add_position(&mut self, position: Position) {
        let [low, high] = &mut self.corners;
        *low = Position { lon: low.lon.min(position.lon), lat: low.lat.min(position.lat) };
        *high = Position { lon: high.lon.max(position.lon), lat: high.lat.max(position.lat) };
    }

    pub fn compute_diagonal_metres(&self) -> f64 {
        self.corners[0].to_cartesian().compute_distance(self.corners[1].to_cartesian())
    }

    pub fn compute_centre(&self) -> Position {
        let [low, high] = self.corners;
        Position { lon: low.lon.midpoint(high.lon), lat: low.lat.midpoint(high.lat) }
    }
}

/// The latest pass of a plate that had an issuer.
#[derive(Clone, Copy)]
struct IssuerSighting {
    issuer_hash: u64,
    instant: Instant,
    checkpoint: u32,
}

/// The details of all tables of an ingest.
#[derive(Default)]
pub struct PassDetails {
    /// Indexed by checkpoint id.
    bounds: Mutex<Vec<Option<PositionBounds>>>,
    /// Indexed by plate id.
    issuers: Mutex<Vec<Option<IssuerSighting>>>,
}

/// Per-thread state that spares most rows from being parsed.
#[derive(Default)]
pub struct PassDetailCache {
    /// The keys of the last longitude and latitude, by checkpoint id.
    position_keys: Vec<Option<[(u64, u64); 2]>>,
    issuer_hashes: ParseCache<Option<u64>>,
}

/// Returns a key that identifies the coordinate's text or typed value. The tags exceed the length in a packed key.
#[inline(always)]
fn compute_coordinate_key(mapping: &ColumnMapping, row: &Row<'_>, role: Role) -> (u64, u64) {
    const TYPED_TAG: u64 = 16;
    const HASHED_TAG: u64 = 17;
    match mapping.get_cell(row, role) {
        [] => mapping.get_typed_number(row, role).map_or_default(|number| (number.to_bits(), TYPED_TAG)),
        cell => pack_key(cell).unwrap_or_else(|| (FixedState::default().hash_one(cell), HASHED_TAG)),
    }
}

#[inline(always)]
fn get_or_grow<T: Clone>(values: &mut Vec<Option<T>>, index: u32) -> &mut Option<T> {
    if values.len() <= index as usize {
        values.resize(index as usize + 1, None);
    }
    &mut values[index as usize]
}

impl PassDetails {
    pub fn list_bounds(&self) -> Vec<PositionBounds> {
        lock_mutex(&self.bounds).iter().flatten().cloned().collect()
    }

    /// Adds the position in `row` to the bounds of `checkpoint`, unless its previous row had the same cells.
    #[inline(always)]
    pub fn add_position(
        &self,
        row: &Row<'_>,
        checkpoint: u32,
        mapping: &ColumnMapping,
        cache: &mut PassDetailCache,
    ) {
        let keys = [
            compute_coordinate_key(mapping, row, Role::Lon),
            compute_coordinate_key(mapping, row, Role::Lat),
        ];
        let last_keys = get_or_grow(&mut cache.position_keys, checkpoint);
        if *last_keys != Some(keys) {
            *last_keys = Some(keys);
            self.extend_bounds(*row, checkpoint, mapping);
        }
    }

    #[cold]
    fn extend_bounds(&self, row: Row<'_>, checkpoint: u32, mapping: &ColumnMapping) {
        if let [Ok(lon), Ok(lat)] = [Role::Lon, Role::Lat].map(|role| parse_coordinate(mapping, &row, role))
            && validate_degrees(lon, lat).is_ok()
        {
            let position = Position { lon, lat };
            let name = || parse_text(mapping.get_cell(&row, Role::Checkpoint)).unwrap_or_default().to_owned();
            get_or_grow(&mut lock_mutex(&self.bounds), checkpoint)
                .get_or_insert_with(|| PositionBounds { name: name(), corners: [position; 2] })
                .add_position(position);
        }
    }

    /// Fails if one plate has two issuers. If the column may instead describe the camera, the passes must also
    /// be simultaneous and at different checkpoints.
    pub fn validate_issuers<'r>(
        &self,
        passes: impl Iterator<Item = (Row<'r>, &'r Pass)>,
        mapping: &ColumnMapping,
        first_line: u64,
        cache: &mut PassDetailCache,
    ) -> Result<()> {
        let [vehicle_name, state_name] = [Role::Vehicle, Role::State]
            .map(|role| mapping.get_fields(role).first().map_or("", |field| field.get_name()));
        let describes_plate = Role::match_name(state_name).is_none_or(|(_, rank)| rank == 0);
        let issuers = &mut *lock_mutex(&self.issuers);
        for (row, &Pass { plate, instant, checkpoint, .. }) in passes {
            let cell = mapping.get_cell(&row, Role::State);
            let hash_issuer = || {
                let issuer = normalise_label(parse_text(cell).ok().filter(|_| !is_null_cell(cell))?);
                (issuer != "UNKNOWN").then(|| FixedState::default().hash_one(issuer))
            };
            let Some(issuer_hash) = cache.issuer_hashes.get_or_parse(cell, hash_issuer) else { continue };
            let previous =
                get_or_grow(issuers, plate).replace(IssuerSighting { issuer_hash, instant, checkpoint });
            if let Some(previous) = previous.filter(|previous| previous.issuer_hash != issuer_hash)
                && (describes_plate
                    || (previous.checkpoint != checkpoint
                        && (previous.instant - instant).abs() <= SIMULTANEOUS_WINDOW))
            {
                bail!(
                    "line {}: {} has more than one value of {state_name}, so it may be two vehicles: give --columns \
                     'vehicle={vehicle_name}+{state_name}' to tell them apart, or state=@none to ignore it",
                    first_line + row.line,
                    mapping.format_cell(&row, Role::Vehicle),
                );
            }
        }
        Ok(())
    }
}
