//! Tests `similar` on planted families of trips among random trips.

use std::collections::{BTreeMap, BTreeSet};

use crate::fixtures::track_generator::{PlanarPosition, TrackGenerator};
use crate::fixtures::{assert_contains_all, parse_number};

/// A and B have the same endpoints and length but different paths. C is A reversed, and D is A with a detour
/// through the same areas.
const FAMILIES: [(&str, &[PlanarPosition]); 4] = [
    ("A", &[[0.0, 0.0], [6000.0, 0.0], [6000.0, 6000.0]]),
    ("B", &[[0.0, 0.0], [0.0, 6000.0], [6000.0, 6000.0]]),
    ("C", &[[6000.0, 6000.0], [6000.0, 0.0], [0.0, 0.0]]),
    ("D", &[[0.0, 0.0], [6000.0, 0.0], [4000.0, 0.0], [6000.0, 0.0], [6000.0, 6000.0]]),
];

fn generate_families() -> TrackGenerator {
    let mut fleet = TrackGenerator::new([116.4, 39.9]);
    for (family, waypoints) in FAMILIES {
        for member in 0..9 {
            fleet
                .add_vehicle(&format!("{family}{member}"), waypoints[0])
                .drive_through(&waypoints[1..3])
                .add_outlier()
                .drive_through(&waypoints[3..])
                .park_for(1);
        }
    }
    for index in 0..25 {
        let mut rng = myrmex_model::random::SplitMix64::new(5, &[index]);
        let [from, via, to] = [(); 3].map(|()| [(); 2].map(|()| 6000.0 * rng.sample_uniform()));
        fleet.add_vehicle(&format!("N{index}"), from).drive_through(&[via, to]);
    }
    fleet
}

#[test]
fn planted_families_are_found_among_noise_each_with_its_route() {
    let fleet = generate_families();
    let result = fleet.run_stage("similar --k 20 --min-trips 4");
    let mut groups = BTreeMap::<String, BTreeSet<String>>::new();
    let trips = fleet.run_stage("trips").read_table("trips");
    for row in result.read_table("similar") {
        assert_eq!(trips[parse_number(&row, "trip") as usize - 1]["vehicle"], row["vehicle"]);
        groups.entry(row["group"].clone()).or_default().insert(row["vehicle"].clone());
    }
    assert_eq!(groups.len(), FAMILIES.len());
    let areas = result.read_table("areas");
    let flows = result.read_table("flows");
    for (family, waypoints) in FAMILIES {
        let members: BTreeSet<String> = (0..9).map(|member| format!("{family}{member}")).collect();
        let (group, _) = groups.iter().find(|(_, vehicles)| **vehicles == members).unwrap();
        let route = result.read_table("routes").into_iter().find(|row| row["group"] == *group).unwrap();
        let visited_areas: Vec<_> =
            route["route"].split(" > ").map(|area| &areas[area.parse::<usize>().unwrap() - 1]).collect();
        assert!(waypoints.iter().all(|waypoint| {
            visited_areas.iter().any(|area| fleet.compute_distance(area, "", *waypoint) < 1200.0)
        }));
        let flow =
            flows.iter().find(|flow| ["origin", "destination"].iter().all(|end| flow[*end] == route[*end]));
        assert_eq!(flow.unwrap()["trips"], if family == "C" { "9" } else { "27" });
    }
    assert_eq!(flows.iter().map(|flow| parse_number(flow, "trips")).sum::<f64>(), trips.len() as f64);
    assert!(result.read_features("routes").iter().any(|feature| feature["geometry"]["type"] == "LineString"));
}

#[test]
fn one_area_gives_no_route_and_produces_a_hint() {
    let result = generate_families().run_stage("similar --k 1");
    assert_eq!(result.read_table("similar"), []);
    assert_contains_all(&result.read_hints(), &["raise --k"]);
}
