//! The records that support a finding, as a table, on the map and as a chart of time by checkpoint.

use std::collections::BTreeMap;

use super::global_catalog::GlobalCatalog;
use super::reveal::{FixRow, NamedPass, PassRow, RevealResponse};
use myrmex_engine::{Plot, PlotType, Point, Row, RowGeometry, Scale, Series, Table, TableValue, Trace};
use myrmex_model::time::{Duration, HOUR, LocalTime};
use myrmex_model::track::CoordinateSystem;

/// Records further apart than this belong to different journeys.
const MAX_JOURNEY_GAP: Duration = HOUR;
const MAX_DRAWN_PASSES: usize = 600;
const MAX_DRAWN_FIXES: usize = 2000;

/// The evidence of one kind of finding.
#[derive(Clone)]
pub struct Evidence {
    /// Has the columns of the evidence and no rows.
    empty_table: Table,
    /// The geometry of each finding that has evidence, in order.
    geometries: Vec<RowGeometry>,
    /// The position of each record, finding by finding.
    points: Vec<Option<Point>>,
}

impl Evidence {
    /// `key_column` names the column that identifies a record's finding. Each finding's rows must be sorted
    /// by time.
    pub fn from_passes<'a>(
        key_column: &'static str,
        (catalog, revealed): (&'a GlobalCatalog, &'a RevealResponse),
        findings: impl Iterator<Item = (TableValue, Vec<&'a PassRow>)>,
    ) -> Self {
        let build_table = |finding: TableValue, passes: Vec<NamedPass<'a>>| {
            NamedPass::add_columns(
                Table::from_items("evidence", passes).with_column(key_column, move |_| finding.clone()),
            )
            .build()
        };
        let empty_table = build_table(TableValue::Empty, Vec::new());
        let mut points = Vec::new();
        let geometries = findings.map(|(finding, rows)| {
            // Label the rows of a single vehicle by plate as read, and those of several vehicles by their
            // ids.
            let is_single_vehicle = rows.iter().all(|row| row.vehicle == rows[0].vehicle);
            let convert_row = |row: &'a PassRow| {
                let name =
                    revealed.get_real_name(row.vehicle).filter(|_| !is_single_vehicle).unwrap_or(&row.read);
                Some((row.resolve_names(catalog)?, Observation::from_pass(row, name, catalog)?))
            };
            let (passes, observations): (_, Vec<_>) = rows.into_iter().filter_map(convert_row).unzip();
            points.extend(observations.iter().map(|observation| observation.position));
            let note = (observations.len() > MAX_DRAWN_PASSES)
                .then_some("Only the first journeys are drawn; the CSV files have all.");
            let observations = &observations[..observations.len().min(MAX_DRAWN_PASSES)];
            RowGeometry {
                plots: vec![Plot { note, ..plot_time_by_checkpoint(observations) }],
                ..build_evidence_geometry(build_table(finding, passes), observations)
            }
        });
        Self { geometries: geometries.collect(), empty_table, points }
    }

    pub fn from_fixes<'a>(
        key_column: &'static str,
        coordinate_system: CoordinateSystem,
        findings: impl Iterator<Item = (TableValue, Vec<&'a FixRow>)>,
    ) -> Self {
        let build_table = |finding: TableValue, rows: Vec<&'a FixRow>| {
            let table = Table::from_items("evidence", rows).with_column(key_column, move |_| finding.clone());
            FixRow::add_columns(table, coordinate_system).build()
        };
        let empty_table = build_table(TableValue::Empty, Vec::new());
        let mut points = Vec::new();
        let geometries = findings.map(|(finding, rows)| {
            points.extend(rows.iter().map(|row| Some(row.position())));
            let observations: Vec<_> =
                rows.iter().take(MAX_DRAWN_FIXES).map(|row| Observation::from_fix(row)).collect();
            build_evidence_geometry(build_table(finding, rows.clone()), &observations)
        });
        Self { geometries: geometries.collect(), empty_table, points }
    }

    /// Returns the geometry of a finding, whose paths are those of its first vehicle.
    pub fn build_geometry(&self, finding: usize) -> RowGeometry {
        let geometry = self
            .geometries
            .get(finding)
            .filter(|geometry| geometry.evidence.as_ref().is_some_and(|table| table.row_count > 0));
        geometry.cloned().unwrap_or_default()
    }

    /// Returns a geometry builder for a table that has a finding's 1-based number in `column`.
    pub fn make_geometry_lookup(
        &self,
        column: &'static str,
    ) -> impl Fn(usize, Row<'_>) -> RowGeometry + use<> {
        let paths: Vec<_> = self.geometries.iter().map(|geometry| geometry.paths.clone()).collect();
        move |_, row| RowGeometry {
            paths: paths.get(row.get_index(column)).cloned().unwrap_or_default(),
            ..RowGeometry::default()
        }
    }

    /// Returns the evidence of all findings as one table.
    pub fn to_table(&self) -> Table {
        let tables = self.geometries.iter().flat_map(|geometry| &geometry.evidence);

        let points = self.points.clone();
        self.empty_table
            .concat_rows(tables)
            .with_row_geometry(move |row, _| RowGeometry::from_points(points[row]))
    }
}

