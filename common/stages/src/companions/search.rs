//! The coordinator's sequence of phases for companions at checkpoints.

use std::collections::{BTreeMap, BTreeSet};

use rayon::prelude::*;

use super::candidates::{CandidatePhase, CandidateRequest, rank_pairs};
use super::co_occurrence::{CoOccurrencePhase, SearchRequest};
use super::grouping::build_groups;
use super::null_model::ClosenessTail;
use super::pair::Pair;
use super::params::{CoOccurrenceRules, MAX_CANDIDATE_COUNT, PassParams};
use super::scoring::{PairHistory, build_reference};
use super::site_profile::ProfilePhase;
use super::threshold::{DecoyTail, TAIL_SIZE};
use super::verification::{PairQuery, Shift, VerificationPhase, VerificationRequest};
use crate::shared::global_catalog::GlobalCatalog;
use crate::shared::health::CheckpointHealth;
use myrmex_engine::Job;
use myrmex_model::Result;
use myrmex_model::time::Duration;
use myrmex_model::vehicle::Pseudonym;

/// Decoys are searched for a sample of vehicles with about this many passes over all sites.
const DECOY_PASS_COUNT: f64 = 1.5e6;

/// The lower bound of that sample's fraction, which limits the extrapolation of the decoy scores.
const MIN_DECOY_FRACTION: f64 = 0.05;

/// The reference sample is drawn from the partners of vehicles with about this many passes in total.
const REFERENCE_PASS_COUNT: f64 = 50_000.0;

/// The first verification round has one pair for this many passes, and at least [`MIN_VERIFIED_COUNT`].
const PASSES_PER_VERIFIED_PAIR: u64 = 4000;
const MIN_VERIFIED_COUNT: u64 = 4000;

/// Without `--candidates`, a site sends this many times the number of pairs to verify.
const CANDIDATES_PER_VERIFIED_PAIR: usize = 4;

/// Verification ends when the lower half of the verified ranks holds at most this fraction of the
/// significant pairs.
const MAX_RESIDUAL_YIELD: f64 = 0.01;

/// Verification of the candidates already received continues while the lower half of the verified ranks
/// holds more than this many of the decoys that determine the significance threshold.
const MAX_RESIDUAL_DECOY_COUNT: usize = 1;

/// A pair with fewer joint trips than this must exceed the threshold by [`FEW_TRIPS_MARGIN`].
const MIN_TRIPS_WITHOUT_MARGIN: usize = 3;

/// Two joint trips may be one journey with a stop. They may also lie at two sites, neither of which
/// proposes the pair, so near the threshold the result would depend on the placement of checkpoints.
const FEW_TRIPS_MARGIN: f64 = 3.0;

/// Two members of a group are associated from this score on.
const MIN_ASSOCIATION_SCORE: f64 = 1.0;

/// Two groups merge if this fraction of the pairs across them are associated.
const MIN_GROUP_DENSITY: f64 = 0.6;

/// All pairs of a connected component are verified if it has at most this many vehicles.
const MAX_COMPLETED_COMPONENT_SIZE: usize = 200;

pub struct ScoredPair {
    pub history: PairHistory,
    pub score: f64,
}

impl ScoredPair {
    /// Returns the amount by which the score must exceed the threshold.
    pub fn get_margin(&self) -> f64 {
        if self.history.trips.len() < MIN_TRIPS_WITHOUT_MARGIN { FEW_TRIPS_MARGIN } else { 0.0 }
    }

    fn get_adjusted_score(&self) -> f64 {
        self.score - self.get_margin()
    }
}

/// The criterion for a pair to be companions.
#[derive(Clone, Copy)]
pub struct SignificanceThreshold {
    pub min_score: f64,
    min_trip_count: usize,
    /// The given or inferred value of `--chance`.
    pub false_pair_budget: f64,
    /// The expected number of coincidental pairs that reach `min_score`, ignoring margins.
    pub expected_false_pairs: f64,
}

impl SignificanceThreshold {
    pub fn is_met_by(self, pair: &ScoredPair) -> bool {
        pair.history.trips.len() >= self.min_trip_count && pair.get_adjusted_score() >= self.min_score
    }
}

pub struct CompanionResult {
    /// The verified pairs that have a joint trip.
    pub pairs: BTreeMap<Pair, ScoredPair>,
    /// The significant pairs, by descending score less margin.
    pub links: Vec<Pair>,
    pub groups: Vec<Vec<Pseudonym>>,
    pub threshold: SignificanceThreshold,
    pub rules: CoOccurrenceRules,
    pub resolution: Duration,
    /// The given or inferred value of `--candidates`.
    pub candidate_limit: u32,
    /// Whether that limit ended the search while it still found companions.
    pub is_truncated: bool,
}

