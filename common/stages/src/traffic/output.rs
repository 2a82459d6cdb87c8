//! The tables of `traffic`.

use std::cmp::Reverse;
use std::sync::Arc;

use super::result::TrafficResult;
use super::trip_times::{Subset, TripTimes};
use super::volume_table::{VolumeRow, count_passes};
use crate::shared::links::{Link, PairCell, PairTimes, TravelTimes};
use crate::shared::presentation::WEEKDAY_ABBREVIATIONS;
use myrmex_engine::{StageOutput, Table, TableBuilder, TableValue};
use myrmex_model::Result;
use myrmex_model::format::round_to_decimals;
use myrmex_model::time::{DAY, Duration, HOUR, LocalTime, SECOND};

/// The names of the columns of a pair of checkpoints and of their sites.
type PairNames = [&'static str; 4];

const LINK_NAMES: PairNames = ["source", "target", "source_site", "target_site"];
const FLOW_NAMES: PairNames = ["origin", "destination", "origin_site", "destination_site"];

/// A row of a table of links or flows.
type PairRow = (Link, Subset);

pub fn build_output(result: &Arc<TrafficResult>) -> Result<StageOutput> {
    let mut tables = vec![
        result.attach_link_geometry(build_pair_table(result, "links", LINK_NAMES, |result| &result.links)),
        result.attach_flow_geometry(build_pair_table(result, "flows", FLOW_NAMES, |result| &result.flows)),
        build_total_table(result),
        result.attach_delay_geometry(build_delay_table(result)),
    ];
    tables.extend(build_health_tables(result));
    tables.push(build_volume_table(result));
    tables.push(build_hour_table(result)?);
    if result.catalog.classes.len() > 1 {
        tables.push(build_class_volume_table(result));
        tables.push(build_class_table(result, "links_by_class", LINK_NAMES, |times| &times.legs)?);
        tables.push(build_class_table(result, "flows_by_class", FLOW_NAMES, |times| &times.trips)?);
    }
    Ok(StageOutput {
        summary_lines: result.build_summary_lines(),
        hints: result.build_hints(),
        findings: result.build_findings(),
        tables,
        primary_table: if result.links.is_empty() { "totals" } else { "links" },
        metrics: result.build_metrics(),
        visualizations: result.build_visualizations(),
        ..StageOutput::default()
    })
}

pub fn to_time_value(wall_clock: LocalTime) -> TableValue {
    TableValue::Time { wall_clock, utc_offset_minutes: None }
}

pub fn to_seconds(duration: Duration) -> u64 {
    (duration / SECOND) as u64
}

/// Starts a table with the names of each row's checkpoints.
fn start_pair_table(
    result: &Arc<TrafficResult>,
    builder: TableBuilder<'static, PairRow>,
    [source, target, ..]: PairNames,
) -> TableBuilder<'static, PairRow> {
    builder
        .with_shared_column(source, result, |result, (link, _)| result.get_name(link.source).to_owned())
        .with_shared_column(target, result, |result, (link, _)| result.get_name(link.target).to_owned())
}

/// Adds the travel times, the speed of a link, and the sites.
fn finish_pair_table(
    result: &Arc<TrafficResult>,
    mut builder: TableBuilder<'static, PairRow>,
    names @ [.., source_site, target_site]: PairNames,
) -> Table {
    builder = builder.with_column("trips", |(link, _)| link.travel_times.count_trips());
    for (name, fraction) in
        [("median_seconds", 0.5), ("p15_seconds", 0.15), ("p85_seconds", 0.85), ("p95_seconds", 0.95)]
    {
        builder =
            builder.with_column(name, move |(link, _)| to_seconds(link.travel_times.get_quantile(fraction)));
    }
    if names == LINK_NAMES {
        builder = builder
            .with_shared_column("metres", result, |result, (link, _)| {
                result.distances.get_metres(link.source, link.target).map(|metres| metres.round() as u64)
            })
            .with_shared_column("median_kmh", result, |result, (link, _)| {
                result.compute_kmh(link.source, link.target, link.travel_times.get_median())
            });
    }
    builder
        .with_shared_column(source_site, result, |result, (link, _)| {
            result.get_site_name(link.source).to_owned()
        })
        .with_shared_column(target_site, result, |result, (link, _)| {
            result.get_site_name(link.target).to_owned()
        })
        .build_lazy()
}

