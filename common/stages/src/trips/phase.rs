//! The phase in which sites split their tracks. Positions leave a site only if the job's disclosure level
//! allows it.

use serde::{Deserialize, Serialize};

use super::stays::StayPoint;
use super::{SegmentationStats, Trip, TripSegmenter, ZonedInstant};
use crate::shared::track_scan::scan_tracks;
use myrmex_engine::{
    Columns, Disclosure, Partition, Partitioning, Phase, Resolution, SiteRows, TableValue, TripRounding,
    merge_sorted,
};
use myrmex_model::Result;
use myrmex_model::track::{CleaningOptions, CleaningStats, CoordinateSystem, Track};
use myrmex_model::vehicle::Pseudonym;

#[derive(Clone, Serialize, Deserialize)]
pub struct TripRequest {
    pub cleaning: CleaningOptions,
    pub segmenter: TripSegmenter,
    /// If false, stays and trip endpoints are written at the site.
    pub sends_positions: bool,
}

/// The bit patterns of x and y, which implement `Ord`, unlike `f64`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct OrderedPosition([u64; 2]);

impl OrderedPosition {
    fn from_coordinates(coordinates: [f64; 2]) -> Self {
        Self(coordinates.map(f64::to_bits))
    }

    pub fn to_coordinates(self) -> [f64; 2] {
        self.0.map(f64::from_bits)
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Stay {
    pub vehicle: Pseudonym,
    pub start: ZonedInstant,
    pub end: ZonedInstant,
    pub position: OrderedPosition,
    pub fix_count: u64,
    /// Whether the track ends during the stay, so that `end` is only a lower bound.
    pub is_open: bool,
}

impl Stay {
    fn from_stay_point(
        stay_point: &StayPoint,
        track: &Track<'_>,
        coordinate_system: CoordinateSystem,
    ) -> Self {
        let fixes = &track.points[stay_point.fixes.clone()];
        Self {
            vehicle: track.vehicle,
            start: ZonedInstant::from_track_point(&fixes[0]),
            end: ZonedInstant::from_track_point(&fixes[fixes.len() - 1]),
            position: OrderedPosition::from_coordinates(coordinate_system.to_coordinates(stay_point.mean)),
            fix_count: fixes.len() as u64,
            is_open: stay_point.fixes.end() + 1 == track.points.len(),
        }
    }

    fn apply_rounding(self, rounding: TripRounding) -> Self {
        let [start, end] = self.start.round_interval(self.end, rounding);
        Self { start, end, fix_count: rounding.round_fix_count(self.fix_count), ..self }
    }

    /// Returns the columns after `vehicle`, for the result and for the table at the site.
    pub fn build_columns(coordinate_system: CoordinateSystem, has_zone: bool) -> Columns<'static, Self> {
        let [x, y] = coordinate_system.axis_names();
        Columns::<Self>::default()
            .with_column("start", move |stay| stay.start.to_value(has_zone))
            .with_column("end", move |stay| stay.end.to_value(has_zone))
            .with_column(x, |stay| stay.position.to_coordinates()[0])
            .with_column(y, |stay| stay.position.to_coordinates()[1])
            .with_column("seconds", |stay| stay.start.seconds_until(stay.end))
            .with_column("fixes", |stay| stay.fix_count)
            .with_column("open", |stay| stay.is_open.to_string())
    }
}

/// Returns the x and y columns of a trip's start, and those of its end.
pub fn get_endpoint_columns(coordinate_system: CoordinateSystem) -> [[&'static str; 2]; 2] {
    coordinate_system.select_value(
        [["start_lon", "start_lat"], ["end_lon", "end_lat"]],
        [["start_x", "start_y"], ["end_x", "end_y"]],
    )
}

/// A trip with its start and end position, if positions are available.
type LocatedTrip = (Trip, Option<[OrderedPosition; 2]>);

/// Returns the columns after `vehicle`, for the result and for the table at the site.
pub fn build_trip_columns(
    coordinate_system: CoordinateSystem,
    has_zone: bool,
) -> Columns<'static, LocatedTrip> {
    let [[start_x, start_y], [end_x, end_y]] = get_endpoint_columns(coordinate_system);
    Columns::<LocatedTrip>::default()
        .with_column("start", move |(trip, _)| trip.start.to_value(has_zone))
        .with_column("end", move |(trip, _)| trip.end.to_value(has_zone))
        .with_column("metres", |(trip, _)| trip.length_metres())
        .with_column("seconds", |(trip, _)| trip.duration_seconds())
        .with_column("fixes", |(trip, _)| trip.fix_count)
        .with_column(start_x, |(_, ends)| ends.map(|[start, _]| start.to_coordinates()[0]))
        .with_column(start_y, |(_, ends)| ends.map(|[start, _]| start.to_coordinates()[1]))
        .with_column(end_x, |(_, ends)| ends.map(|[_, end]| end.to_coordinates()[0]))
        .with_column(end_y, |(_, ends)| ends.map(|[_, end]| end.to_coordinates()[1]))
}

#[derive(Default, Serialize, Deserialize)]
pub struct TripPartial {
    pub cleaning_stats: CleaningStats,
    pub stats: SegmentationStats,
    pub trips: Vec<LocatedTrip>,
    pub stays: Vec<Stay>,
}

/// Writes a table that stays at the site: the column `vehicle`, then `columns`.
struct SiteTableWriter<T> {
    rows: SiteRows,
    columns: Columns<'static, T>,
    /// Reused for each row.
    values: Vec<TableValue>,
}

impl<T> SiteTableWriter<T> {
    fn new(table: &'static str, columns: Columns<'static, T>) -> Self {
        Self {
            rows: SiteRows::new(table, &[&["vehicle"], columns.names()].concat()),
            columns,
            values: Vec::new(),
        }
    }

