//! The tables and sentences of `companions` in fixes.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::json;

use super::grouping::{MovingGroup, count_moving_ticks};
use super::phase::{Interval, IntervalsByPair};
use crate::companions::Params;
use crate::companions::pair::Pair;
use crate::shared::evidence::Evidence;
use crate::shared::global_catalog::GlobalCatalog;
use crate::shared::presentation::{
    MAX_FINDINGS, build_metrics, format_iso_date, format_name_list, get_sorted_names, plot_size_distribution,
    sort_by_name,
};
use crate::shared::reveal::{FixRow, RevealResponse};
use myrmex_engine::{Finding, MarkType, StageOutput, Table, Visualizations};
use myrmex_model::format::{format_count, round_to_decimals};
use myrmex_model::time::{Duration, Instant, LocalTime, SECOND};
use myrmex_model::track::CoordinateSystem;
use myrmex_model::vehicle::Pseudonym;

/// A member's evidence is downsampled to about this many fixes.
const MAX_EVIDENCE_FIXES: usize = 100;

pub(super) struct Report<'a> {
    pub params: &'a Params,
    pub catalog: &'a GlobalCatalog,
    pub target_vehicle: Option<Pseudonym>,
    pub tick_length: Duration,
    pub intervals: IntervalsByPair,
    pub groups: Vec<MovingGroup>,
    pub revealed: RevealResponse,
}