fn build_pair_table(
    result: &Arc<TrafficResult>,
    name: &'static str,
    names: PairNames,
    get_links: fn(&TrafficResult) -> &Vec<Link>,
) -> Table {
    let shared = result.clone();
    let rows = Table::from_fn(name, get_links(result).len(), move |index| {
        (get_links(&shared)[index].clone(), Subset::All)
    });
    finish_pair_table(result, start_pair_table(result, rows, names), names)
}

/// Starts a table with a row for each cell of some histograms whose subset `is_selected`.
fn start_subset_table(
    result: &Arc<TrafficResult>,
    name: &'static str,
    get_times: fn(&TripTimes) -> &PairTimes,
    is_selected: impl Fn(Subset) -> bool,
) -> Result<TableBuilder<'static, PairRow>> {
    let mut cells = Vec::new();
    for (key, _) in get_times(&result.times).iter_cells() {
        let cell = PairCell::from_key(key, result.catalog.checkpoints.len())?;
        cells.extend(is_selected(Subset::from_index(cell.subset)).then_some(cell));
    }
    let result = result.clone();
    Ok(Table::from_fn(name, cells.len(), move |index| {
        let cell @ PairCell { source, target, subset } = cells[index];
        let entries = get_times(&result.times).get_cell(cell.to_key());
        (
            Link { source, target, travel_times: TravelTimes::from_entries(entries) },
            Subset::from_index(subset),
        )
    }))
}

fn build_hour_table(result: &Arc<TrafficResult>) -> Result<Table> {
    let get_hour =
        |subset: Subset| if let Subset::Hour(hour) = subset { Some(usize::from(hour)) } else { None };
    let rows = start_subset_table(
        result,
        "links_by_hour",
        |times| &times.legs,
        |subset| get_hour(subset).is_some(),
    )?;
    let builder = start_pair_table(result, rows, LINK_NAMES)
        .with_column("weekday", move |&(_, subset)| {
            get_hour(subset).map(|hour| WEEKDAY_ABBREVIATIONS[hour / 24])
        })
        .with_column("hour", move |&(_, subset)| get_hour(subset).map(|hour| hour % 24));
    Ok(finish_pair_table(result, builder, LINK_NAMES))
}

fn build_class_table(
    result: &Arc<TrafficResult>,
    name: &'static str,
    names: PairNames,
    get_times: fn(&TripTimes) -> &PairTimes,
) -> Result<Table> {
    fn get_class(result: &TrafficResult, subset: Subset) -> Option<&String> {
        if let Subset::Class(class) = subset { result.catalog.classes.get(usize::from(class)) } else { None }
    }
    let rows = start_subset_table(result, name, get_times, |subset| get_class(result, subset).is_some())?;
    let builder =
        start_pair_table(result, rows, names)
            .with_shared_column("class", result, |result, &(_, subset)| get_class(result, subset).cloned());
    Ok(finish_pair_table(result, builder, names))
}

fn build_volume_table(result: &Arc<TrafficResult>) -> Table {
    let shared = result.clone();
    Table::from_fn("volumes", result.volumes.rows.len(), move |index| shared.volumes.rows[index])
        .with_shared_column("checkpoint", result, |result, row| result.get_name(row.checkpoint).to_owned())
        .with_shared_column("slot", result, |result, row| {
            to_time_value(result.volumes.get_interval(row.slot).start)
        })
        .with_shared_column("passes", result, |result, row| {
            (row.pass_count > 0 || !result.is_suppressing()).then_some(row.pass_count)
        })
        .with_column("reporting", |row| round_to_decimals(row.reporting_fraction.into(), 2))
        .with_shared_column("site", result, |result, row| result.get_site_name(row.checkpoint).to_owned())
        .build_lazy()
}

