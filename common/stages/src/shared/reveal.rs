//! The phase that sends the real ids and raw records of selected vehicles.

use std::collections::BTreeMap;

use foldhash::HashSet;
use serde::{Deserialize, Serialize};

use super::global_catalog::GlobalCatalog;
use myrmex_engine::{
    Disclosure, Job, Partition, Partitioning, Phase, RecordSelection, SiteCatalog, TableBuilder, merge_sorted,
};
use myrmex_model::Result;
use myrmex_model::record::{Fix, Pass, Record, Speed};
use myrmex_model::time::LocalTime;
use myrmex_model::track::CoordinateSystem;
use myrmex_model::vehicle::{Plate, Pseudonym, normalise_plate};

/// The vehicles to identify, each with whether its records are requested too.
pub type RevealRequest = BTreeMap<Pseudonym, bool>;

/// A pass as it leaves its site. The indexes are into that site's lists.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct PassRow {
    pub vehicle: Pseudonym,
    pub wall_clock: LocalTime,
    pub utc_offset_minutes: Option<i16>,
    pub site: String,
    pub checkpoint: u32,
    pub direction: u16,
    pub colour: u16,
    pub speed: Speed,
    pub read: String,
}

impl PassRow {
    /// Returns `None` if the row's site or one of its indexes is not in `catalog`.
    pub fn resolve_names<'a>(&'a self, catalog: &'a GlobalCatalog) -> Option<NamedPass<'a>> {
        let site = &catalog.sites[catalog.get_site_index(&self.site).ok()?].site;
        Some(NamedPass {
            row: self,
            checkpoint: &site.checkpoints.get(self.checkpoint as usize)?.name,
            direction: site.directions.get(usize::from(self.direction))?,
            colour: site.colours.get(usize::from(self.colour))?,
        })
    }
}

/// A [`PassRow`] with the names that its indexes refer to.
pub struct NamedPass<'a> {
    pub row: &'a PassRow,
    pub(crate) checkpoint: &'a str,
    pub(crate) direction: &'a str,
    pub(crate) colour: &'a str,
}

impl<'a> NamedPass<'a> {
    /// Adds the columns of a pass. `vehicle` is the id as it was read.
    pub fn add_columns(table: TableBuilder<'a, Self>) -> TableBuilder<'a, Self> {
        table
            .with_column("vehicle", |pass| pass.row.read.as_str())
            .with_column("time", |pass| pass.row.wall_clock.format_iso(pass.row.utc_offset_minutes))
            .with_column("checkpoint", |pass| pass.checkpoint)
            .with_column("direction", |pass| pass.direction)
            .with_column("speed", |pass| pass.row.speed.to_kmh())
            .with_column("colour", |pass| pass.colour)
            .with_column("site", |pass| pass.row.site.as_str())
    }
}

/// A fix as it leaves its site.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct FixRow {
    pub vehicle: Pseudonym,
    pub wall_clock: LocalTime,
    pub utc_offset_minutes: Option<i16>,
    pub site: String,
    /// The bits of x and y, since `f64` does not implement `Ord`.
    position: [u64; 2],
    pub read: String,
}

impl FixRow {
    /// Longitude and latitude, or planar x and y.
    pub fn position(&self) -> [f64; 2] {
        self.position.map(f64::from_bits)
    }

    /// Adds the columns of a fix. `vehicle` is the id as it was read.
    pub fn add_columns<'a>(
        table: TableBuilder<'a, &'a Self>,
        coordinate_system: CoordinateSystem,
    ) -> TableBuilder<'a, &'a Self> {
        let [x, y] = coordinate_system.axis_names();
        table
            .with_column("vehicle", |row| row.read.as_str())
            .with_column("time", |row| row.wall_clock.format_iso(row.utc_offset_minutes))
            .with_column(x, |row| row.position()[0])
            .with_column(y, |row| row.position()[1])
            .with_column("site", |row| row.site.as_str())
    }
}

