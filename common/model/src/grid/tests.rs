//! Tests of cell lookup, segment traversal and time slots.

use std::collections::BTreeSet;

use proptest::prelude::*;

use super::*;
use crate::testing::make_seeded_config;
use crate::time::{HOUR, LocalTime};
use crate::track::CoordinateSystem;

fn make_geographic_grid(metres: f64) -> Grid {
    Grid { metres, coordinate_system: CoordinateSystem::Geographic }
}

fn wrap_longitude(lon: f64) -> f64 {
    (lon + 180.0).rem_euclid(360.0) - 180.0
}

/// Generates points in a city, on a band's border, at longitude 180, on the equator and in the Arctic.
fn generate_points() -> impl Strategy<Value = [f64; 2]> {
    let centres = vec![[116.4, 39.9], [8.0, 40.469], [180.0, -17.0], [0.0, 0.0], [15.6, 78.2]];
    (prop::sample::select(centres), -0.02..0.02f64, -0.02..0.02f64)
        .prop_map(|([lon, lat], east, north)| [wrap_longitude(lon + east), lat + north])
}

proptest! {
    #![proptest_config(make_seeded_config())]

    #[test]
    fn traversal_matches_dense_sampling(
        from in generate_points(), east in -0.05..0.05f64, north in -0.05..0.05f64, is_planar: bool,
    ) {
        let grid = if is_planar { Grid { metres: 0.005, coordinate_system: CoordinateSystem::Planar } } else { make_geographic_grid(600.0) };
        let interpolate = |fraction: f64| {
            let x = from[0] + east * fraction;
            [if is_planar { x } else { wrap_longitude(x) }, from[1] + north * fraction]
        };
        let mut entries = vec![(grid.locate_cell(from), 0.0)];
        grid.traverse_segment(from, interpolate(1.0), |cell, fraction, _| entries.push((cell, fraction)));
        prop_assert_eq!(entries.last().unwrap().0, grid.locate_cell(interpolate(1.0)));
        prop_assert!(entries.is_sorted_by_key(|entry| entry.1));
        prop_assert_eq!(BTreeSet::from_iter(entries.iter().map(|entry| entry.0)).len(), entries.len());
        for fraction in (1..2000).map(|step| f64::from(step) / 2000.0) {
            let entered = entries[entries.partition_point(|entry| entry.1 <= fraction) - 1].0;
            prop_assert_eq!(entered, grid.locate_cell(interpolate(fraction)));
        }
    }

    #[test]
    fn cell_has_nominal_size_and_nests_in_coarser_cell(point in generate_points()) {
        let fine = make_geographic_grid(600.0);
        let coarse = make_geographic_grid(3000.0);
        let centre = fine.compute_centre(fine.locate_cell(point));
        prop_assert!(CoordinateSystem::Geographic.to_cartesian(point).compute_distance(CoordinateSystem::Geographic.to_cartesian(centre)) < 450.0);
        prop_assert_eq!(fine.locate_cell(centre), fine.locate_cell(point));
        prop_assert_eq!(coarse.locate_cell(centre), coarse.locate_cell(point));
    }
}

#[test]
fn weekly_slots_start_on_monday_or_at_origin() {
    let saturday_noon = LocalTime::from_epoch_day(13_911) + 12 * HOUR;
    let start = |origin: &str| {
        let slots = TimeSlots::new("7d".parse().unwrap(), origin.parse().ok());
        slots.format_start(slots.get_index(saturday_noon))
    };
    assert_eq!([start(""), start("2008-02-09")], ["2008-01-28T00:00:00", "2008-02-02T00:00:00"]);
    assert!(TimeSlots::validate_indexes([0, i64::MAX].into_iter()).is_err());
}
