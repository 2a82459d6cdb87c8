//! The phase in which sites convert trips into sequences of areas.

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use crate::areas::{PointColumns, QuantizedPosition, encode_fixed_point};
use crate::shared::track_scan::scan_tracks;
use crate::trips::{SegmentationStats, Trip, TripSegmenter};
use myrmex_engine::{
    Disclosure, Job, Partition, Partitioning, Phase, Resolution, VehicleCounter, merge_sorted,
};
use myrmex_model::track::{CleaningOptions, CoordinateSystem};
use myrmex_model::{Error, Result};

#[derive(Serialize, Deserialize)]
pub struct RouteRequest {
    pub cleaning: CleaningOptions,
    pub segmenter: TripSegmenter,
    pub centres: Vec<QuantizedPosition>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct RoutedTrip {
    pub trip: Trip,
    /// Area indexes without consecutive duplicates. Empty if the route was suppressed.
    pub route: Vec<u32>,
}

impl RoutedTrip {
    /// Returns the first and last area, or `None` if the route was suppressed.
    pub fn get_endpoints(&self) -> Option<[u32; 2]> {
        Some([*self.route.first()?, *self.route.last()?])
    }
}

pub struct RoutePhase;

impl Phase for RoutePhase {
    const NAME: &str = "routes";
    const DISCLOSURE: Disclosure = Disclosure::VehicleSummaries;
    type Broadcast = RouteRequest;
    type Partial = (SegmentationStats, Vec<RoutedTrip>);
    type State = ();

    fn get_partitioning(_: &RouteRequest) -> Partitioning {
        Partitioning::ByVehicle { by_instant: true }
    }

    fn get_resolutions(request: &RouteRequest) -> Vec<Resolution> {
        [request.segmenter.get_resolutions(), vec![Resolution::AreaCount(request.centres.len())]].concat()
    }

    fn map(request: &RouteRequest, partition: &Partition<'_>, (): &mut ()) -> Result<Self::Partial> {
        let centres = PointColumns::from_centres(&request.centres)?;
        let coordinate_system = CoordinateSystem::from_record_kind(partition.site.kind);
        let (segmenter, mut stats) = request.segmenter.apply_limits(partition.limits);
        let rounding = stats.rounding;
        let mut trips = Vec::new();
        scan_tracks(partition, &request.cleaning, |track| {
            segmenter.split_track(&track, coordinate_system, &mut stats, |trip, fixes| {
                let points =
                    PointColumns::from_iter(fixes.iter().map(|fix| encode_fixed_point(fix.position)));
                let mut route = Vec::new();
                points.assign_nearest(0..fixes.len(), &centres, |_, area, _| {
                    route.extend(Some(area as u32).filter(|area| route.last() != Some(area)));
                });
                trips.push(RoutedTrip { trip: trip.apply_rounding(rounding), route });
            });
        })?;
        if !rounding.is_exact() {
            trips.sort_unstable();
        }
        Ok((stats, trips))
    }

    fn combine((stats, trips): &mut Self::Partial, other: Self::Partial) {
        stats.add_counts(&other.0);
        merge_sorted(trips, other.1);
    }

    /// Clears the routes between endpoints that fewer than `min_vehicles` share: they would reveal where
    /// those vehicles' drivers live and work.
    fn suppress_small_aggregates((_, trips): &mut Self::Partial, min_vehicles: u32) {
        let mut vehicles = HashMap::<Option<[u32; 2]>, VehicleCounter<_>>::default();
        for routed in trips.iter() {
            vehicles.entry(routed.get_endpoints()).or_default().add_vehicle(routed.trip.vehicle);
        }
        trips
            .iter_mut()
            .filter(|trip| !vehicles[&trip.get_endpoints()].has_at_least(min_vehicles))
            .for_each(|trip| trip.route.clear());
    }
}

impl RoutePhase {
    /// Returns the trips of all sites, with validated area indexes.
    pub fn collect_routes(
        job: &mut Job<'_>,
        request: &RouteRequest,
    ) -> Result<(SegmentationStats, Vec<RoutedTrip>)> {
        let area_count = request.centres.len();
        let partial = job.run_round::<Self>(request)?;
        if partial.1.iter().flat_map(|routed| &routed.route).any(|&area| area as usize >= area_count) {
            return Err(Error::Malformed(format!("a route has an area index outside 0..{area_count}")));
        }
        Ok(partial)
    }
}
