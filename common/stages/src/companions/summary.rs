//! The closing summary of `companions` at checkpoints: headlines, hints, inferred options and metrics.

use std::collections::BTreeSet;

use serde_json::{Map, Value, json};

use super::output::Report;
use super::threshold::{MIN_FALSE_PAIR_BUDGET, TARGET_FALSE_DISCOVERY_RATE};
use crate::shared::presentation::build_metrics;
use myrmex_engine::InferredParameter;
use myrmex_model::format::{format_count, round_to_decimals};

impl Report<'_> {
    fn count_vehicles(&self) -> usize {
        self.result.groups.iter().flatten().collect::<BTreeSet<_>>().len()
    }

    /// Returns the expected fraction of reported vehicles that are in a false pair, if any are reported.
    fn estimate_false_discovery_rate(&self) -> Option<f64> {
        let false_vehicle_count = 2.0 * self.result.threshold.expected_false_pairs;
        let vehicle_count = self.count_vehicles();
        (vehicle_count > 0).then(|| (false_vehicle_count / vehicle_count as f64).min(1.0))
    }

    pub fn build_headlines(&self, listed_pair_count: usize) -> Vec<String> {
        let result = self.result;
        let criterion = "more often than chance and their own routines explain";
        let finding = match self.target_vehicle {
            Some(target_vehicle) => format!(
                "{} travelled with {} {criterion}. pairs.csv lists {} that it met.",
                self.revealed.get_display_name(target_vehicle),
                format_count(result.links.len(), "vehicle"),
                format_count(listed_pair_count, "vehicle"),
            ),
            None if result.groups.is_empty() => format!("No vehicles travel together {criterion}."),
            None => format!(
                "{} travel together {criterion}, in {}.",
                format_count(self.count_vehicles(), "vehicle"),
                format_count(result.groups.len(), "group")
            ),
        };
        let reliability = self.estimate_false_discovery_rate().map(|rate| {
            format!(
                "An estimated {:.1}% of these vehicles at most are listed by coincidence, most likely in the last groups. \
                 The estimate comes from the same search with one vehicle of each pair {} later.",
                100.0 * rate,
                result.rules.get_decoy_shift().to_quantity(),
            )
        });
        [finding].into_iter().chain(reliability).chain(self.corrections.format_summary_line()).collect()
    }

    pub fn build_metrics(&self) -> Map<String, Value> {
        let result = self.result;
        build_metrics([
            ("groups", json!(result.groups.len())),
            ("vehicles_in_groups", json!(self.count_vehicles())),
            ("pairs", json!(result.links.len())),
            ("pairs_recounted", json!(result.pairs.len())),
            ("odds_needed", json!(round_to_decimals(result.threshold.min_score, 1))),
            ("expected_false_pairs", json!(round_to_decimals(result.threshold.expected_false_pairs, 2))),
            (
                "false_discovery_rate",
                json!(self.estimate_false_discovery_rate().map(|rate| round_to_decimals(rate, 4))),
            ),
        ])
    }

    pub fn list_inferred_parameters(&self) -> Vec<InferredParameter> {
        let params = &self.params.passes;
        let result = self.result;
        let mut inferred = Vec::new();
        if params.window.is_none() {
            inferred.push(InferredParameter {
                option: "window",
                value: result.rules.window.to_quantity().to_string(),
                reason: format!("times are recorded in steps of {}", result.resolution.to_quantity()),
            });
        }
        if params.max_false_pairs.is_none() {
            let purpose = if result.threshold.false_pair_budget > MIN_FALSE_PAIR_BUDGET {
                format!(
                    "keeps coincidences at {}% of the vehicles found",
                    100.0 * TARGET_FALSE_DISCOVERY_RATE
                )
            } else {
                "is the strictest default, as few pairs or none stand out".to_owned()
            };
            inferred.push(InferredParameter {
                option: "chance",
                value: result.threshold.false_pair_budget.to_string(),
                reason: format!("this {purpose}; a pair needs odds of 10^{:.1}", result.threshold.min_score),
            });
        }
        if params.candidates.is_none() {
            let reason = if result.is_truncated {
                "this is the upper limit"
            } else {
                "lower-ranked pairs would add almost no companions"
            };
            inferred.push(InferredParameter {
                option: "candidates",
                value: result.candidate_limit.to_string(),
                reason: reason.to_owned(),
            });
        }
        inferred
    }

    pub fn build_hints(&self) -> Vec<String> {
        let mut hints = Vec::new();
        if self.result.is_truncated {
            let remedy = match self.params.passes.candidates {
                Some(_) => "Leave out --candidates, or raise it.",
                None => "Try a shorter period, with --from and --to.",
            };
            hints.push(format!("Even low-ranked candidates were companions, so there may be more. {remedy}"));
        }
        if self.result.groups.is_empty() {
            hints.push(self.explain_empty_result());
        }
        hints
    }

    fn explain_empty_result(&self) -> String {
        let result = self.result;
        let min_trip_count = self.params.passes.min_trips as usize;
        let eligible = result.pairs.values().filter(|pair| pair.history.trips.len() >= min_trip_count);
        match eligible.max_by(|a, b| a.score.total_cmp(&b.score)) {
            None if result.pairs.is_empty() => format!(
                "No two vehicles passed a checkpoint the same way within {}. Try a longer --window.",
                result.rules.window.to_quantity()
            ),
            None => format!(
                "No pair made {}; the data covers {}. Try a lower --min-trips, a longer --window, or more data.",
                format_count(min_trip_count, "joint trip"),
                format_count(self.catalog.count_days_spanned(), "day"),
            ),
            Some(best) => format!(
                "The strongest pair made {}, of which their routines explain {}. Its odds are 10^{:.1}, and in this \
                 traffic 10^{:.1} are needed. A higher --chance lowers that; the groups stage finds vehicles \
                 that share a routine.",
                format_count(best.history.trips.len(), "joint trip"),
                round_to_decimals(best.history.count_explained_trips(), 1),
                best.score,
                result.threshold.min_score + best.get_margin(),
            ),
        }
    }
}
