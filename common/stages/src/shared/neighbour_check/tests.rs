//! Runs the check on the links of generated trips.

use std::collections::BTreeMap;

use myrmex_engine::SiteCatalog;
use myrmex_model::record::Checkpoint;
use myrmex_model::testing::make_seeded_config;
use myrmex_model::time::SECOND;
use proptest::prelude::*;

use super::*;
use crate::shared::global_catalog::CatalogSite;
use crate::shared::links::TravelTimes;

const CHECKPOINT_COUNT: u32 = 25;
const GRID_WIDTH: u32 = 5;

/// Checkpoints 1 km and about 100 s apart, on a two-way grid or on a one-way road. The sites alternate.
#[derive(Clone)]
struct Network {
    is_one_way: bool,
    offset_seconds: [i64; CHECKPOINT_COUNT as usize],
    position_errors_km: [f64; CHECKPOINT_COUNT as usize],
    resolution_seconds: i64,
    /// Two in three trips reach this checkpoint ten minutes late.
    congested_checkpoint: Option<u32>,
    /// One in four trips stops for 10 to 50 minutes before this checkpoint.
    stop_checkpoint: Option<u32>,
}

impl Network {
    fn new(is_one_way: bool) -> Self {
        Self {
            is_one_way,
            offset_seconds: [0; _],
            position_errors_km: [0.0; _],
            resolution_seconds: 1,
            congested_checkpoint: None,
            stop_checkpoint: None,
        }
    }

    fn build_route(&self, origin: u32, destination: u32) -> Vec<u32> {
        if self.is_one_way {
            return Vec::from_iter(origin..=destination);
        }
        let step_towards_destination =
            |&current: &u32| match (current % GRID_WIDTH).cmp(&(destination % GRID_WIDTH)) {
                std::cmp::Ordering::Less => Some(current + 1),
                std::cmp::Ordering::Greater => Some(current - 1),
                _ if current < destination => Some(current + GRID_WIDTH),
                _ => (current > destination).then(|| current - GRID_WIDTH),
            };
        std::iter::successors(Some(origin), step_towards_destination).collect()
    }

    fn build_links(&self) -> Vec<Link> {
        let mut times = BTreeMap::<_, Vec<Duration>>::new();
        for trip in 0..CHECKPOINT_COUNT * CHECKPOINT_COUNT * 12 {
            let route = self.build_route(trip % CHECKPOINT_COUNT, trip / CHECKPOINT_COUNT % CHECKPOINT_COUNT);
            let mut seconds = 100_000 + i64::from(trip) * 37;
            let mut reads = Vec::new();
            for checkpoint in route {
                let noise = (trip * CHECKPOINT_COUNT + checkpoint).wrapping_mul(2_654_435_761) >> 8;
                let is_delayed = self.congested_checkpoint == Some(checkpoint) && !noise.is_multiple_of(3);
                seconds += 85 + i64::from(noise % 31) + 600 * i64::from(is_delayed);
                if self.stop_checkpoint == Some(checkpoint) && noise.is_multiple_of(4) {
                    seconds += 600 + i64::from(noise / 4 % 2400);
                }
                let timestamp = seconds + self.offset_seconds[checkpoint as usize];
                let is_missed = noise.is_multiple_of(11);
                reads.extend(
                    (!is_missed).then_some((timestamp - timestamp % self.resolution_seconds, checkpoint)),
                );
            }
            reads.sort_unstable();
            for [from, to] in reads.array_windows() {
                times.entry((from.1, to.1)).or_default().push((to.0 - from.0) * SECOND);
            }
        }
        let build_link = |((source, target), times)| Link {
            source,
            target,
            travel_times: TravelTimes::from_durations(times),
        };
        times.into_iter().map(build_link).collect()
    }

    fn build_catalog() -> GlobalCatalog {
        let build_site = |parity| CatalogSite {
            site: SiteCatalog { name: format!("site{parity}"), ..SiteCatalog::default() },
            checkpoints: (parity..CHECKPOINT_COUNT).step_by(2).collect(),
            directions: Vec::new(),
            colours: Vec::new(),
            classes: Vec::new(),
        };
        GlobalCatalog {
            sites: vec![build_site(0), build_site(1)],
            checkpoints: (0..CHECKPOINT_COUNT)
                .map(|index| Checkpoint { name: format!("C{index}"), position: None })
                .collect(),
            positions: Vec::new(),
            directions: Vec::new(),
            colours: Vec::new(),
            classes: Vec::new(),
            policy: Default::default(),
        }
    }

