//! The phase in which each site scores its pairs, and the ranking of pairs by the sum over sites.
//!
//! A site's score uses the routine of one vehicle only, which is cheap and suffices for ranking.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::co_occurrence::{CoOccurrencePhase, DayState, SearchRequest, TripTable};
use super::null_model::{ClosenessHistogram, ClosenessTail, STRATUM_RADIUS, score_co_occurrence};
use super::pair::Pair;
use super::plate_lookup::get_disclosure;
use super::site_profile::SiteProfile;
use super::time_of_day_index::TimeOfDayIndex;
use myrmex_engine::{Disclosure, Partition, Partitioning, Phase, merge_sorted};
use myrmex_model::Result;
use myrmex_model::record::Pass;
use myrmex_model::time::{DAY, Duration};
use myrmex_model::vehicle::Pseudonym;

/// Scores are sent as integers, in this many units to a power of ten.
const SCORE_SCALE: f64 = 100.0;

/// Subtracted from each stratum's score: about the mean −log₁₀ p of a coincidence.
const STRATUM_PENALTY: f64 = 0.5;

/// Scales the score of a pair with one joint trip at the site, which usually has none elsewhere.
const SINGLE_TRIP_FACTOR: f64 = 0.6;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct CandidateRequest {
    pub search: SearchRequest,
    /// The most observed pairs that a site sends.
    pub limit: u32,
}

/// The `limit` pairs with the highest scores.
#[derive(Default, Serialize, Deserialize)]
pub struct TopPairs {
    limit: usize,
    entries: Vec<(Reverse<u32>, Pair)>,
    /// A pair with a lower score cannot be among them.
    #[serde(skip)]
    min_score: u32,
}

impl TopPairs {
    fn new(limit: usize) -> Self {
        Self { limit, ..Self::default() }
    }

    pub fn is_full(&self) -> bool {
        self.entries.len() >= self.limit
    }

    fn insert(&mut self, pair: Pair, score: u32) {
        if score >= self.min_score {
            self.entries.push((Reverse(score), pair));
        }
        if self.entries.len() > 2 * self.limit {
            self.min_score = self.entries.select_nth_unstable(self.limit).1.0.0;
            self.entries.truncate(self.limit);
        }
    }

    fn retain_best(&mut self) {
        self.entries.sort_unstable();
        self.entries.truncate(self.limit);
    }

    fn merge_candidates(&mut self, other: Self) {
        self.limit = self.limit.max(other.limit);
        merge_sorted(&mut self.entries, other.entries);
        self.entries.truncate(self.limit);
    }
}

#[derive(Default, Serialize, Deserialize)]
pub struct SiteCandidates {
    pub observed: TopPairs,
    pub decoys: TopPairs,
}

/// Returns the pairs of all `lists` by descending sum of scores.
pub fn rank_pairs<'a>(lists: impl Iterator<Item = &'a TopPairs>) -> Vec<Pair> {
    let mut sums = HashMap::<Pair, u64>::default();
    for &(Reverse(score), Pair([a, b])) in lists.flat_map(|list| &list.entries) {
        if a != b {
            *sums.entry(Pair::new(a, b)).or_default() += u64::from(score);
        }
    }
    let mut ranking: Vec<_> = sums.into_iter().map(|(pair, sum)| (Reverse(sum), pair)).collect();
    ranking.sort_unstable();
    ranking.into_iter().map(|(_, pair)| pair).collect()
}

/// Returns the expected number of coincidences above which a single trip scores less than `score`.
fn invert_single_trip_score(score: u32) -> f64 {
    if score <= 1 {
        return f64::INFINITY;
    }
    // Half a unit of slack absorbs rounding errors.
    let exponent = (f64::from(score) - 0.5) / (SCORE_SCALE * SINGLE_TRIP_FACTOR) + STRATUM_PENALTY;
    -(-10f64.powf(-exponent)).ln_1p()
}

/// A joint trip of the vehicle that is being scored.
struct PartnerTrip {
    partner: Pseudonym,
    /// The index of the vehicle's pass at the first co-occurrence.
    pass_index: u32,
    closeness: u32,
}

/// Scores the vehicles of a partition, which arrive in ascending order of pseudonym.
struct CandidateScorer<'a> {
    days: &'a [DayState],
    profile: &'a SiteProfile,
    window: Duration,
    decoy_closeness: ClosenessTail,
    /// The number of pairs of passes that were compared to find the decoy trips.
    compared_pass_pair_count: f64,
    /// For each day, the index of the first vehicle that is not below the current one.
    cursors: Vec<usize>,
    routines: TimeOfDayIndex,
    trips: Vec<PartnerTrip>,
}

