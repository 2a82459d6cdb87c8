//! The tables and summary lines of the health check.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::CheckpointHealth;
use super::problem::{Problem, ProblemKind};
use crate::shared::global_catalog::GlobalCatalog;
use crate::shared::presentation::format_wall_clock;
use myrmex_engine::{Table, TableValue};
use myrmex_model::format::{format_count, format_thousands};
use myrmex_model::time::{DAY, Duration, HOUR};

/// A summary line names at most this many problems or checkpoints.
const MAX_NAMED_COUNT: usize = 3;

impl ProblemKind {
    /// Returns the value of the `problem` column.
    fn get_label(self) -> &'static str {
        match self {
            Self::Outage => "outage",
            Self::RateDrop => "low read rate",
            Self::Batch => "batch",
            Self::CoarseClock => "coarse clock",
        }
    }
}

impl CheckpointHealth {
    /// Returns the tables `outages` and `health`, with the most affected passes first.
    pub fn build_tables(&self, catalog: &GlobalCatalog) -> Vec<Table> {
        let to_value = |wall_clock| TableValue::Time { wall_clock, utc_offset_minutes: None };
        let site_names = catalog.list_checkpoint_sites();
        let outages = Table::from_items("outages", self.rank_problems(|kind| kind == ProblemKind::Outage))
            .with_column("checkpoint", |problem| get_name(catalog, problem))
            .with_column("start", |problem| to_value(problem.times.start))
            .with_column("end", |problem| to_value(problem.times.end))
            .with_column("hours", |problem| count_hours(problem))
            .with_column("missing_passes", |problem| problem.pass_count)
            .with_column("site", |problem| site_names[problem.checkpoint as usize])
            .build();
        let health = Table::from_items("health", self.rank_problems(|_| true))
            .with_column("checkpoint", |problem| get_name(catalog, problem))
            .with_column("problem", |problem| problem.kind.get_label())
            .with_column("start", |problem| to_value(problem.times.start))
            .with_column("end", |problem| to_value(problem.times.end))
            .with_column("passes", |problem| (problem.pass_count > 0).then_some(problem.pass_count))
            .with_column("detail", |problem| self.describe_effect(problem))
            .with_column("site", |problem| site_names[problem.checkpoint as usize])
            .build();
        vec![outages, health]
    }

    /// Returns one summary line for each kind of problem that occurs.
    pub fn describe_problems(&self, catalog: &GlobalCatalog) -> Vec<String> {
        let lines = [
            self.describe_batches(catalog),
            self.describe_worst(catalog, ProblemKind::Outage, "outage"),
            self.describe_worst(catalog, ProblemKind::RateDrop, "read-rate drop"),
            self.describe_clocks(catalog),
        ];
        lines.into_iter().flatten().collect()
    }

    fn rank_problems(&self, is_selected: impl Fn(ProblemKind) -> bool) -> Vec<&Problem> {
        let mut problems: Vec<_> = self.problems.iter().filter(|problem| is_selected(problem.kind)).collect();
        problems.sort_by_key(|problem| Reverse(problem.pass_count));
        problems
    }

    fn describe_effect(&self, problem: &Problem) -> String {
        let duration = match count_hours(problem) {
            hour_count @ ..96 => format_count(hour_count, "hour"),
            hour_count => format_count((hour_count + 12) / 24, "day"),
        };
        match problem.kind {
            ProblemKind::Outage => format!("silent for {duration}"),
            ProblemKind::RateDrop => {
                format!("at {}% of the usual passes for {duration}", problem.read_percent)
            }
            ProblemKind::Batch => "stamped in a batch, and left out".to_owned(),
            ProblemKind::CoarseClock => format_resolution(self.get_clock_resolution(problem.checkpoint)),
        }
    }

    fn describe_worst(&self, catalog: &GlobalCatalog, kind: ProblemKind, noun: &str) -> Option<String> {
        let problems = self.rank_problems(|other| other == kind);
        // A failure of the feed silences many checkpoints at once.
        let groups = group_problems(&problems, |problem| {
            (problem.times.start, problem.times.end, problem.read_percent)
        });
        let descriptions = groups.iter().map(|group| {
            let subject = match group[..] {
                [problem] => format!("{} was", get_name(catalog, problem)),
                _ => format!("{} were", count_checkpoints(group)),
            };
            format!(
                "{subject} {} from {}",
                self.describe_effect(group[0]),
                format_wall_clock(group[0].times.start)
            )
        });
        let count = format_count(problems.len(), noun);
        (!problems.is_empty()).then(|| {
            format!(
                "Passes are missing in {count} at {}: {}.",
                count_checkpoints(&problems),
                join_first(descriptions, "; ")
            )
        })
    }

