//! The links that are roads, as opposed to artefacts of delayed or misattributed reads.

use std::collections::BTreeMap;

use crate::shared::links::{Link, TravelTimes};
use myrmex_model::time::Duration;

/// A regular link has at least this many trips.
const MIN_TRIPS: u64 = 10;

/// A link is an artefact of reads in the wrong order if the opposite link has over this many times its trips.
const MAX_REVERSE_RATIO: u64 = 10;

/// A regular link has one in this many trips of its quieter end, or else consistent travel times: at least
/// [`MIN_CONSISTENT_TRIPS`] trips, whose quartiles are within [`MAX_QUARTILE_RATIO`].
const MAX_TRAFFIC_RATIO: u64 = 200;
const MIN_CONSISTENT_TRIPS: u64 = 30;
const MAX_QUARTILE_RATIO: f64 = 1.5;

pub struct LinkGraph<'a> {
    all_links: BTreeMap<[u32; 2], &'a TravelTimes>,
    /// The regular links, by source and then target.
    outgoing: Vec<BTreeMap<u32, &'a TravelTimes>>,
    /// The regular links, by target and then source.
    incoming: Vec<BTreeMap<u32, &'a TravelTimes>>,
    trip_counts: Vec<u64>,
    resolutions: Vec<Duration>,
}

impl<'a> LinkGraph<'a> {
    /// The checkpoints of `links` must be below `checkpoint_count`.
    pub fn new(links: &'a [Link], checkpoint_count: usize, get_resolution: &dyn Fn(u32) -> Duration) -> Self {
        let mut counts_by_direction = vec![[0u64; 2]; checkpoint_count];
        for link in links {
            counts_by_direction[link.source as usize][0] += link.travel_times.count_trips();
            counts_by_direction[link.target as usize][1] += link.travel_times.count_trips();
        }
        let mut graph = Self {
            all_links: links.iter().map(|link| ([link.source, link.target], &link.travel_times)).collect(),
            outgoing: vec![BTreeMap::new(); checkpoint_count],
            incoming: vec![BTreeMap::new(); checkpoint_count],
            trip_counts: counts_by_direction
                .into_iter()
                .map(|[leaving, arriving]| leaving.max(arriving))
                .collect(),
            resolutions: (0..checkpoint_count as u32).map(get_resolution).collect(),
        };
        for link in links {
            if graph.is_regular(link) {
                graph.outgoing[link.source as usize].insert(link.target, &link.travel_times);
                graph.incoming[link.target as usize].insert(link.source, &link.travel_times);
            }
        }
        graph
    }

    fn is_regular(&self, &Link { source, target, ref travel_times }: &Link) -> bool {
        let trip_count = travel_times.count_trips();
        let is_consistent = || {
            trip_count >= MIN_CONSISTENT_TRIPS
                && travel_times.get_quantile(0.75)
                    < travel_times.get_quantile(0.25).mul_f64(MAX_QUARTILE_RATIO)
        };
        trip_count >= MIN_TRIPS
            && trip_count * MAX_REVERSE_RATIO >= self.count_link_trips(target, source)
            && (trip_count * MAX_TRAFFIC_RATIO >= self.count_trips(source).min(self.count_trips(target))
                || is_consistent())
    }

    pub fn iter_checkpoints(&self) -> std::ops::Range<u32> {
        0..self.outgoing.len() as u32
    }

    /// Returns the number of trips that leave `checkpoint` or that arrive at it, whichever is greater.
    pub fn count_trips(&self, checkpoint: u32) -> u64 {
        self.trip_counts[checkpoint as usize]
    }

    /// Counts the trips of a link, whether or not it is regular.
    pub fn count_link_trips(&self, source: u32, target: u32) -> u64 {
        self.get_any_link(source, target).map_or(0, TravelTimes::count_trips)
    }

    pub fn get_any_link(&self, source: u32, target: u32) -> Option<&'a TravelTimes> {
        self.all_links.get(&[source, target]).copied()
    }

    pub fn get_regular_link(&self, source: u32, target: u32) -> Option<&'a TravelTimes> {
        self.outgoing[source as usize].get(&target).copied()
    }

    /// Iterates over the targets and travel times of the regular links from `source`.
    pub fn iter_outgoing(&self, source: u32) -> impl Iterator<Item = (u32, &'a TravelTimes)> {
        self.outgoing[source as usize].iter().map(|(&target, &times)| (target, times))
    }

    /// Iterates over the sources and travel times of the regular links to `target`.
    pub fn iter_incoming(&self, target: u32) -> impl Iterator<Item = (u32, &'a TravelTimes)> {
        self.incoming[target as usize].iter().map(|(&source, &times)| (source, times))
    }

    /// Returns the coarser of two checkpoints' clock resolutions, which bounds the error of a travel time.
    pub fn get_resolution(&self, a: u32, b: u32) -> Duration {
        self.resolutions[a as usize].max(self.resolutions[b as usize])
    }

    /// Removes the regular links between `checkpoint` and the neighbours for which `is_selected` holds.
    pub fn remove_links(&mut self, checkpoint: u32, is_selected: impl Fn(u32) -> bool) {
        for (target, _) in self.outgoing[checkpoint as usize].extract_if(.., |&target, _| is_selected(target))
        {
            self.incoming[target as usize].remove(&checkpoint);
        }
        for (source, _) in self.incoming[checkpoint as usize].extract_if(.., |&source, _| is_selected(source))
        {
            self.outgoing[source as usize].remove(&checkpoint);
        }
    }

    /// Blames checkpoints in descending order of score, and removes their links. `evaluate` returns a
    /// checkpoint's score and evidence if it contradicts the remaining links, so a suspect is cleared if the
    /// checkpoints blamed before it explain its contradictions.
    pub(super) fn blame_greedily<T>(&mut self, evaluate: impl Fn(&Self, u32) -> Option<(f64, T)>) -> Vec<T> {
        let mut suspects = Vec::from_iter(
            self.iter_checkpoints()
                .filter_map(|checkpoint| Some((evaluate(self, checkpoint)?.0, checkpoint))),
        );
        suspects.sort_by(|a, b| b.0.total_cmp(&a.0));
        let mut blamed = Vec::new();
        for (_, checkpoint) in suspects {
            if let Some((_, evidence)) = evaluate(self, checkpoint) {
                blamed.push(evidence);
                self.remove_links(checkpoint, |_| true);
            }
        }
        blamed
    }
}
