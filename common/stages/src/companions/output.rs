//! The tables, findings and charts of `companions` at checkpoints.

use std::collections::BTreeSet;

use super::Params;
use super::pair::Pair;
use super::search::{CompanionResult, ScoredPair};
use crate::plates::CorrectionStats;
use crate::shared::evidence::Evidence;
use crate::shared::global_catalog::GlobalCatalog;
use crate::shared::presentation::{
    MAX_FINDINGS, format_iso_date, format_name_list, format_p_value, get_sorted_names,
    plot_size_distribution, sort_by_name,
};
use crate::shared::reveal::{PassRow, RevealResponse};
use myrmex_engine::{Finding, MarkType, Plot, PlotType, Scale, Series, StageOutput, Table, Visualizations};
use myrmex_model::format::{format_count, round_to_decimals};
use myrmex_model::vehicle::Pseudonym;

pub struct Report<'a> {
    pub params: &'a Params,
    pub catalog: &'a GlobalCatalog,
    pub target_vehicle: Option<Pseudonym>,
    pub corrections: CorrectionStats,
    pub result: &'a CompanionResult,
    pub revealed: RevealResponse,
}

/// Returns the pairs within a group, or all pairs of `subject`, by descending score.
pub fn select_listed_pairs(result: &CompanionResult, target_vehicle: Option<Pseudonym>) -> Vec<Pair> {
    let pairs: BTreeSet<Pair> = match target_vehicle {
        Some(target_vehicle) => {
            result.pairs.keys().filter(|pair| pair.0.contains(&target_vehicle)).copied().collect()
        }
        None => result.groups.iter().flat_map(|group| Pair::enumerate_all(group)).collect(),
    };
    let mut pairs: Vec<Pair> = pairs.into_iter().filter(|pair| result.pairs.contains_key(pair)).collect();
    pairs.sort_by(|a, b| {
        let [a, b] = [a, b].map(|pair| &result.pairs[pair]);
        b.score.total_cmp(&a.score).then(b.history.trips.len().cmp(&a.history.trips.len()))
    });
    pairs
}

fn format_dates(pair: &ScoredPair) -> Vec<String> {
    let dates: BTreeSet<i32> = pair.history.trips.iter().map(|trip| trip.date).collect();
    dates.into_iter().map(format_iso_date).collect()
}

fn plot_joint_trips<'a>(pairs: impl Iterator<Item = &'a ScoredPair>) -> Plot {
    let dates = Series::from_frequencies(
        pairs.flat_map(|pair| &pair.history.trips).map(|trip| format_iso_date(trip.date)),
    );
    Plot::new(
        "Joint trips by date",
        PlotType::Bars,
        [Scale::Time.to_axis(""), Scale::Linear.to_axis("trips")],
        [dates],
    )
    .with_note("A group's trips are those of its closest two.")
}

