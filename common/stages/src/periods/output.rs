//! Builds the tables, map layer and summary lines of `periods`.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use serde_json::json;

use super::Params;
use super::period_detection::DetectedPeriod;
use super::regions::PeriodicRegions;
use super::slot_clustering::PatternMember;
use super::visualization::build_visualization;
use crate::hotspots::{CellTotal, DensityGrid};
use crate::shared::presentation;
use myrmex_engine::{Columns, Finding, Layer, MarkType, StageOutput, Table};
use myrmex_model::format::{format_count, format_thousands, round_to_decimals};
use myrmex_model::grid::CellId;
use myrmex_model::time::HOUR;

const MAX_FINDINGS: usize = 3;
const MAX_INTERVALS_PER_FINDING: usize = 4;

/// A row of `regions.csv`: a period as it was found, or the longer one that its runs merge into.
#[derive(Clone, Copy)]
struct RegionRow<'a> {
    cell_id: CellId,
    centre: Option<[f64; 2]>,
    detected: &'a DetectedPeriod,
    slots: i64,
    pattern: &'static str,
}

fn build_region_rows<'a>(density: &DensityGrid, regions: &'a PeriodicRegions) -> Vec<RegionRow<'a>> {
    let mut entries = Vec::new();
    for &(cell_id, ref detected) in &regions.periods {
        let centre = density.locator.get_centre(cell_id);
        let pattern = if detected.runs.is_perfect() { "perfect" } else { "distorted" };
        entries.push(RegionRow { cell_id, centre, detected, slots: detected.period, pattern });
        let merged = detected.runs.merged.map(|cycle_count| cycle_count * detected.period);
        entries.extend(merged.map(|slots| RegionRow { cell_id, centre, detected, slots, pattern: "merged" }));
    }
    entries
}

/// Formats `slots` as a duration in the syntax of the options.
fn format_duration(density: &DensityGrid, slots: i64) -> String {
    (slots * density.slots.length()).to_quantity().to_string()
}

pub fn build_output(
    density: &DensityGrid,
    totals: &[CellTotal],
    patterns: &[Vec<PatternMember>],
    regions: &PeriodicRegions,
    params: &Params,
) -> StageOutput {
    let entries = build_region_rows(density, regions);
    let largest_size = patterns.first().map_or(0, Vec::len);
    let repeated_count = patterns.partition_point(|members| members.len() > 1);
    let periodic_count = BTreeSet::from_iter(entries.iter().map(|entry| entry.cell_id)).len();
    let period_columns = build_period_columns(density);
    let features = entries.iter().filter_map(|entry| {
        let properties = period_columns
            .names()
            .iter()
            .zip(period_columns.compute_values(entry))
            .map(|(&name, value)| (name, json!(value)));
        density.locator.build_feature(entry.cell_id, properties.collect())
    });
    let metrics = [
        ("slots", density.counts.len()),
        ("patterns", repeated_count),
        ("largest_pattern", largest_size),
        ("hot_regions", regions.hot_count),
        ("periodic_regions", periodic_count),
    ];
    let pattern_findings = patterns[..repeated_count]
        .iter()
        .zip(1..)
        .map(|(members, number)| build_finding(density, members, number));
    let mut output = StageOutput {
        summary_lines: vec![
            format!(
                "Of {} of {}, the largest pattern holds {} at a δ of {}; {} found with two slots or more.",
                format_count(density.counts.len(), "slot"),
                params.slot,
                format_thousands(largest_size as u64),
                params.delta,
                format_count(repeated_count, "pattern") + if repeated_count == 1 { " was" } else { " were" },
            ),
            format!(
                "A period was found in {} of {}.",
                format_thousands(periodic_count as u64),
                format_count(regions.hot_count, "hot region")
            ),
        ],
        hints: build_hints(density, repeated_count, periodic_count),
        findings: pattern_findings
            .take(MAX_FINDINGS)
            .chain(build_period_findings(density, &entries))
            .collect(),
        tables: vec![build_patterns_table(density, patterns), build_regions_table(density, &entries)],
        primary_table: if entries.is_empty() { "periods" } else { "regions" },
        layers: vec![Layer { name: "regions", features: features.collect() }],
        metrics: presentation::build_metrics(metrics.map(|(name, metric)| (name, json!(metric)))),
        visualizations: build_visualization(density, totals, &patterns[..repeated_count]),
        ..StageOutput::default()
    };
    density.write_summary(&params.counting, &mut output);
    output
}

fn build_hints(density: &DensityGrid, pattern_count: usize, periodic_count: usize) -> Vec<String> {
    let mut hints = Vec::new();
    if pattern_count == 0 && density.counts.len() > 1 {
        hints.push("No two slots are alike. Try a larger --cell or --slot, or a lower --delta.".into());
    }
    if periodic_count == 0 {
        hints.push(
            "No region turns hot more regularly than chance explains. A period needs five or so cycles of \
             data, and slots much shorter than itself. Try a longer time range, or another --slot or --cell."
                .into(),
        );
    }
    hints
}

