//! Compares `hotspots` with a naive count, and tests its suppression and option validation.

use std::collections::{BTreeMap, BTreeSet};

use myrmex_model::grid::Grid;
use myrmex_model::time::{DAY, Duration, HOUR, LocalTime, MINUTE, SECOND};
use myrmex_model::track::CoordinateSystem;
use proptest::prelude::*;

use super::{LocalFrame, PlanarFix, compute_distance, generate_track};
use crate::fixtures::{
    MONDAY, MYRMEX, PASS_HEADER, Row, StageResult, TestDirectory, assert_contains_all,
    create_proptest_config, format_pass, run_stage,
};

type Counts = BTreeMap<(String, [String; 2]), usize>;

fn read_counts(result: &StageResult, table: &str, axes: [&str; 2]) -> Counts {
    let rows = result.read_table(table).into_iter();
    rows.map(|row| {
        ((row["slot"].clone(), axes.map(|axis| row[axis].clone())), row["vehicles"].parse().unwrap())
    })
    .collect()
}

/// Counts the distinct vehicles in each cell of `grid` and each time slot of length `slot`.
fn count_naively(sightings: &[PlanarFix], grid: Grid, slot: Duration) -> Counts {
    let mut vehicles = BTreeMap::<_, BTreeSet<u32>>::new();
    for &(vehicle, time, position) in sightings {
        let centre = grid.compute_centre(grid.locate_cell(position)).map(|axis| axis.to_string());
        vehicles.entry((time.floor_to(slot).format_iso(None), centre)).or_default().insert(vehicle);
    }
    vehicles.into_iter().map(|(key, vehicles)| (key, vehicles.len())).collect()
}

/// Returns both endpoints of a planar segment, and a point between each two consecutive cell or slot borders
/// that it crosses.
fn sample_between_borders(from: PlanarFix, to: PlanarFix) -> Vec<PlanarFix> {
    let [start, end] = [from, to].map(|(_, time, [x, y])| [time.as_millis() as f64, x, y]);
    let mut fractions = vec![0.0, 1.0];
    for (axis, size) in [10.0 * MINUTE.as_millis_f64(), 600.0, 600.0].into_iter().enumerate() {
        let borders = (-10..10).map(|step| ((start[axis] / size).floor() + f64::from(step)) * size);
        fractions.extend(borders.map(|border| (border - start[axis]) / (end[axis] - start[axis])));
    }
    fractions.retain(|fraction| (0.0..=1.0).contains(fraction));
    fractions.sort_by(f64::total_cmp);
    let interpolate =
        |fraction: f64| [0, 1, 2].map(|axis| start[axis] + (end[axis] - start[axis]) * fraction);
    let midpoints = fractions.windows(2).map(|pair| interpolate(pair[0].midpoint(pair[1])));
    midpoints
        .map(|[time, x, y]| (from.0, LocalTime::from_millis(time as i64), [x, y]))
        .chain([from, to])
        .collect()
}