    fn describe_batches(&self, catalog: &GlobalCatalog) -> Option<String> {
        let batches = self.rank_problems(|kind| kind == ProblemKind::Batch);
        let uploads = group_problems(&batches, |batch| batch.times.start);
        let descriptions = uploads.iter().map(|upload| {
            let times = &upload[0].times;
            let preposition = if times.end - times.start >= HOUR { "in the hour from" } else { "at" };
            let pass_count = format_thousands(sum_passes(upload));
            format!(
                "{pass_count} {preposition} {} ({})",
                format_wall_clock(times.start),
                list_checkpoints(catalog, upload)
            )
        });
        self.has_batches.then(|| match batches.len() {
            0 => "Some passes were stamped in a batch, and are left out.".to_owned(),
            _ => format!(
                "{} were stamped in a batch, and are left out: {}.",
                format_count(sum_passes(&batches), "pass"),
                join_first(descriptions, "; ")
            ),
        })
    }

    fn describe_clocks(&self, catalog: &GlobalCatalog) -> Option<String> {
        let mut by_resolution = BTreeMap::<Duration, Vec<&Problem>>::new();
        for clock in self.rank_problems(|kind| kind == ProblemKind::CoarseClock) {
            by_resolution.entry(self.get_clock_resolution(clock.checkpoint)).or_default().push(clock);
        }
        let descriptions = by_resolution.iter().rev().map(|(&resolution, clocks)| {
            format!(
                "{} at {} ({})",
                format_resolution(resolution),
                count_checkpoints(clocks),
                list_checkpoints(catalog, clocks)
            )
        });
        (!by_resolution.is_empty()).then(|| format!("Clocks are coarse: {}.", join_first(descriptions, "; ")))
    }
}

fn get_name<'a>(catalog: &'a GlobalCatalog, problem: &Problem) -> &'a str {
    &catalog.checkpoints[problem.checkpoint as usize].name
}

fn sum_passes(problems: &[&Problem]) -> u64 {
    problems.iter().map(|problem| problem.pass_count).fold(0, u64::saturating_add)
}

/// Groups `problems` by key, with the most affected passes first.
fn group_problems<'a, K: Ord>(
    problems: &[&'a Problem],
    get_key: impl Fn(&Problem) -> K,
) -> Vec<Vec<&'a Problem>> {
    let mut by_key = BTreeMap::<K, Vec<&Problem>>::new();
    problems.iter().for_each(|problem| by_key.entry(get_key(problem)).or_default().push(problem));
    let mut groups = Vec::from_iter(by_key.into_values());
    groups.sort_by_key(|group| Reverse(sum_passes(group)));
    groups
}

fn count_hours(problem: &Problem) -> u64 {
    (problem.times.end - problem.times.start).div_euclid(HOUR) as u64
}

fn count_checkpoints(problems: &[&Problem]) -> String {
    format_count(BTreeSet::from_iter(problems.iter().map(|problem| problem.checkpoint)).len(), "checkpoint")
}

fn list_checkpoints(catalog: &GlobalCatalog, problems: &[&Problem]) -> String {
    join_first(problems.iter().map(|problem| get_name(catalog, problem).to_owned()), ", ")
}

/// Joins the first [`MAX_NAMED_COUNT`] of `items`, and counts the rest.
fn join_first(items: impl ExactSizeIterator<Item = String>, separator: &str) -> String {
    let omitted_count = items.len().saturating_sub(MAX_NAMED_COUNT) as u64;
    let rest = (omitted_count > 0).then(|| format!("and {} more", format_thousands(omitted_count)));
    Vec::from_iter(items.take(MAX_NAMED_COUNT).chain(rest)).join(separator)
}

fn format_resolution(resolution: Duration) -> String {
    match resolution {
        DAY => "dates without times".to_owned(),
        _ => format!("a time resolution of {}", resolution.to_quantity()),
    }
}