/// One spelling of a vehicle's id. The field order makes the preferred spelling sort first.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct Spelling {
    vehicle: Pseudonym,
    is_misread: bool,
    is_unnormalized: bool,
    text: String,
}

impl Spelling {
    fn from_plate(plate: &Plate) -> Self {
        Self {
            vehicle: plate.vehicle,
            is_misread: plate.is_misread,
            is_unnormalized: *plate.read != normalise_plate(&plate.read),
            text: plate.read.to_string(),
        }
    }
}

#[derive(Default, Serialize, Deserialize)]
pub struct RevealResponse {
    /// Sorted.
    names: Vec<Spelling>,
    pub(crate) rows: Vec<PassRow>,
    pub(crate) fixes: Vec<FixRow>,
}

impl RevealResponse {
    /// Runs the reveal phase. The response is empty if the sites do not allow it.
    pub fn request_reveal(job: &mut Job<'_>, request: RevealRequest) -> Result<Self> {
        if request.is_empty() || !job.allows_disclosure(Reveal::DISCLOSURE) {
            Ok(Self::default())
        } else {
            job.run_round::<Reveal>(&request)
        }
    }

    /// Reads the ids and records of `selection`, which does not load the site's other records. Returns `None` if
    /// they exceed its `max_record_count`.
    pub(crate) fn from_selection(
        partition: &Partition<'_>,
        selection: &RecordSelection<'_>,
    ) -> Result<Option<Self>> {
        let mut response = Self::default();
        let mut named_plates = HashSet::default();
        let mut add_name = |index: u32, plate: &Plate| {
            response.names.extend(named_plates.insert(index).then(|| Spelling::from_plate(plate)))
        };
        let is_complete = if partition.site.kind.is_fixes() {
            partition.scan_selection(selection, |fix: &Fix, plate| {
                add_name(fix.plate, plate);
                response.fixes.push(make_fix_row(partition.site, plate, fix));
            })?
        } else {
            partition.scan_selection(selection, |pass: &Pass, plate| {
                add_name(pass.plate, plate);
                response.rows.push(make_pass_row(partition.site, plate, pass));
            })?
        };
        Ok(is_complete.then(|| {
            response.names.sort_unstable();
            response.rows.sort_unstable();
            response.fixes.sort_unstable();
            response
        }))
    }

    /// Returns the ids and records that `request` asks for.
    pub(crate) fn select_requested(&self, request: &RevealRequest) -> Self {
        let with_records =
            || request.iter().filter(|&(_, &includes_rows)| includes_rows).map(|(&vehicle, _)| vehicle);
        Self {
            names: self.names.iter().filter(|name| request.contains_key(&name.vehicle)).cloned().collect(),
            rows: with_records().flat_map(|vehicle| self.get_pass_rows(vehicle)).cloned().collect(),
            fixes: with_records().flat_map(|vehicle| self.get_fix_rows(vehicle)).cloned().collect(),
        }
    }

    /// Iterates over each vehicle's ids as they were read.
    pub(crate) fn iter_spellings(&self) -> impl Iterator<Item = (Pseudonym, &str)> {
        self.names.iter().map(|spelling| (spelling.vehicle, spelling.text.as_str()))
    }

    pub(crate) fn count_records(&self, vehicle: Pseudonym) -> usize {
        self.get_pass_rows(vehicle).len() + self.get_fix_rows(vehicle).len()
    }

    /// Returns the vehicle's id as its sites spell it, or else its pseudonym.
    pub fn get_display_name(&self, vehicle: Pseudonym) -> String {
        self.get_real_name(vehicle).map_or_else(|| vehicle.to_string(), str::to_owned)
    }

    pub(crate) fn get_real_name(&self, vehicle: Pseudonym) -> Option<&str> {
        let spelling = self.names.get(self.names.partition_point(|spelling| spelling.vehicle < vehicle))?;
        (spelling.vehicle == vehicle).then_some(&spelling.text)
    }