/// Runs verification rounds and accumulates their scores.
struct PairEvaluator<'a> {
    params: &'a PassParams,
    request: SearchRequest,
    reference_pairs: Vec<Pair>,
    /// Built in the first round.
    reference: Option<ClosenessTail>,
    observed: BTreeMap<Pair, ScoredPair>,
    decoys: BTreeMap<Pair, ScoredPair>,
}

impl PairEvaluator<'_> {
    /// Verifies those of the pairs that no earlier round has.
    fn verify_pairs(&mut self, observed: &[Pair], decoys: &[Pair], job: &mut Job<'_>) -> Result<()> {
        let observed =
            observed.iter().chain(&self.reference_pairs).filter(|pair| !self.observed.contains_key(pair));
        let mut queries: BTreeSet<PairQuery> =
            observed.map(|&pair| PairQuery { pair, shift: Shift::None }).collect();
        queries.extend(decoys.iter().filter(|pair| !self.decoys.contains_key(pair)).map(|&pair| {
            // The search shifted the subject forward, or else the first vehicle.
            let is_target_second = self.request.target_vehicle == Some(pair.0[1]);
            PairQuery { pair, shift: if is_target_second { Shift::Backward } else { Shift::Forward } }
        }));
        if queries.is_empty() {
            return Ok(());
        }
        let rules = self.request.rules;
        let queries = Vec::from_iter(queries);
        let sites = VerificationPhase::collect_evidence(
            job,
            &VerificationRequest { rules, queries: queries.clone() },
        )?;
        let join_sites = |index: usize| {
            PairHistory::from_sites(&Vec::from_iter(sites.iter().map(|site| &site[index])), rules.trip_gap)
        };
        let histories: Vec<PairHistory> = (0..queries.len()).into_par_iter().map(join_sites).collect();
        let reference = self.reference.get_or_insert_with(|| {
            let find_index = |&pair| queries.binary_search(&PairQuery { pair, shift: Shift::None }).ok();
            build_reference(self.reference_pairs.iter().filter_map(find_index).map(|index| &histories[index]))
        });
        for (query, history) in queries.iter().zip(histories) {
            let scores = if query.shift == Shift::None { &mut self.observed } else { &mut self.decoys };
            scores.insert(query.pair, ScoredPair { score: history.compute_score(reference), history });
        }
        Ok(())
    }

    /// Returns the pairs that satisfy `--min-trips` and `--vehicle`, by descending `get_score`.
    fn rank_eligible(
        &self,
        pairs: &BTreeMap<Pair, ScoredPair>,
        get_score: fn(&ScoredPair) -> f64,
    ) -> Vec<(Pair, f64)> {
        let eligible = pairs.iter().filter(|(pair, scored)| {
            scored.history.trips.len() >= self.params.min_trips as usize
                && self.request.target_vehicle.is_none_or(|target_vehicle| pair.0.contains(&target_vehicle))
        });
        let mut ranking: Vec<(Pair, f64)> =
            eligible.map(|(&pair, scored)| (pair, get_score(scored))).collect();
        ranking.sort_by(|a, b| b.1.total_cmp(&a.1));
        ranking
    }

    fn infer_threshold(&self) -> SignificanceThreshold {
        // Companions that linger or repeat a route also meet when shifted. Such a decoy is no coincidence.
        let is_coincidence =
            |(pair, score): &(Pair, f64)| self.observed.get(pair).is_none_or(|own| own.score <= *score);
        let decoys = self.rank_eligible(&self.decoys, |decoy| decoy.score).into_iter().filter(is_coincidence);
        let tail =
            DecoyTail::fit_scores(decoys.map(|(_, score)| score).collect(), self.request.decoy_fraction);
        let infer_budget = || {
            tail.infer_false_pair_budget(&self.rank_eligible(&self.observed, ScoredPair::get_adjusted_score))
        };
        let false_pair_budget = self.params.max_false_pairs.unwrap_or_else(infer_budget);
        let min_score = tail.compute_threshold(false_pair_budget);
        SignificanceThreshold {
            min_score,
            min_trip_count: self.params.min_trips as usize,
            false_pair_budget,
            expected_false_pairs: tail.estimate_false_pairs(min_score),
        }
    }

    fn list_links(&self, threshold: SignificanceThreshold) -> Vec<Pair> {
        let ranking = self.rank_eligible(&self.observed, ScoredPair::get_adjusted_score).into_iter();
        ranking.take_while(|&(_, score)| score >= threshold.min_score).map(|(pair, _)| pair).collect()
    }

    /// Returns whether the lower half of `ranking`, which is verified, still has a relevant number of links.
    fn is_productive(&self, ranking: &[Pair]) -> bool {
        let threshold = self.infer_threshold();
        let count_links =
            |pairs: &[Pair]| pairs.iter().filter(|pair| threshold.is_met_by(&self.observed[pair])).count();
        count_links(&ranking[ranking.len() / 2..]) as f64 > MAX_RESIDUAL_YIELD * count_links(ranking) as f64
    }

    /// Returns whether the lower half of `ranking`, which is verified, has a relevant part of the best decoys.
    fn is_decoy_tail_incomplete(&self, ranking: &[Pair]) -> bool {
        let lower_half: BTreeSet<&Pair> = ranking[ranking.len() / 2..].iter().collect();
        let tail = self.rank_eligible(&self.decoys, |decoy| decoy.score).into_iter().take(TAIL_SIZE);
        tail.filter(|(pair, _)| lower_half.contains(pair)).count() > MAX_RESIDUAL_DECOY_COUNT
    }

    /// Verifies candidates by descending sum of the sites' scores, and doubles their number while that is
    /// productive. Returns the final limit for each site, and whether it ended the search.
    fn verify_candidates(&mut self, record_count: u64, job: &mut Job<'_>) -> Result<(u32, bool)> {
        let mut depth = (record_count / PASSES_PER_VERIFIED_PAIR).max(MIN_VERIFIED_COUNT) as usize;
        loop {
            let default_limit =
                (CANDIDATES_PER_VERIFIED_PAIR * depth).min(MAX_CANDIDATE_COUNT as usize) as u32;
            let limit = self.params.candidates.unwrap_or(default_limit);
            let is_limit_final = self.params.candidates.is_some() || limit == MAX_CANDIDATE_COUNT;
            let sites = job.run_round::<CandidatePhase>(&CandidateRequest { search: self.request, limit })?;
            let is_any_full = sites.values().any(|site| site.observed.is_full());
            let observed = rank_pairs(sites.values().map(|site| &site.observed));
            let decoys = rank_pairs(sites.values().map(|site| &site.decoys));
            while depth <= limit as usize || is_limit_final || !is_any_full {
                let ranking = &observed[..depth.min(observed.len())];
                let decoy_depth = (depth as f64 * self.request.decoy_fraction).ceil() as usize;
                let decoy_ranking = &decoys[..decoy_depth.min(decoys.len())];
                self.verify_pairs(ranking, decoy_ranking, job)?;
                let is_productive = self.is_productive(ranking);
                let is_exhausted = ranking.len() == observed.len() && (is_limit_final || !is_any_full);
                let needs_decoys = depth < limit as usize && self.is_decoy_tail_incomplete(decoy_ranking);
                if !(is_productive || needs_decoys) || is_exhausted {
                    return Ok((limit, is_productive && is_any_full));
                }
                depth *= 2;
            }
        }
    }
}