impl Report<'_> {
    pub fn build_output(&self, pairs: &[Pair]) -> StageOutput {
        let group_count = self.result.groups.len();
        let evidence_rows = (0..group_count.min(self.params.evidence))
            .map(|group| ((group + 1).into(), self.select_evidence(group)));
        let evidence = Evidence::from_passes("group", (self.catalog, &self.revealed), evidence_rows);

        StageOutput {
            summary_lines: self.build_headlines(pairs.len()),
            hints: self.build_hints(),
            inferred: self.list_inferred_parameters(),
            findings: (0..group_count.min(MAX_FINDINGS)).map(|group| self.build_finding(group)).collect(),
            tables: vec![
                self.build_member_table().with_row_geometry(evidence.make_geometry_lookup("group")),
                self.build_pair_table(pairs),
                evidence.to_table(),
            ],
            primary_table: if self.target_vehicle.is_some() { "pairs" } else { "groups" },
            metrics: self.build_metrics(),
            visualizations: self.build_pictures(evidence),
            ..StageOutput::default()
        }
    }

    fn build_pictures(&self, evidence: Evidence) -> Visualizations {
        let groups = &self.result.groups;
        let best_pairs: Vec<_> =
            (0..groups.len()).map(|group| self.find_best_pair(group, |_| true)).collect();

        let date_plots: Vec<Plot> =
            best_pairs.iter().map(|&pair| plot_joint_trips(pair.into_iter())).collect();
        let names = groups.iter().map(|group| get_sorted_names(&self.revealed, group));
        let table = Table::from_items("groups", names.zip(&best_pairs))
            .with_row_number("group")
            .with_column("vehicles", |(names, _)| names.len())
            .with_column("trips", |(_, best_pair)| best_pair.map(|pair| pair.history.trips.len()))
            .with_column("odds", |(_, best_pair)| best_pair.map(|pair| round_to_decimals(pair.score, 1)))
            .with_column("members", |(names, _)| names.join(" "))
            .build()
            .with_map_layer(MarkType::Lines, "odds", move |group, _| {
                let mut build_geometry = evidence.build_geometry(group);
                build_geometry.plots.push(date_plots[group].clone());
                build_geometry
            });
        let plots = vec![
            plot_joint_trips(best_pairs.into_iter().flatten()),
            plot_size_distribution(
                "Groups by size",
                ["vehicles", "groups"],
                groups.iter().map(|group| group.len() as u64),
            ),
        ];
        Visualizations {
            base_layer: self.catalog.build_base_layer(),
            plots,
            tables: vec![table],
            ..Visualizations::default()
        }
    }

    fn find_best_pair(&self, group: usize, is_selected: impl Fn(&Pair) -> bool) -> Option<&ScoredPair> {
        let pairs = Pair::enumerate_all(&self.result.groups[group]).filter(is_selected);
        pairs.filter_map(|pair| self.result.pairs.get(&pair)).max_by(|a, b| a.score.total_cmp(&b.score))
    }

    fn build_member_table(&self) -> Table {
        struct MemberRow<'a> {
            group_index: usize,
            name: String,
            best_pair: Option<&'a ScoredPair>,
        }
        let rows = self.result.groups.iter().enumerate().flat_map(|(group_index, members)| {
            sort_by_name(&self.revealed, members).into_iter().map(move |(name, vehicle)| {
                let best_pair = self.find_best_pair(group_index, |pair| pair.0.contains(&vehicle));
                MemberRow { group_index, name, best_pair }
            })
        });
        Table::from_items("companions", rows)
            .with_column("group", |row| row.group_index + 1)
            .with_column("vehicle", |row| row.name.clone())
            .with_column("trips", |row| row.best_pair.map(|pair| pair.history.trips.len()))
            .with_column("odds", |row| row.best_pair.map(|pair| round_to_decimals(pair.score, 1)))
            .build()
    }

    fn build_pair_table(&self, pairs: &[Pair]) -> Table {
        let rows = pairs
            .iter()
            .map(|pair| (pair.format_names(&self.revealed, self.target_vehicle), &self.result.pairs[pair]));
        Table::from_items("pairs", rows)
            .with_column("vehicle", |([name, _], _)| name.clone())
            .with_column("companion", |([_, name], _)| name.clone())
            .with_column(
                "beyond_chance",
                |(_, pair)| if self.result.threshold.is_met_by(pair) { "yes" } else { "no" },
            )
            .with_column("trips", |(_, pair)| pair.history.trips.len())
            .with_column("explained", |(_, pair)| round_to_decimals(pair.history.count_explained_trips(), 1))
            .with_column("meetings", |(_, pair)| pair.history.count_co_occurrences())
            .with_column("sites", |(_, pair)| pair.history.site_count)
            .with_column("odds", |(_, pair)| round_to_decimals(pair.score, 1))
            .with_column("dates", |(_, pair)| format_dates(pair).join(" "))
            .build()
    }

    fn build_finding(&self, group: usize) -> Finding {
        let members = &self.result.groups[group];
        let mut details = vec![("Vehicles", format_name_list(get_sorted_names(&self.revealed, members)))];
        if let Some(pair) = self.find_best_pair(group, |_| true) {
            let description = format!(
                "{}{}, where their routines explain {}; {}",
                format_count(pair.history.trips.len(), "joint trip"),
                if members.len() > 2 { " of the closest two" } else { "" },
                round_to_decimals(pair.history.count_explained_trips(), 1),
                format_p_value(pair.score)
            );
            details.extend([("Seen", description), ("Dates", format_name_list(format_dates(pair)))]);
        }
        Finding {
            title: format!("Group {}: {}", group + 1, format_count(members.len(), "vehicle")),
            details,
            row: Some(("groups", group)),
        }
    }

    /// Returns the passes at which two members met, sorted by time.
    fn select_evidence(&self, group: usize) -> Vec<&PassRow> {
        let get_instant = |row: &PassRow| row.wall_clock.to_instant(row.utc_offset_minutes.unwrap_or(0));
        let mut rows: Vec<&PassRow> = self.result.groups[group]
            .iter()
            .flat_map(|&member| self.revealed.get_pass_rows(member))
            .collect();
        rows.sort_by_key(|row| (&row.site, row.checkpoint, row.direction, get_instant(row)));
        let is_within_window = |a: &&PassRow, b: &&PassRow| {
            (&a.site, a.checkpoint, a.direction) == (&b.site, b.checkpoint, b.direction)
                && get_instant(b) - get_instant(a) <= self.result.rules.window
        };
        let co_occurrences = rows
            .chunk_by(is_within_window)
            .filter(|rows| rows.iter().any(|row| row.vehicle != rows[0].vehicle));
        let mut rows: Vec<&PassRow> = co_occurrences.flatten().copied().collect();
        rows.sort_by_key(|row| (get_instant(row), &row.read));
        rows
    }
}