    pub fn get_pass_rows(&self, vehicle: Pseudonym) -> &[PassRow] {
        find_vehicle_rows(&self.rows, vehicle, |row| row.vehicle)
    }

    pub fn get_fix_rows(&self, vehicle: Pseudonym) -> &[FixRow] {
        find_vehicle_rows(&self.fixes, vehicle, |row| row.vehicle)
    }
}

fn find_vehicle_rows<T>(sorted: &[T], vehicle: Pseudonym, get_vehicle: fn(&T) -> Pseudonym) -> &[T] {
    let tail = &sorted[sorted.partition_point(|row| get_vehicle(row) < vehicle)..];
    &tail[..tail.partition_point(|row| get_vehicle(row) == vehicle)]
}

pub struct Reveal;

impl Phase for Reveal {
    const NAME: &str = "reveal";
    const DISCLOSURE: Disclosure = Disclosure::Records;
    type Broadcast = RevealRequest;
    type Partial = RevealResponse;
    type State = ();

    fn get_partitioning(_: &RevealRequest) -> Partitioning {
        Partitioning::ByVehicle { by_instant: false }
    }

    fn get_audited_vehicles(request: &RevealRequest) -> Vec<Pseudonym> {
        request.keys().copied().collect()
    }

    fn map(request: &RevealRequest, partition: &Partition<'_>, (): &mut ()) -> Result<RevealResponse> {
        let mut revealed = RevealResponse::default();
        let mut selected_plates = HashSet::default();
        for (index, plate) in partition.iter_plates() {
            if let Some(&includes_rows) = request.get(&plate.vehicle) {
                revealed.names.push(Spelling::from_plate(plate));
                selected_plates.extend(includes_rows.then_some(index));
            }
        }
        revealed.names.sort();
        if partition.site.kind.is_fixes() {
            revealed.fixes = collect_rows(partition, &selected_plates, make_fix_row)?;
        } else {
            revealed.rows = collect_rows(partition, &selected_plates, make_pass_row)?;
        }
        Ok(revealed)
    }

    fn combine(into: &mut RevealResponse, RevealResponse { names, rows, fixes }: RevealResponse) {
        merge_sorted(&mut into.names, names);
        merge_sorted(&mut into.rows, rows);
        merge_sorted(&mut into.fixes, fixes);
    }
}

fn collect_rows<R: Record, T: Ord>(
    partition: &Partition<'_>,
    plates: &HashSet<u32>,
    make_row: fn(&SiteCatalog, &Plate, &R) -> T,
) -> Result<Vec<T>> {
    let mut rows = Vec::new();
    if !plates.is_empty() {
        partition.scan_unordered(|records: &[R]| {
            let selected = records.iter().filter(|record| plates.contains(&record.plate()));
            rows.extend(selected.map(|record| make_row(partition.site, partition.get_plate(record), record)));
        })?;
    }
    rows.sort();
    Ok(rows)
}

fn make_fix_row(site: &SiteCatalog, plate: &Plate, fix: &Fix) -> FixRow {
    FixRow {
        vehicle: plate.vehicle,
        wall_clock: fix.wall_clock(),
        utc_offset_minutes: site.has_zone.then_some(fix.utc_offset_minutes),
        site: site.name.clone(),
        position: [fix.x, fix.y].map(f64::to_bits),
        read: plate.read.to_string(),
    }
}

fn make_pass_row(site: &SiteCatalog, plate: &Plate, pass: &Pass) -> PassRow {
    PassRow {
        vehicle: plate.vehicle,
        wall_clock: pass.wall_clock(),
        utc_offset_minutes: site.has_zone.then_some(pass.utc_offset_minutes),
        site: site.name.clone(),
        checkpoint: pass.checkpoint,
        direction: pass.direction,
        colour: site.get_colour_index(pass),
        speed: pass.speed,
        read: plate.read.to_string(),
    }
}