fn build_patterns_table(density: &DensityGrid, patterns: &[Vec<PatternMember>]) -> Table {
    let rows = patterns
        .iter()
        .zip(1usize..)
        .flat_map(|(members, number)| members.iter().map(move |member| (number, member)));
    Table::from_items("periods", rows)
        .with_column("pattern", |&(number, _)| number)
        .with_column("slot", |(_, member)| density.slots.format_start(member.slot))
        .with_column("similarity", |(_, member)| round_to_decimals(member.similarity, 4))
        .with_column("sightings", |(_, member)| member.visit_count)
        .build()
}

fn build_regions_table(density: &DensityGrid, entries: &[RegionRow<'_>]) -> Table {
    let table = Table::from_items("regions", entries.iter().copied());
    let table = density
        .locator
        .add_centre_columns(table, |row| row.centre)
        .with_columns(build_period_columns(density));
    let table = density.locator.add_checkpoint_column(table, |row| row.cell_id).build();
    table.with_map_layer(MarkType::Squares, "visits", density.locator.create_geometry_builder())
}

/// Returns the columns that the table `regions` and the properties of its map layer share.
fn build_period_columns<'a>(density: &'a DensityGrid) -> Columns<'a, RegionRow<'a>> {
    let to_hours = move |slots: f64| {
        round_to_decimals(slots * density.slots.length().as_millis_f64() / HOUR.as_millis_f64(), 3)
    };
    let cycles_to_hours =
        move |row: &RegionRow<'_>, cycles: f64| to_hours(cycles * row.detected.period as f64);
    Columns::<RegionRow<'a>>::default()
        .with_column("period", |row| format_duration(density, row.slots))
        .with_column("pattern", |row| row.pattern)
        .with_column("first", |row| density.slots.format_start(row.detected.first))
        .with_column("visits", |row| row.detected.visit_count)
        .with_column("cycles", |row| row.detected.cycle_count as u64)
        .with_column("jitter_hours", move |row| to_hours(row.detected.jitter))
        .with_column("runs", |row| row.detected.runs.count)
        .with_column("length_mean", move |row| cycles_to_hours(row, row.detected.runs.length.0))
        .with_column("length_deviation", move |row| cycles_to_hours(row, row.detected.runs.length.1))
        .with_column("interval_mean", move |row| cycles_to_hours(row, row.detected.runs.interval.0))
        .with_column("interval_deviation", move |row| cycles_to_hours(row, row.detected.runs.interval.1))
        .with_column("surprise", |row| round_to_decimals(row.detected.significance, 1))
        .with_column("period_hours", move |row| to_hours(row.slots as f64))
}

fn build_finding(density: &DensityGrid, members: &[PatternMember], number: usize) -> Finding {
    let mut intervals = members.chunk_by(|a, b| b.slot - a.slot == 1).map(|interval| {
        let first = interval[0].slot;
        let last = interval[interval.len() - 1].slot;
        format!("{} to {}", density.slots.format_start(first), density.slots.format_start(last + 1))
    });
    let mut shown: Vec<String> = intervals.by_ref().take(MAX_INTERVALS_PER_FINDING).collect();
    shown.extend(Some(intervals.count()).filter(|&more| more > 0).map(|more| format!("and {more} more")));
    Finding {
        title: format!(
            "Pattern {number}: {} of {}",
            members.len(),
            format_count(density.counts.len(), "slot")
        ),
        details: vec![("When", shown.join(", "))],
        row: None,
    }
}

/// Returns findings for the periods that the most regions have.
fn build_period_findings(density: &DensityGrid, entries: &[RegionRow<'_>]) -> Vec<Finding> {
    let mut by_period = BTreeMap::<i64, Vec<&RegionRow<'_>>>::new();
    entries.iter().for_each(|entry| by_period.entry(entry.slots).or_default().push(entry));
    let mut periods: Vec<Vec<&RegionRow<'_>>> = by_period.into_values().collect();
    periods.iter_mut().for_each(|entries| entries.dedup_by_key(|entry| entry.cell_id));
    periods.sort_by_key(|entries| Reverse(entries.len()));
    let build_period_finding = |regions: &Vec<&RegionRow<'_>>| {
        let RegionRow { cell_id, detected, slots, .. } = *regions[0];
        let location = density.locator.format_location(cell_id);
        let first = density.slots.format_start(detected.first);
        let busiest = format!(
            "{location}: in {} of {} cycles, from {first}",
            detected.visit_count, detected.cycle_count
        );
        Finding {
            title: format!(
                "Every {}: {}",
                format_duration(density, slots),
                format_count(regions.len(), "region")
            ),
            details: vec![("Busiest", busiest)],
            row: entries.iter().position(|entry| entry.slots == slots).map(|row| ("regions", row)),
        }
    };
    periods.iter().take(MAX_FINDINGS).map(build_period_finding).collect()
}