fn build_class_volume_table(result: &Arc<TrafficResult>) -> Table {
    let shared = result.clone();
    Table::from_fn("volumes_by_class", result.volumes.class_rows.len(), move |index| {
        shared.volumes.class_rows[index]
    })
    .with_shared_column("checkpoint", result, |result, (cell, _)| result.get_name(cell.checkpoint).to_owned())
    .with_shared_column("slot", result, |result, (cell, _)| {
        to_time_value(result.volumes.get_interval(cell.slot).start)
    })
    .with_shared_column("class", result, |result, (cell, _)| {
        cell.class.map(|class| result.catalog.classes[usize::from(class)].clone())
    })
    .with_column("passes", |&(_, pass_count)| pass_count)
    .with_shared_column("site", result, |result, (cell, _)| result.get_site_name(cell.checkpoint).to_owned())
    .build_lazy()
}

fn build_total_table(result: &Arc<TrafficResult>) -> Table {
    let mut checkpoints = Vec::from_iter(result.volumes.iter_checkpoints());
    checkpoints.sort_by_cached_key(|rows| Reverse(count_passes(rows)));
    let find_peak = |rows: &[VolumeRow]| rows.iter().rev().copied().max_by_key(|row| row.pass_count);
    let compute_daily_mean = |rows: &[VolumeRow]| {
        let (mut pass_count, mut day_count) = (0.0, 0.0);
        for row in rows.iter().filter(|row| row.reporting_fraction > 0.0) {
            let interval = result.volumes.get_interval(row.slot);
            pass_count += f64::from(row.pass_count);
            day_count +=
                f64::from(row.reporting_fraction) * (interval.end - interval.start).div_duration_f64(DAY);
        }
        (day_count > 0.0).then(|| round_to_decimals(pass_count / day_count, 1))
    };
    let table = Table::from_items("totals", checkpoints.iter().copied())
        .with_column("checkpoint", |rows| result.get_name(rows[0].checkpoint))
        .with_column("passes", |rows| count_passes(rows))
        .with_column("daily_mean", |rows| compute_daily_mean(rows))
        .with_column("peak_slot", |rows| {
            find_peak(rows).map(|row| to_time_value(result.volumes.get_interval(row.slot).start))
        })
        .with_column("peak_passes", |rows| find_peak(rows).map(|row| row.pass_count))
        .with_column("site", |rows| result.get_site_name(rows[0].checkpoint))
        .build();
    result.attach_checkpoint_geometry(table, checkpoints.iter().map(|rows| rows[0].checkpoint).collect())
}

fn build_delay_table(result: &TrafficResult) -> Table {
    Table::from_items("delays", &result.delays)
        .with_column("source", |delay| result.get_name(delay.source))
        .with_column("target", |delay| result.get_name(delay.target))
        .with_column("start", |delay| to_time_value(delay.times.start))
        .with_column("end", |delay| to_time_value(delay.times.end))
        .with_column("trips", |delay| delay.travel_times.count_trips())
        .with_column("median_seconds", |delay| to_seconds(delay.travel_times.get_median()))
        .with_column("usual_seconds", |delay| to_seconds(delay.usual_time))
        .with_column("lost_hours", |delay| {
            round_to_decimals(delay.compute_lost_time().div_duration_f64(HOUR), 1)
        })
        .with_column("source_site", |delay| result.get_site_name(delay.source))
        .with_column("target_site", |delay| result.get_site_name(delay.target))
        .build()
}

/// Returns the tables of the health check, with the contradictions among the links added to `health`.
fn build_health_tables(result: &TrafficResult) -> Vec<Table> {
    let contradictions = Table::from_items("health", &result.contradictions)
        .with_column("checkpoint", |contradiction| result.get_name(contradiction.checkpoint))
        .with_column("problem", |contradiction| contradiction.kind.get_label())
        .with_column("start", |_| TableValue::Empty)
        .with_column("end", |_| TableValue::Empty)
        .with_column("passes", |contradiction| {
            count_passes(result.volumes.get_rows(contradiction.checkpoint))
        })
        .with_column("detail", |contradiction| contradiction.description.as_str())
        .with_column("site", |contradiction| result.get_site_name(contradiction.checkpoint))
        .build();
    let tables = result.health.build_tables(&result.catalog).into_iter();
    tables
        .map(
            |table| {
                if table.name == contradictions.name { contradictions.concat_rows([&table]) } else { table }
            },
        )
        .collect()
}