pub fn find_companions(
    params: &PassParams,
    target_vehicle: Option<Pseudonym>,
    catalog: &GlobalCatalog,
    health: &CheckpointHealth,
    job: &mut Job<'_>,
) -> Result<CompanionResult> {
    job.run_round::<ProfilePhase>(&())?;
    let resolution = health.find_common_resolution(2);
    let rules = params.resolve_rules(resolution);
    let compute_fraction = |pass_count: f64| match target_vehicle {
        Some(_) => 1.0,
        None => (pass_count / catalog.count_records().max(1) as f64).min(1.0),
    };
    let request = SearchRequest {
        rules,
        target_vehicle,
        decoy_fraction: compute_fraction(DECOY_PASS_COUNT).max(MIN_DECOY_FRACTION),
        reference_fraction: compute_fraction(REFERENCE_PASS_COUNT),
    };
    let mut evaluator = PairEvaluator {
        params,
        request,
        reference_pairs: job
            .run_round::<CoOccurrencePhase>(&request)?
            .into_iter()
            .map(|(_, pair)| pair)
            .collect(),
        reference: None,
        observed: BTreeMap::new(),
        decoys: BTreeMap::new(),
    };
    let (candidate_limit, is_truncated) = evaluator.verify_candidates(catalog.count_records(), job)?;
    let threshold = evaluator.infer_threshold();

    let mut components = build_groups(&evaluator.list_links(threshold), 0.0, |_| true);
    components.retain(|component| component.len() <= MAX_COMPLETED_COMPONENT_SIZE);
    let component_pairs: Vec<Pair> =
        components.iter().flat_map(|members| Pair::enumerate_all(members)).collect();
    evaluator.verify_pairs(&component_pairs, &[], job)?;

    let links = evaluator.list_links(threshold);
    let mut pairs = evaluator.observed;
    pairs.retain(|_, scored| !scored.history.trips.is_empty());
    let is_associated =
        |pair: Pair| pairs.get(&pair).is_some_and(|scored| scored.score >= MIN_ASSOCIATION_SCORE);
    let groups = build_groups(&links, MIN_GROUP_DENSITY, is_associated);
    Ok(CompanionResult { pairs, links, groups, threshold, rules, resolution, candidate_limit, is_truncated })
}