struct Observation<'a> {
    vehicle: &'a str,
    wall_clock: LocalTime,
    checkpoint: &'a str,
    position: Option<Point>,
}

impl<'a> Observation<'a> {
    fn from_pass(row: &PassRow, vehicle: &'a str, catalog: &'a GlobalCatalog) -> Option<Self> {
        let &index = catalog.sites[catalog.get_site_index(&row.site).ok()?]
            .checkpoints
            .get(row.checkpoint as usize)?;
        let checkpoint = &catalog.checkpoints[index as usize].name;
        Some(Self { vehicle, wall_clock: row.wall_clock, checkpoint, position: catalog.get_point(index) })
    }

    fn from_fix(row: &'a FixRow) -> Self {
        Self {
            vehicle: &row.read,
            wall_clock: row.wall_clock,
            checkpoint: "",
            position: Some(row.position()),
        }
    }

    fn is_same_journey(&self, next: &Self) -> bool {
        next.wall_clock.saturating_duration_since(self.wall_clock) <= MAX_JOURNEY_GAP
    }
}

fn group_by_vehicle<'a>(observations: &'a [Observation<'a>]) -> BTreeMap<&'a str, Vec<&'a Observation<'a>>> {
    let mut vehicles = BTreeMap::<_, Vec<_>>::new();
    observations
        .iter()
        .for_each(|observation| vehicles.entry(observation.vehicle).or_default().push(observation));
    vehicles
}

fn build_evidence_geometry(table: Table, observations: &[Observation<'_>]) -> RowGeometry {
    let trace = |(name, observations): (&str, Vec<&Observation<'_>>)| {
        let journeys = observations.chunk_by(|a, b| a.is_same_journey(b));
        let paths = journeys
            .map(|journey| journey.iter().filter_map(|observation| observation.position).collect::<Vec<_>>());
        Trace { name: name.into(), paths: paths.filter(|path| !path.is_empty()).collect(), is_faint: false }
    };
    let traces: Vec<Trace> = group_by_vehicle(observations)
        .into_iter()
        .map(trace)
        .filter(|trace| !trace.paths.is_empty())
        .collect();
    RowGeometry {
        paths: traces.first().map(|trace| trace.paths.clone()).unwrap_or_default(),
        traces,
        evidence: Some(table),
        ..RowGeometry::default()
    }
}

/// Plots a page for each journey and a line for each vehicle. The lines of vehicles that travel together
/// coincide.
fn plot_time_by_checkpoint(observations: &[Observation<'_>]) -> Plot {
    let series = observations.chunk_by(Observation::is_same_journey).flat_map(|journey| {
        let page = journey[0].wall_clock.to_civil_time().strftime("%a %Y-%m-%d %H:%M").to_string();
        group_by_vehicle(journey).into_iter().map(move |(vehicle, observations)| {
            let points = observations
                .iter()
                .map(|observation| (observation.wall_clock.format_iso(None), observation.checkpoint));
            Series { page: Some(page.clone()), ..Series::from_points(points).with_name(vehicle) }
        })
    });
    Plot::new(
        "Time by checkpoint",
        PlotType::Line,
        [Scale::Time.to_axis(""), Scale::Names.to_axis("")],
        Vec::from_iter(series),
    )
}
