//! Tests the k-means clustering of `areas` against planted clusters and a naive Lloyd iteration.

use myrmex_model::track::CoordinateSystem;

use crate::fixtures::track_generator::{PlanarPosition, TrackGenerator};
use crate::fixtures::{MYRMEX, Row, TestDirectory, assert_contains_all, parse_number};

const AREA_CENTRES: [PlanarPosition; 5] =
    [[0.0, 0.0], [4000.0, 500.0], [-3000.0, 3500.0], [500.0, -5000.0], [2e6, 1e6]];

/// Generates three vehicles with normally distributed fixes around each of [`AREA_CENTRES`].
fn generate_clusters() -> TrackGenerator {
    let mut fleet = TrackGenerator::new([180.0, 70.0]);
    for (index, centre) in AREA_CENTRES.iter().cycle().take(15).enumerate() {
        let vehicle = fleet.add_vehicle(&format!("V{index}"), *centre);
        for _ in 0..199 {
            vehicle.position = centre.map(|axis| axis + 60.0 * vehicle.rng.sample_normal());
            vehicle.record_fix();
        }
    }
    fleet
}

#[test]
fn planted_areas_and_their_number_are_found() {
    let fleet = generate_clusters();
    let result = generate_clusters().run_stage("areas");
    let areas = result.read_table("areas");
    assert_eq!(areas.len(), AREA_CENTRES.len());
    for centre in AREA_CENTRES {
        let area = areas.iter().find(|area| fleet.compute_distance(area, "", centre) < 12.0).unwrap();
        assert_eq!([&area["fixes"], &area["vehicles"]], ["600", "3"]);
    }
    assert_eq!(result.read_metric("k"), 5.0);
    assert!(!result.read_table("k").is_empty());
    assert!(result.read_features("areas").iter().any(|feature| feature["geometry"]["type"] == "Point"));
}

#[test]
fn the_result_is_a_fixed_point_of_a_naive_lloyd_iteration() {
    let fleet = TrackGenerator::with_shuttles([116.4, 39.9], 10, 3);
    let parse_points = |rows: Vec<Row>| -> Vec<_> {
        rows.iter()
            .map(|row| {
                CoordinateSystem::Geographic
                    .to_cartesian([parse_number(row, "lon"), parse_number(row, "lat")])
            })
            .collect()
    };
    let result = fleet.run_stage("areas --k 12 --min-gain 0");
    let fixes = parse_points(fleet.run_stage("prepare --no-compress").read_table("fixes"));
    let centres = parse_points(result.read_table("areas"));
    let mut members = vec![Vec::new(); 12];
    let mut error = 0.0;
    for fix in &fixes {
        let distances = centres.iter().map(|centre| centre.compute_squared_distance(*fix));
        let (distance, nearest) = distances.zip(0..).min_by(|a, b| a.0.total_cmp(&b.0)).unwrap();
        members[nearest].push(fix);
        error += distance / fixes.len() as f64;
    }
    assert!((result.read_metric("mean_squared_error") / error - 1.0).abs() < 1e-3);
    for ((members, centre), row) in members.iter().zip(centres).zip(result.read_table("areas")) {
        let compute_mean =
            |axis: usize| members.iter().map(|fix| fix.0[axis]).sum::<f64>() / members.len() as f64;
        assert!((0..3).all(|axis| (compute_mean(axis) - centre.0[axis]).abs() < 2.0), "{row:?}");
        assert!((parse_number(&row, "fixes") - members.len() as f64).abs() <= 1.0);
    }
}

#[test]
fn areas_below_the_vehicle_threshold_are_suppressed_and_an_excessive_k_produces_a_hint() {
    let directory = TestDirectory::new();
    let mut fleet = generate_clusters();
    fleet.add_vehicle("LONER", [-90e3, 0.0]).park_for(10);
    fleet.write_sites(&directory, "site", |_| 0);
    directory.run_command(MYRMEX, "run areas site --k 6 --min-vehicles 3 --out out");
    assert!(
        directory
            .open_result("out")
            .read_table("areas")
            .iter()
            .all(|area| parse_number(area, "vehicles") >= 3.0)
    );
    assert!(directory.open_result("out").read_table("areas").iter().all(|area| fleet.compute_distance(
        area,
        "",
        [-90e3, 0.0]
    ) > 1e3));
    let stdout = directory.run_command(MYRMEX, "run areas site --min-vehicles 20 --out out");
    assert_eq!(directory.open_result("out").read_metric("fixes_withheld_share"), 1.0);
    assert_contains_all(&stdout, &["enough vehicles"]);
    assert_contains_all(
        &directory.run_command(MYRMEX, "run areas site --k 5000 --out out"),
        &["try a lower --k"],
    );
}