proptest! {
    #![proptest_config(create_proptest_config(12))]

    #[test]
    fn a_vehicle_counts_once_at_each_resolution_across_sites(
        passes in prop::collection::vec((0..12u32, 0..300i64, 0..6u32, 0..3usize), 40..200),
    ) {
        let directory = TestDirectory::new();
        let mut files = [PASS_HEADER; 3].map(String::from);
        let get_position = |checkpoint: u32| [8.6 + 0.004 * f64::from(checkpoint), 50.1];
        let mut sightings = Vec::new();
        for &(vehicle, minute, checkpoint, site) in &passes {
            files[site] +=
                &format_pass(&format!("V{vehicle}"), MONDAY + minute * MINUTE, &format!("Gate {checkpoint}"));
            sightings.push((vehicle, MONDAY + minute * MINUTE, get_position(checkpoint)));
        }
        let checkpoints: String = (0..6)
            .map(|checkpoint| format!("Gate {checkpoint},{},50.1\n", get_position(checkpoint)[0]))
            .collect();
        let sites = (0..3).map(|site| {
            directory.write_file(&format!("{site}/passes.csv"), &files[site]);
            directory
                .write_file(&format!("{site}/checkpoints.csv"), format!("checkpoint,lon,lat\n{checkpoints}"));
            directory.get_path(&site.to_string())
        });
        let result = run_stage("hotspots --slot 10min --merge 3km/1d", &Vec::from_iter(sites));
        let count_expected =
            |metres, slot| count_naively(&sightings, Grid { metres, coordinate_system: CoordinateSystem::Geographic }, slot);
        prop_assert_eq!(read_counts(&result, "hotspots", ["lon", "lat"]), count_expected(600.0, 10 * MINUTE));
        prop_assert_eq!(read_counts(&result, "merged", ["lon", "lat"]), count_expected(3000.0, DAY));
    }

    #[test]
    fn a_track_counts_in_each_cell_and_slot_that_it_crosses_under_any_partitioning(
        paths in prop::collection::vec(prop::collection::vec([-2000.0..2000.0, -2000.0..2000.0], 2..5), 4..9),
    ) {
        let directory = TestDirectory::new();
        let mut files = [""; 4].map(|_| "id,time,x,y\n".to_owned());
        let mut steps = Vec::new();
        for (path, vehicle) in paths.iter().zip(0..) {
            let start = MONDAY + 7 * i64::from(vehicle) * MINUTE;
            let fixes = generate_track(vehicle, start, path, 3 * MINUTE);
            steps.extend(fixes.windows(2).flat_map(|leg| sample_between_borders(leg[0], leg[1])));
            for (_, time, [x, y]) in fixes {
                for site in [3, vehicle as usize % 3] {
                    files[site] += &format!("V{vehicle},{},{x},{y}\n", time.to_civil_time());
                }
            }
        }
        let sites = [0, 1, 2, 3].map(|site| directory.write_file(&format!("{site}.csv"), &files[site]));
        let pooled = run_stage("hotspots --slot 10min", &sites[3..]);
        let expected = count_naively(&steps, Grid { metres: 600.0, coordinate_system: CoordinateSystem::Planar }, 10 * MINUTE);
        prop_assert_eq!(read_counts(&pooled, "hotspots", ["x", "y"]), expected);
        prop_assert_eq!(run_stage("hotspots --slot 10min", &sites[..3]).read_tables(), pooled.read_tables());
        prop_assert_eq!(run_stage("hotspots --slot 10min", &sites).read_tables(), pooled.read_tables());
    }
}

/// Returns the fixes of `vehicles`, which drive 6 km east, one minute apart.
fn generate_convoy(vehicles: std::ops::Range<u32>, north: f64) -> Vec<PlanarFix> {
    let road = [[-3000.0, north], [3000.0, north]];
    vehicles
        .flat_map(|vehicle| {
            generate_track(vehicle, MONDAY + 8 * HOUR + i64::from(vehicle) * MINUTE, &road, 2 * MINUTE)
        })
        .collect()
}

#[test]
fn outlier_fixes_are_not_interpolated_and_tracks_can_cross_longitude_180() {
    let directory = TestDirectory::new();
    let frame = LocalFrame::from_origin(180.0, -17.0);
    let mut samples = generate_convoy(0..4, 0.0);
    samples.extend([(0, MONDAY + 3000 * DAY, [0.0, 0.0]), (1, MONDAY + 8 * HOUR + 2 * MINUTE, [0.0, 3e6])]);
    let sites = frame.write_sites(&directory, &samples, 1);
    for (line, outlier_count) in [("hotspots", 1), ("hotspots --keep-unreachable", 2)] {
        let result = run_stage(line, &sites);
        let (single_vehicle, shared): (Vec<_>, Vec<_>) =
            result.read_table("hotspots").into_iter().partition(|row| row["vehicles"] == "1");
        assert_eq!(single_vehicle.len(), outlier_count, "{line}");
        assert!((10..=12).contains(&shared.len()), "{shared:?}");
        assert!(shared.iter().all(|row| compute_distance(frame.read_metres(row, ""), [0.0, 0.0]) < 3500.0));
        assert_eq!(result.read_features("hotspots")[0]["properties"]["peak"], 4);
    }
}