    fn write_item(&mut self, vehicle: &str, item: &T) {
        self.values.clear();
        self.values.push(vehicle.into());
        self.values.extend(self.columns.compute_values(item));
        self.rows.text.write_row(&self.values);
    }
}

pub struct TripPhase;

impl Phase for TripPhase {
    const NAME: &str = "trips";
    const DISCLOSURE: Disclosure = Disclosure::VehicleSummaries;
    type Broadcast = TripRequest;
    type Partial = TripPartial;
    type State = ();

    fn get_partitioning(_: &TripRequest) -> Partitioning {
        Partitioning::ByVehicle { by_instant: true }
    }

    fn get_disclosure(request: &TripRequest) -> Disclosure {
        if request.sends_positions { Disclosure::Places } else { Self::DISCLOSURE }
    }

    fn get_resolutions(request: &TripRequest) -> Vec<Resolution> {
        request.segmenter.get_resolutions()
    }

    fn map(request: &TripRequest, partition: &Partition<'_>, (): &mut ()) -> Result<TripPartial> {
        let coordinate_system = CoordinateSystem::from_record_kind(partition.site.kind);
        let has_zone = partition.site.has_zone;
        let (segmenter, mut stats) = request.segmenter.apply_limits(partition.limits);
        let rounding = stats.rounding;
        let mut trips = Vec::new();
        let mut stays = Vec::new();
        let mut site_trips = SiteTableWriter::new("trips", build_trip_columns(coordinate_system, has_zone));
        let mut site_stays = SiteTableWriter::new("stays", Stay::build_columns(coordinate_system, has_zone));
        let cleaning_stats = scan_tracks(partition, &request.cleaning, |track| {
            let stay_points = segmenter.split_track(&track, coordinate_system, &mut stats, |trip, fixes| {
                let ends = Some(
                    [&fixes[0], &fixes[fixes.len() - 1]]
                        .map(|end| OrderedPosition::from_coordinates(end.coordinates)),
                );
                trips.push((trip.apply_rounding(rounding), ends.filter(|_| request.sends_positions)));
                if !request.sends_positions {
                    site_trips.write_item(track.name, &(trip, ends));
                }
            });
            let track_stays = stay_points
                .iter()
                .map(|stay_point| Stay::from_stay_point(stay_point, &track, coordinate_system));
            if request.sends_positions {
                return stays.extend(track_stays.map(|stay| stay.apply_rounding(rounding)));
            }
            track_stays.for_each(|stay| site_stays.write_item(track.name, &stay));
            site_trips.rows.end_vehicle(track.name, track.points[0].instant);
            site_stays.rows.end_vehicle(track.name, track.points[0].instant);
        })?;
        if !request.sends_positions {
            partition.tables.write_rows(&partition.site.name, site_trips.rows)?;
            partition.tables.write_rows(&partition.site.name, site_stays.rows)?;
        }
        if !rounding.is_exact() {
            trips.sort_unstable();
            stays.sort_unstable();
        }
        Ok(TripPartial { cleaning_stats, stats, trips, stays })
    }

    fn combine(into: &mut TripPartial, TripPartial { cleaning_stats, stats, trips, stays }: TripPartial) {
        into.cleaning_stats.add_counts(&cleaning_stats);
        into.stats.add_counts(&stats);
        merge_sorted(&mut into.trips, trips);
        merge_sorted(&mut into.stays, stays);
    }
}
