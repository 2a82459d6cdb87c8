//! The vehicles and records that a search has found, validated and in the order of its tables.

use super::id_matcher::IdMatch;
use super::matching::Matches;
use crate::shared::global_catalog::GlobalCatalog;
use crate::shared::reveal::RevealResponse;
use myrmex_model::record::RecordKind;
use myrmex_model::time::LocalTime;
use myrmex_model::vehicle::Pseudonym;
use myrmex_model::{Error, Result};

pub struct FoundVehicle {
    pub pseudonym: Pseudonym,
    pub name: String,
    pub id_match: Option<IdMatch>,
}

/// The fields that a pass and a fix share.
pub struct FoundRecord<'a> {
    pub wall_clock: LocalTime,
    pub utc_offset_minutes: Option<i16>,
    pub site: &'a str,
    pub read: &'a str,
}

impl FoundRecord<'_> {
    pub fn format_time(&self) -> String {
        self.wall_clock.format_iso(self.utc_offset_minutes)
    }
}

pub struct SearchResult {
    pub catalog: GlobalCatalog,
    pub kind: RecordKind,
    /// Sorted by name. Each has a record.
    pub vehicles: Vec<FoundVehicle>,
    pub revealed: RevealResponse,
}

impl SearchResult {
    pub fn new(
        catalog: GlobalCatalog,
        kind: RecordKind,
        matches: &Matches,
        revealed: RevealResponse,
    ) -> Result<Self> {
        let has_other_kind =
            if kind.is_fixes() { !revealed.rows.is_empty() } else { !revealed.fixes.is_empty() };
        let is_sorted = revealed.rows.is_sorted() && revealed.fixes.is_sorted();
        if has_other_kind
            || !is_sorted
            || revealed.rows.iter().any(|row| row.resolve_names(&catalog).is_none())
        {
            return Err(Error::Malformed(
                "a site sent records that are unsorted or do not match its catalog".into(),
            ));
        }
        let with_records =
            matches.vehicles.iter().filter(|&(&pseudonym, _)| revealed.count_records(pseudonym) > 0);
        let mut vehicles = Vec::from_iter(with_records.map(|(&pseudonym, entry)| FoundVehicle {
            pseudonym,
            name: revealed.get_display_name(pseudonym),
            id_match: entry.id_match,
        }));
        vehicles.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(Self { catalog, kind, vehicles, revealed })
    }

    /// Iterates over the records of `vehicle` in time order.
    pub fn iter_records(&self, vehicle: &FoundVehicle) -> impl DoubleEndedIterator<Item = FoundRecord<'_>> {
        let pseudonym = vehicle.pseudonym;
        (0..self.revealed.count_records(pseudonym)).map(move |index| self.get_record(pseudonym, index))
    }

    pub fn get_record(&self, vehicle: Pseudonym, index: usize) -> FoundRecord<'_> {
        let (wall_clock, utc_offset_minutes, site, read) = if self.kind.is_fixes() {
            let row = &self.revealed.get_fix_rows(vehicle)[index];
            (row.wall_clock, row.utc_offset_minutes, &row.site, &row.read)
        } else {
            let row = &self.revealed.get_pass_rows(vehicle)[index];
            (row.wall_clock, row.utc_offset_minutes, &row.site, &row.read)
        };
        FoundRecord { wall_clock, utc_offset_minutes, site, read }
    }
}