#[test]
fn lines_count_the_corridors_and_their_vehicles_once() {
    let directory = TestDirectory::new();
    let frame = LocalFrame::for_city();
    let mut samples = [generate_convoy(0..5, 0.0), generate_convoy(5..7, 9000.0)].concat();
    samples.extend(generate_track(7, MONDAY + 8 * HOUR, &[[3000.0, 0.0], [-3000.0, 0.0]], MINUTE));
    let sites =
        [frame.write_sites(&directory, &samples, 2), frame.write_sites(&directory, &samples, 1)].concat();
    let rows = run_stage("hotspots --lines", &sites).read_table("hotspots");
    let get_nearest_counts = |position| {
        let get_distance = |row: &&Row| compute_distance(frame.read_metres(row, ""), position);
        let row = rows.iter().min_by(|a, b| get_distance(a).total_cmp(&get_distance(b))).unwrap();
        [row["vehicles"].as_str(), row["lines"].as_str()]
    };
    assert_eq!([get_nearest_counts([0.0, 0.0]), get_nearest_counts([0.0, 9000.0])], [["6", "2"], ["2", "1"]]);
}

#[test]
fn cells_below_the_vehicle_threshold_are_suppressed_and_their_fraction_is_reported() {
    let directory = TestDirectory::new();
    let passes = [("A", "Bridge"), ("B", "Bridge"), ("C", "Bridge"), ("A", "Lane")];
    directory.write_file(
        "a.csv",
        PASS_HEADER.to_owned()
            + &passes.map(|(plate, checkpoint)| format_pass(plate, MONDAY, checkpoint)).concat(),
    );
    directory.run_command(MYRMEX, "run hotspots a.csv --min-vehicles 3 --out result");
    assert_eq!(directory.open_result("result").read_metric("withheld_share"), 0.25);
    let result = directory.open_result("result");
    assert_eq!(
        result.read_text("hotspots.csv"),
        "slot,lon,lat,vehicles,checkpoint\n2024-03-04T00:00:00,,,3,Bridge\n"
    );
    assert_eq!(
        (result.read_columns("cells", &["peak"]), result.read_metric("withheld_share")),
        (vec!["3".into()], 0.25)
    );
}

#[test]
fn invalid_options_are_rejected_before_counting() {
    let directory = TestDirectory::new();
    let frame = LocalFrame::for_city();
    let generate_long_trip = |vehicle: u32| {
        generate_track(
            vehicle,
            MONDAY,
            &[[0.0, 1e3 * f64::from(vehicle)], [2e5, 1e3 * f64::from(vehicle)]],
            10 * SECOND,
        )
    };
    directory.write_file("a.csv", frame.format_csv(&Vec::from_iter((0..20).flat_map(generate_long_trip))));
    for (line, phrase) in [
        ("hotspots --cell 0.1m --slot 1min", "too fine"),
        ("periods --cell 0.1m --slot 1min", "--cell or --slot"),
        ("hotspots --merge 1km/1s", "1min to 7d"),
        ("hotspots --merge 3km", "such as 3km/1d"),
        ("periods --from 2031-01-01", "time range"),
        ("segments --eps 0m", "above zero"),
        ("segments --min-arm 30km", "less than --max-arm"),
        ("periods --vehicle nobody", "record of nobody"),
    ] {
        assert_contains_all(
            &directory.run_expecting_failure(MYRMEX, &format!("run {line} a.csv --out result")),
            &[phrase],
        );
    }
}