impl<'a> CandidateScorer<'a> {
    fn new(request: &SearchRequest, partition: &Partition<'a>) -> Result<Self> {
        let days = partition.get_phase_states::<CoOccurrencePhase>();
        let mut histogram = ClosenessHistogram::default();
        days.iter().for_each(|day| histogram.add_counts(&day.decoy_closeness));
        let shifted_pass_count: u64 = days.iter().map(|day| day.shifted_pass_count).sum();
        // Without a subject, a trip is compared with the higher pseudonyms only.
        let partner_fraction = if request.target_vehicle.is_some() { 1.0 } else { 0.5 };
        let partner_pass_count = partner_fraction * partition.site.records as f64;
        Ok(Self {
            days,
            profile: SiteProfile::from_partition(partition)?,
            window: request.rules.window,
            decoy_closeness: histogram.into_tail(),
            compared_pass_pair_count: shifted_pass_count.max(1) as f64 * partner_pass_count,
            cursors: Vec::new(),
            routines: TimeOfDayIndex::default(),
            trips: Vec::new(),
        })
    }

    fn seek_vehicle(&mut self, vehicle: Pseudonym) {
        if self.cursors.is_empty() {
            self.cursors
                .extend(self.days.iter().map(|day| day.vehicles.partition_point(|&other| other < vehicle)));
        }
        for (day, cursor) in self.days.iter().zip(&mut self.cursors) {
            *cursor += day.vehicles[*cursor..].iter().take_while(|&&other| other < vehicle).count();
        }
        self.routines.reset();
    }

    fn load_trips(&mut self, vehicle: Pseudonym, passes: &[Pass], get_table: fn(&DayState) -> &TripTable) {
        self.trips.clear();
        for (day, &cursor) in self.days.iter().zip(&self.cursors) {
            if day.vehicles.get(cursor) != Some(&vehicle) || get_table(day).get_trips(cursor).is_empty() {
                continue;
            }
            let count_before = |passes: &[Pass], offset: Duration| {
                passes.partition_point(|pass| pass.instant < day.origin + offset)
            };
            let first_index = count_before(passes, Duration::ZERO);
            let day_passes = &passes[first_index..count_before(passes, DAY)];
            self.trips.extend(get_table(day).get_trips(cursor).iter().map(|trip| PartnerTrip {
                partner: day.vehicles[trip.partner_index as usize],
                pass_index: (first_index + count_before(day_passes, trip.start_offset())) as u32,
                closeness: trip.closeness,
            }));
        }
        self.trips.sort_unstable_by_key(|trip| {
            u128::from(trip.partner.0) << 64 | u128::from(trip.pass_index) << 32 | u128::from(trip.closeness)
        });
    }

    fn score_trips(&mut self, vehicle: Pseudonym, passes: &[Pass], top_pairs: &mut TopPairs) {
        let get_wall_clock = |trip: &PartnerTrip| passes[trip.pass_index as usize].wall_clock();
        let max_chance_count = invert_single_trip_score(top_pairs.min_score);
        for trips in self.trips.chunk_by(|a, b| a.partner == b.partner) {
            let partner = trips[0].partner;
            let pass_pair_count =
                passes.len() as f64 * f64::from(self.profile.get_activity(partner).pass_count);
            // The order of k trips is arbitrary; (k + 1) / 2 approximates the k-th root of k!.
            let exposure = pass_pair_count / self.compared_pass_pair_count / (trips.len() + 1) as f64 * 2.0;
            let scale = SCORE_SCALE * if trips.len() == 1 { SINGLE_TRIP_FACTOR } else { 1.0 };
            // Most pairs have one trip, and chance alone rules them out without a look at the routine.
            if let [trip] = trips
                && exposure * self.decoy_closeness.count_at_least(trip.closeness) > max_chance_count
            {
                continue;
            }
            let mut score = 0.0;
            for trip in trips {
                let chance_count = exposure * self.decoy_closeness.count_at_least(trip.closeness);
                let routine_count =
                    self.routines.estimate_co_occurrence_count(passes, trip.pass_index as usize, self.window);
                let is_in_stratum = |other: &&PartnerTrip| {
                    get_wall_clock(trip).compute_time_of_day_distance(get_wall_clock(other)) <= STRATUM_RADIUS
                };
                let stratum_size = trips.iter().filter(is_in_stratum).count() as u32;
                let trip_score = score_co_occurrence(stratum_size, routine_count + chance_count);
                score += (trip_score - STRATUM_PENALTY / f64::from(stratum_size)).max(0.0);
            }
            // Pairs without evidence rank by their number of joint trips.
            top_pairs.insert(
                Pair::new(vehicle, partner),
                ((scale * score) as u32).max(trips.len().min(100) as u32),
            );
        }
    }
}