impl Report<'_> {
    pub fn build_output(&self) -> StageOutput {
        let coordinate_system =
            CoordinateSystem::from_record_kind(self.catalog.get_record_kind().unwrap_or_default());
        let numbered = || self.groups.iter().zip(1usize..);
        let evidence = numbered()
            .take(self.params.evidence)
            .map(|(group, number)| (number.into(), self.select_evidence(group)));
        let evidence = Evidence::from_fixes("group", coordinate_system, evidence);
        let findings = numbered().take(MAX_FINDINGS).map(|(group, number)| self.build_finding(group, number));

        let vehicle_count = self.intervals.keys().flat_map(|pair| pair.0).collect::<BTreeSet<_>>().len();
        let fixes = &self.params.fixes;
        let rule = format!("within {} for at least {}", fixes.distance, fixes.duration);
        let hint = format!(
            "Try a larger --distance or a shorter --duration; for slow walkers a lower --min-speed; and if fixes \
             are more than {} apart, a longer --max-gap.",
            fixes.max_gap
        );
        StageOutput {
            summary_lines: vec![
                match self.target_vehicle {
                    Some(target_vehicle) => format!("{} moved with {}, {rule}.", self.revealed.get_display_name(target_vehicle), format_count(self.intervals.len(), "vehicle")),
                    None if vehicle_count == 0 => format!("No vehicles move together {rule}."),
                    None => format!("{} move together {rule}, in {}.", format_count(vehicle_count, "vehicle"), format_count(self.groups.len(), "group")),
                },
                "Fixes are compared within each site: two vehicles whose fixes are at different sites are not.".into(),
            ],
            hints: Vec::from_iter((vehicle_count == 0).then_some(hint)),
            findings: findings.collect(),
            tables: vec![
                self.build_member_table().with_row_geometry(evidence.make_geometry_lookup("group")),
                self.build_pair_table().with_row_geometry(evidence.make_geometry_lookup("group")),
                evidence.to_table(),
            ],
            primary_table: if self.target_vehicle.is_some() { "pairs" } else { "groups" },
            visualizations: self.build_pictures(evidence),
            metrics: build_metrics([
                ("groups", json!(self.groups.len())),
                ("vehicles_in_groups", json!(vehicle_count)),
                ("pairs", json!(self.intervals.len())),
            ]),
            ..StageOutput::default()
        }
    }

    fn build_pictures(&self, evidence: Evidence) -> Visualizations {
        let rows = self.groups.iter().map(|group| (self.list_names(group), group.pairs[0]));
        let table = Table::from_items("groups", rows)
            .with_row_number("group")
            .with_column("vehicles", |(names, _)| names.len())
            .with_column("seconds", |&(_, closest)| self.compute_seconds(closest))
            .with_column("metres_apart", |&(_, closest)| self.compute_mean_distance(closest))
            .with_column("members", |(names, _)| names.join(" "))
            .build();
        let members = self.groups.iter().map(|group| group.members.len() as u64);
        Visualizations {
            plots: vec![plot_size_distribution("Groups by size", ["vehicles", "groups"], members)],
            tables: vec![
                table.with_map_layer(MarkType::Lines, "seconds", move |group, _| {
                    evidence.build_geometry(group)
                }),
            ],
            ..Visualizations::default()
        }
    }

    fn list_names(&self, group: &MovingGroup) -> Vec<String> {
        get_sorted_names(&self.revealed, &group.members)
    }

    fn compute_seconds(&self, pair: Pair) -> f64 {
        round_to_decimals(
            count_moving_ticks(&self.intervals[&pair]) as f64 * self.tick_length.as_millis_f64()
                / SECOND.as_millis_f64(),
            1,
        )
    }

    /// Returns the wall-clock times of the first and last tick.
    fn get_wall_clocks(&self, interval: &Interval) -> [LocalTime; 2] {
        let offset = interval.utc_offset_minutes.unwrap_or(0);
        [interval.ticks[0], interval.ticks[1] - 1]
            .map(|tick| (Instant::EPOCH + tick * self.tick_length).to_local(offset))
    }

    fn format_dates(&self, pair: Pair) -> Vec<String> {
        let dates: BTreeSet<i32> = self.intervals[&pair]
            .iter()
            .flat_map(|interval| self.get_wall_clocks(interval))
            .map(LocalTime::epoch_day)
            .collect();
        dates.into_iter().map(format_iso_date).collect()
    }

    /// An interval that crosses a partition boundary arrives in two parts, which count once.
    fn count_intervals(&self, pair: Pair) -> usize {
        self.intervals[&pair].chunk_by(|a, b| b.ticks[0] <= a.ticks[1]).count()
    }

    fn compute_mean_distance(&self, pair: Pair) -> f64 {
        let sum = |count: fn(&Interval) -> u64| {
            self.intervals[&pair].iter().map(|interval| count(interval) as f64).sum::<f64>()
        };
        round_to_decimals(
            sum(|interval| interval.distance_sum_cm) / sum(|interval| interval.moving_tick_count) / 100.0,
            1,
        )
    }

    fn build_member_table(&self) -> Table {
        struct MemberRow {
            group_number: usize,
            name: String,
            longest_pair: Pair,
        }
        let rows = self.groups.iter().zip(1..).flat_map(|(group, group_number)| {
            let longest_pairs: BTreeMap<Pseudonym, Pair> =
                group.pairs.iter().rev().flat_map(|&pair| pair.0.map(|member| (member, pair))).collect();
            let members = sort_by_name(&self.revealed, &group.members).into_iter();
            members.map(move |(name, member)| MemberRow {
                group_number,
                name,
                longest_pair: longest_pairs[&member],
            })
        });
        Table::from_items("companions", rows)
            .with_column("group", |row| row.group_number)
            .with_column("vehicle", |row| row.name.clone())
            .with_column("seconds", |row| self.compute_seconds(row.longest_pair))
            .build()
    }

    fn build_pair_table(&self) -> Table {
        struct PairRow {
            group_number: usize,
            pair: Pair,
            names: [String; 2],
        }
        let rows = self.groups.iter().zip(1..).flat_map(|(group, group_number)| {
            group.pairs.iter().map(move |&pair| PairRow {
                group_number,
                pair,
                names: pair.format_names(&self.revealed, self.target_vehicle),
            })
        });
        let format_time = |interval: &Interval, end: usize| {
            self.get_wall_clocks(interval)[end].format_iso(interval.utc_offset_minutes)
        };
        Table::from_items("pairs", rows)
            .with_column("vehicle", |row| row.names[0].clone())
            .with_column("companion", |row| row.names[1].clone())
            .with_column("group", |row| row.group_number)
            .with_column("seconds", |row| self.compute_seconds(row.pair))
            .with_column("spells", |row| self.count_intervals(row.pair))
            .with_column("metres_apart", |row| self.compute_mean_distance(row.pair))
            .with_column("first", |row| {
                self.intervals[&row.pair].first().map(|interval| format_time(interval, 0))
            })
            .with_column("last", |row| {
                self.intervals[&row.pair].last().map(|interval| format_time(interval, 1))
            })
            .with_column("dates", |row| self.format_dates(row.pair).join(" "))
            .build()
    }

    fn build_finding(&self, group: &MovingGroup, number: usize) -> Finding {
        let names = self.list_names(group);
        let closest = group.pairs[0];
        let description = format!(
            "{}{} s in {}, {} m apart on average",
            if names.len() > 2 { "the closest two for " } else { "for " },
            self.compute_seconds(closest),
            format_count(self.count_intervals(closest), "spell"),
            self.compute_mean_distance(closest),
        );
        Finding {
            title: format!("Group {number}: {}", format_count(names.len(), "vehicle")),
            details: vec![
                ("Vehicles", format_name_list(names)),
                ("Seen", description),
                ("Dates", format_name_list(self.format_dates(closest))),
            ],
            row: Some(("groups", number - 1)),
        }
    }

    /// Returns a sample of each member's fixes during the intervals of its longest pair.
    fn select_evidence(&self, group: &MovingGroup) -> Vec<&FixRow> {
        let mut rows = Vec::new();
        for &member in &group.members {
            let pair = group.pairs.iter().find(|pair| pair.0.contains(&member));
            let times: Vec<[LocalTime; 2]> = pair
                .iter()
                .flat_map(|pair| &self.intervals[pair])
                .map(|interval| self.get_wall_clocks(interval))
                .collect();
            let fixes = self.revealed.get_fix_rows(member).iter();
            let selected_fixes: Vec<_> = fixes
                .filter(|fix| times.iter().any(|&[from, to]| (from..=to).contains(&fix.wall_clock)))
                .collect();
            rows.extend(
                selected_fixes
                    .iter()
                    .copied()
                    .step_by(selected_fixes.len().div_ceil(MAX_EVIDENCE_FIXES).max(1)),
            );
        }
        rows.sort_by_key(|row| (row.wall_clock, &row.read));
        rows
    }
}
