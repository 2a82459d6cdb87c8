//! The zone radius that suits a network, and the dates on which each zone reported.

use std::collections::BTreeSet;

use crate::shared::calendar::ReportingCalendar;
use crate::shared::global_catalog::GlobalCatalog;
use crate::shared::zones::Zones;
use myrmex_engine::InferredParameter;
use myrmex_model::geometry::Cartesian;
use myrmex_model::statistics::find_upper_median_by;
use myrmex_model::time::MILLISECOND;
use myrmex_model::units::{Metres, Quantity};

const MIN_RADIUS_METRES: f64 = 500.0;
const MAX_RADIUS_METRES: f64 = 3000.0;

/// Returns the default of `--zone` in metres, and its description if any checkpoint has a position.
pub fn infer_zone_radius(catalog: &GlobalCatalog) -> (f64, Option<InferredParameter>) {
    let find_median = |measure: &dyn Fn(&Cartesian) -> f64| {
        find_upper_median_by(
            &mut Vec::from_iter(catalog.positions.iter().flatten().map(measure)),
            f64::total_cmp,
        )
    };
    let centre = Cartesian([0, 1, 2].map(|axis| find_median(&|position| position.0[axis]).unwrap_or(0.0)));
    let Some(median_metres) = find_median(&|position| position.compute_distance(centre)) else {
        return (MAX_RADIUS_METRES, None);
    };
    let radius = ((median_metres / 300.0).round() * 100.0).clamp(MIN_RADIUS_METRES, MAX_RADIUS_METRES);
    let reason = format!(
        "a third of the {:.1} km around the centre that hold half of the checkpoints, from 500 m to 3 km",
        median_metres / 1000.0
    );
    (
        radius,
        Some(InferredParameter {
            option: "zone",
            value: Quantity::<Metres>::new(radius).to_string(),
            reason,
        }),
    )
}

/// Returns, by zone index, the fraction of the reporting dates on which a checkpoint of the zone reported.
pub fn compute_reporting_fractions(zones: &Zones, calendar: &ReportingCalendar) -> Vec<f64> {
    let mut dates_by_zone = vec![BTreeSet::new(); zones.count_zones()];
    for (&zone, checkpoint) in zones.get_checkpoint_zones().iter().zip(0..) {
        let intervals = calendar.intervals(checkpoint).iter();
        let dates = intervals
            .flat_map(|interval| interval.start.epoch_day()..=(interval.end - MILLISECOND).epoch_day());
        dates_by_zone[zone as usize].extend(dates);
    }
    let date_count = calendar.dates().len().max(1) as f64;
    dates_by_zone.iter().map(|dates| dates.len() as f64 / date_count).collect()
}