    fn find_contradictions(&self, has_positions: bool) -> Vec<Contradiction> {
        let catalog = Self::build_catalog();
        let get_position = |checkpoint: u32| {
            let width = if self.is_one_way { CHECKPOINT_COUNT } else { GRID_WIDTH };
            [
                f64::from(checkpoint % width) + self.position_errors_km[checkpoint as usize],
                f64::from(checkpoint / width),
            ]
        };
        let get_metres = |a, b| {
            let ([a_x, a_y], [b_x, b_y]) = (get_position(a), get_position(b));
            has_positions.then(|| 1000.0 * (a_x - b_x).hypot(a_y - b_y))
        };
        find_contradictions(&catalog, &self.build_links(), &get_metres, &|_| self.resolution_seconds * SECOND)
    }

    fn list_blamed(&self, has_positions: bool) -> Vec<(u32, ContradictionKind)> {
        self.find_contradictions(has_positions).iter().map(|found| (found.checkpoint, found.kind)).collect()
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 12, ..make_seeded_config() })]

    #[test]
    fn only_the_shifted_clock_is_blamed_and_its_offset_is_measured(
        checkpoint in prop::sample::select(vec![6, 7, 8, 11, 12, 13, 16, 17, 18]),
        seconds in prop_oneof![-900..-150i64, 150..900i64],
        has_positions: bool,
    ) {
        let mut network = Network::new(false);
        network.offset_seconds[checkpoint as usize] = seconds;
        let found = network.find_contradictions(has_positions);
        prop_assert_eq!(found.len(), 1, "{:?}", found);
        prop_assert_eq!((found[0].checkpoint, found[0].kind), (checkpoint, ContradictionKind::Clock));
        prop_assert!((found[0].offset.unwrap() / SECOND - seconds).abs() <= 30, "{:?}", found);
    }
}

#[test]
fn travel_times_congestion_stops_and_coarse_clocks_are_no_contradiction() {
    for is_one_way in [false, true] {
        let healthy = Network::new(is_one_way);
        let congested = Network { congested_checkpoint: Some(12), ..healthy.clone() };
        let with_stops = Network { stop_checkpoint: Some(12), ..healthy.clone() };
        let coarse = Network { resolution_seconds: 300, ..healthy.clone() };
        for network in [healthy, congested, with_stops, coarse] {
            assert_eq!(network.find_contradictions(true), []);
        }
    }
}

#[test]
fn a_wrong_position_is_distinguished_from_a_wrong_clock_only_on_two_way_links() {
    for (is_one_way, kind) in
        [(false, ContradictionKind::Position), (true, ContradictionKind::PositionOrClock)]
    {
        let mut network = Network::new(is_one_way);
        network.position_errors_km[12] = 9.0;
        assert_eq!(network.list_blamed(true), [(12, kind)]);
        assert_eq!(network.list_blamed(false), []);
    }
}

#[test]
fn a_shifted_clock_on_a_one_way_road_is_found_from_the_speeds() {
    let mut network = Network::new(true);
    network.offset_seconds[12] = 95;
    let found = network.find_contradictions(true);
    assert_eq!(network.list_blamed(true), [(12, ContradictionKind::PositionOrClock)]);
    assert!((80..110).contains(&(found[0].offset.unwrap() / SECOND)), "{found:?}");
}

#[test]
fn only_reads_out_of_order_make_shortcuts() {
    for (seconds, expected) in [(0, vec![]), (300, vec![12])] {
        let mut network = Network::new(false);
        network.offset_seconds[12] = seconds;
        let links = network.build_links();
        let mut graph = LinkGraph::new(&links, CHECKPOINT_COUNT as usize, &|_| SECOND);
        let found = shortcuts::find_shortcuts(&Network::build_catalog(), &mut graph);
        assert_eq!(Vec::from_iter(found.iter().map(|found| found.checkpoint)), expected);
    }
}

#[test]
fn an_offset_between_two_sites_is_blamed_on_the_smaller_one() {
    let mut network = Network::new(false);
    network.offset_seconds.iter_mut().skip(1).step_by(2).for_each(|seconds| *seconds = 1200);
    let found = network.find_contradictions(true);
    assert_eq!(
        Vec::from_iter(found.iter().map(|found| found.checkpoint)),
        Vec::from_iter((1..25).step_by(2))
    );
    assert!(found.iter().all(|found| found.is_site_wide));
    assert_eq!(
        found[0].description,
        "the clocks of site site1 are about 20 minutes ahead of the other sites"
    );
}