pub struct CandidatePhase;

impl Phase for CandidatePhase {
    const NAME: &str = "proposals";
    const DISCLOSURE: Disclosure = Disclosure::VehicleSummaries;
    type Broadcast = CandidateRequest;
    /// By site name.
    type Partial = BTreeMap<String, SiteCandidates>;
    type State = ();

    fn get_partitioning(_: &CandidateRequest) -> Partitioning {
        Partitioning::ByVehicle { by_instant: true }
    }

    fn get_disclosure(request: &CandidateRequest) -> Disclosure {
        get_disclosure(request.search.target_vehicle)
    }

    fn get_audited_vehicles(request: &CandidateRequest) -> Vec<Pseudonym> {
        request.search.target_vehicle.into_iter().collect()
    }

    fn map(request: &CandidateRequest, partition: &Partition<'_>, (): &mut ()) -> Result<Self::Partial> {
        let search = &request.search;
        search.rules.validate_options()?;
        let mut scorer = CandidateScorer::new(search, partition)?;
        let decoy_limit = (f64::from(request.limit) * search.decoy_fraction.min(1.0)).ceil() as usize;
        let mut observed = TopPairs::new(request.limit as usize);
        let mut decoys = TopPairs::new(decoy_limit);
        if search.target_vehicle.is_none_or(|target_vehicle| {
            partition.iter_plates().any(|(_, plate)| plate.vehicle == target_vehicle)
        }) {
            partition.scan_passes(|passes| {
                let vehicle = partition.get_vehicle(&passes[0]);
                scorer.seek_vehicle(vehicle);
                scorer.load_trips(vehicle, passes, |day| &day.observed);
                scorer.score_trips(vehicle, passes, &mut observed);
                scorer.load_trips(vehicle, passes, |day| &day.decoys);
                scorer.score_trips(vehicle, passes, &mut decoys);
            })?;
        }
        observed.retain_best();
        decoys.retain_best();
        Ok([(partition.site.name.clone(), SiteCandidates { observed, decoys })].into())
    }

    fn combine(into: &mut Self::Partial, other: Self::Partial) {
        for (site, candidates) in other {
            let merged = into.entry(site).or_default();
            merged.observed.merge_candidates(candidates.observed);
            merged.decoys.merge_candidates(candidates.decoys);
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn build_pair(id: u64) -> Pair {
        Pair::new(Pseudonym(0), Pseudonym(id + 1))
    }

    fn build_list(limit: usize, scores: impl IntoIterator<Item = (u64, u32)>) -> TopPairs {
        let mut list = TopPairs::new(limit);
        scores.into_iter().for_each(|(id, score)| list.insert(build_pair(id), score));
        list.retain_best();
        list
    }

    #[test]
    fn weak_scores_at_three_sites_outrank_a_stronger_score_at_one() {
        let lists = [1, 2, 3].map(|id| build_list(2, [(0, 200), (id, 500)]));
        assert_eq!(rank_pairs(lists.iter())[0], build_pair(0));
    }

    proptest! {
        #![proptest_config(myrmex_model::testing::make_seeded_config())]

        #[test]
        fn merged_top_pairs_match_a_full_sort(scores in prop::collection::vec(0..9u32, 0..60), limit in 1..9usize) {
            let entries: Vec<(u64, u32)> = (0..).zip(scores).collect();
            let (left, right) = entries.split_at(entries.len() / 3);
            let mut actual = build_list(limit, right.iter().rev().copied());
            actual.merge_candidates(build_list(limit, left.iter().copied()));
            let mut expected: Vec<_> = entries.iter().map(|&(id, score)| (Reverse(score), build_pair(id))).collect();
            expected.sort();
            expected.truncate(limit);
            prop_assert_eq!(actual.entries, expected);
        }
    }
}
