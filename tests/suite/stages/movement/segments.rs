//! Tests `segments` on planted corridors and on random taxi traffic.

use myrmex_model::random::SplitMix64;
use myrmex_model::time::{HOUR, MINUTE, SECOND};

use super::{LocalFrame, PlanarFix, compute_distance, generate_track};
use crate::fixtures::{MONDAY, MYRMEX, TestDirectory, assert_contains_all, run_stage};

/// A road, the same road the other way, and a road that turns a corner.
const ROADS: [&[[f64; 2]]; 3] = [
    &[[-2000.0, 0.0], [2000.0, 0.0]],
    &[[2000.0, 0.0], [-2000.0, 0.0]],
    &[[0.0, -1500.0], [0.0, 3000.0], [3000.0, 3000.0]],
];

/// Returns noisy fixes of twenty vehicles on each road, each vehicle with its own constant offset.
pub fn generate_corridor_traffic() -> Vec<PlanarFix> {
    let mut rng = SplitMix64::new(1, &[]);
    let mut samples = Vec::new();
    for vehicle in 0..60 {
        let lane = [30.0 * rng.sample_normal(), 30.0 * rng.sample_normal()];
        let start = MONDAY + i64::from(vehicle) * 2 * MINUTE;
        for (_, time, position) in generate_track(vehicle, start, ROADS[vehicle as usize % 3], 10 * SECOND) {
            samples.push((
                vehicle,
                time,
                [0, 1].map(|axis| position[axis] + lane[axis] + 5.0 * rng.sample_normal()),
            ));
        }
    }
    samples
}

/// Returns random walks on a street grid of 500 m spacing, with a fix every two minutes.
fn generate_taxis(vehicles: std::ops::Range<u32>, turn_count: usize) -> Vec<PlanarFix> {
    let generate_taxi = |vehicle: u32| {
        let mut rng = SplitMix64::new(2, &[vehicle.into()]);
        let mut path =
            vec![[rng.sample_normal(), rng.sample_normal()].map(|axis| 500.0 * (8.0 * axis).round())];
        for turn in 0..turn_count {
            let mut next = path[turn];
            next[turn % 2] +=
                500.0 * (1 + rng.next_u64() % 5) as f64 * if rng.next_u64() & 1 == 0 { 1.0 } else { -1.0 };
            path.push(next);
        }
        let samples = generate_track(vehicle, MONDAY + HOUR.mul_f64(rng.sample_uniform()), &path, 2 * MINUTE);
        let add_noise = |(_, time, position): PlanarFix| {
            (vehicle, time, position.map(|axis| axis + 40.0 * rng.sample_normal()))
        };
        Vec::from_iter(samples.into_iter().map(add_noise))
    };
    vehicles.flat_map(generate_taxi).collect()
}

#[test]
fn planted_corridors_are_found_at_one_site_or_four_anywhere_on_earth() {
    let samples = [generate_corridor_traffic(), generate_taxis(60..70, 6)].concat();
    for (frame, sites) in
        [(LocalFrame::for_city(), 1), (LocalFrame::for_city(), 4), (LocalFrame::from_origin(180.0, 78.0), 4)]
    {
        let directory = TestDirectory::new();
        let result = run_stage("segments --eps 400m", &frame.write_sites(&directory, &samples, sites));
        let rows = result.read_table("segments");
        assert_eq!(result.read_metric("clusters_over_five"), 4.0, "{:?}", &rows[..6]);
        for road in ROADS.iter().flat_map(|road| road.windows(2)) {
            let is_road = |row: &&_| {
                compute_distance(frame.read_metres(row, "from_"), road[0])
                    .max(compute_distance(frame.read_metres(row, "to_"), road[1]))
                    < 300.0
            };
            let row = rows[..4]
                .iter()
                .find(is_road)
                .unwrap_or_else(|| panic!("{road:?} is not in {:?}", &rows[..4]));
            assert_eq!([&row["segments"], &row["vehicles"]], ["20", "20"]);
            let [osim, kmh] = ["osim", "kmh"].map(|name| row[name].parse::<f64>().unwrap());
            assert!(osim > 0.85 && (kmh - 36.0).abs() < 1.0, "{row:?}");
        }
        assert_eq!(result.read_features("segments")[0]["geometry"]["type"], "LineString");
    }
}

#[test]
fn four_sites_approximate_one_site_and_a_larger_eps_finds_fewer_clusters() {
    let directory = TestDirectory::new();
    let frame = LocalFrame::for_city();
    let samples = generate_taxis(0..500, 12);
    let one_site = frame.write_sites(&directory, &samples, 1);
    let four_sites = frame.write_sites(&directory, &samples, 4);
    let clusters = ["500m", "800m", "1km"].map(|eps| {
        let [pooled, distributed] =
            [&one_site, &four_sites].map(|sites| run_stage(&format!("segments --eps {eps}"), sites));
        let read_both = |name| [pooled.read_metric(name), distributed.read_metric(name)];
        let segments = read_both("segments");
        let clusters = read_both("clusters");
        let osim = read_both("osim");
        assert_eq!(segments[0], segments[1]);
        assert!((clusters[1] / clusters[0] - 1.0).abs() <= 0.1, "{clusters:?} at {eps}");
        assert!((osim[1] - osim[0]).abs() <= 0.02, "{osim:?} at {eps}");
        clusters[0]
    });
    assert!(clusters.is_sorted_by(|a, b| a > b), "{clusters:?}");
}

#[test]
fn each_slot_is_clustered_separately() {
    let directory = TestDirectory::new();
    let one_road = Vec::from_iter(generate_corridor_traffic().into_iter().filter(|sample| sample.0 % 3 == 0));
    let result =
        run_stage("segments --slot 1h", &LocalFrame::for_city().write_sites(&directory, &one_road, 2));
    assert_eq!(result.read_columns("segments", &["segments"]), ["10", "10"]);
    assert_eq!(result.read_columns("segments", &["slot"]), ["2024-03-04T00:00:00", "2024-03-04T01:00:00"]);
}

#[test]
fn a_single_vehicle_is_suppressed_regardless_of_its_trip_count() {
    let directory = TestDirectory::new();
    let mut samples = generate_corridor_traffic();
    let lane = [[0.0, 20_000.0], [4000.0, 20_000.0]];
    samples.extend((0..20).flat_map(|hour| generate_track(99, MONDAY + hour * HOUR, &lane, MINUTE)));
    LocalFrame::for_city().write_sites(&directory, &samples, 2);
    directory.run_command(MYRMEX, "run segments 0-of-2.csv 1-of-2.csv --min-vehicles 3 --out result");
    let result = directory.open_result("result");
    assert_eq!(["clusters", "withheld_share"].map(|name| result.read_metric(name)), [4.0, 0.2]);
    let clusters = result.read_table("segments");
    assert_eq!(clusters.iter().map(|row| row["segments"].parse::<u32>().unwrap()).sum::<u32>(), 80);
}

#[test]
fn stationary_input_produces_a_hint() {
    let directory = TestDirectory::new();
    let parked = [0, 1].map(|minute| (0, MONDAY + minute * MINUTE, [0.0; 2]));
    let result = run_stage("segments", &LocalFrame::for_city().write_sites(&directory, &parked, 1));
    assert_contains_all(&result.read_hints(), &["no segment", "--min-arm"]);
}
