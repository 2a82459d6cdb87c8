//! The table, map layer and summary text of `forecast`, which precede those of `groups`.

use std::collections::BTreeMap;

use serde_json::json;

use super::calibration::calibrate_probabilities;
use super::group_forecast::{GroupForecast, compute_local_time, count_cycle_days, list_scheduled_dates};
use super::params::Params;
use super::reliability::AttendanceHistory;
use crate::groups::GroupResult;
use crate::shared::global_catalog::GlobalCatalog;
use crate::shared::presentation::build_metrics;
use myrmex_engine::{
    Feature, Layer, MarkType, Plot, PlotType, Row, RowGeometry, Scale, Series, StageOutput, Table,
};
use myrmex_model::format::{format_count, round_to_decimals};
use myrmex_model::statistics::find_upper_median;
use myrmex_model::time::{LocalTime, SECOND};

pub(super) fn build_output(params: &Params, result: GroupResult, forecasts: &[GroupForecast]) -> StageOutput {
    let catalog = &result.clustering.catalog;
    // Records on outlier dates must not advance the start of the forecast.
    let reporting_end = result
        .calendar
        .dates()
        .last()
        .map_or(LocalTime::MAX, |&date| compute_local_time(date + 1, 0) - SECOND);
    let now = catalog.get_time_span().1.min(reporting_end);
    let future = (now + SECOND, now + params.horizon.to_duration());
    let start_date = now.epoch_day() + 1;
    let get_week = |date: i32| (date - start_date).max(0) as usize / 7;
    let week_count = get_week(future.1.epoch_day()) + 1;
    let probabilities = calibrate_probabilities(forecasts, start_date, count_cycle_days(&result), week_count);
    let mut rows = Vec::new();
    let mut features = Vec::new();
    let mut sentences = vec![None; result.groups.len()];
    let mut windows = Vec::new();
    let mut points = BTreeMap::new();
    let mut hours = Vec::new();
    for (forecast, probabilities) in forecasts.iter().zip(probabilities) {
        let GroupForecast { point, quorum, margin_seconds, .. } = *forecast;
        let history = forecast.summarise_history(i32::MAX);
        let group_index = point.group_index as usize;
        let group = point.group_index + 1;
        let checkpoint = &catalog.checkpoints[point.checkpoint as usize];
        let get_probability =
            |date: i32| round_to_decimals(probabilities[get_week(date)].clamp(0.01, 0.99), 2);
        let times = |date: i32| {
            [0, -margin_seconds, margin_seconds]
                .map(|offset| compute_local_time(date, point.schedule.second + offset).format_iso(None))
        };
        // Skip a window that contains the last record: it is neither past nor future.
        let upcoming = list_scheduled_dates(point.schedule, future, 0)
            .filter(|&date| compute_local_time(date, point.schedule.second - margin_seconds) > now);
        let upcoming = Vec::from_iter(upcoming.map(|date| (times(date), get_probability(date))));
        sentences[group_index] = upcoming.first().map(|([_, from, until], probability)| {
            let past = format!(
                "as on {} of its last {}",
                history.appearance_count,
                format_count(history.opportunity_count, "date")
            );
            let probability_text = format!("{:.0}% that {quorum} or more pass", 100.0 * probability);
            format!(
                "{probability_text} {} between {from} and {}, {past}",
                checkpoint.name,
                &until[until.len() - 8..]
            )
        });
        features.extend(checkpoint.position.zip(upcoming.first()).map(
            |(position, ([time, ..], probability))| Feature {
                path: vec![position],
                properties: json!({ "group": group, "time": time, "probability": probability }),
            },
        ));
        points.insert(group_index, catalog.build_route_stop(point.checkpoint));
        for (times, probability) in upcoming {
            hours.push(format!("{}:30", &times[0][..times[0].len() - ":00:00".len()]));
            rows.push(Appearance { group, forecast, history, times, probability });
            windows.push(2 * margin_seconds);
        }
    }

    let minutes =
        find_upper_median(&mut windows).map(|seconds| round_to_decimals(f64::from(seconds) / 60.0, 1));
    let expected =
        format!("{} within {} of the last record", format_count(rows.len(), "appearance"), params.horizon);

    let table = build_forecast_table(rows, catalog);
    let mut output = result.into_output();
    output.summary_lines.insert(
        0,
        minutes.map_or("There is nothing to forecast.".into(), |minutes| {
            format!("The forecast has {expected}, with a median window of {minutes} minutes.")
        }),
    );
    if table.row_count == 0 && !forecasts.is_empty() {
        output.hints.push(format!("No group is due within {}. Try a longer --horizon.", params.horizon));
    }
    for (finding, sentence) in output.findings.iter_mut().zip(sentences) {
        finding.details.splice(..0, sentence.map(|sentence| ("Next", sentence)));
    }
    output.metrics.extend(build_metrics([
        ("appearances", json!(table.row_count)),
        ("median_window_minutes", json!(minutes)),
    ]));
    let build_geometry =
        move |_: usize, row: Row<'_>| RowGeometry::from_stops(vec![points[&row.get_index("group")].clone()]);
    output.tables.insert(0, table.with_map_layer(MarkType::Lines, "probability", build_geometry));
    let axes = [Scale::Time.to_axis(""), Scale::Linear.to_axis("groups due")];
    output
        .visualizations
        .plots
        .insert(0, Plot::new("Appearances by hour", PlotType::Bars, axes, [Series::from_frequencies(hours)]));
    output.layers.push(Layer { name: "forecast", features });
    output.primary_table = "forecast";
    output
}

/// One predicted appearance of a group.
struct Appearance<'a> {
    group: u32,
    forecast: &'a GroupForecast,
    history: AttendanceHistory,
    /// The expected time, and the start and end of its window.
    times: [String; 3],
    probability: f64,
}

fn build_forecast_table(appearances: Vec<Appearance<'_>>, catalog: &GlobalCatalog) -> Table {
    Table::from_items("forecast", appearances)
        .with_column("group", |row| row.group)
        .with_column("checkpoint", |row| {
            catalog.checkpoints[row.forecast.point.checkpoint as usize].name.as_str()
        })
        .with_column("time", |row| row.times[0].clone())
        .with_column("from", |row| row.times[1].clone())
        .with_column("until", |row| row.times[2].clone())
        .with_column("probability", |row| row.probability)
        .with_column("direction", |row| {
            row.forecast.point.direction.map(|index| catalog.directions[usize::from(index)].as_str())
        })
        .with_column("needed", |row| row.forecast.quorum)
        .with_column("vehicles", |row| row.forecast.vehicle_count)
        .with_column("came", |row| row.history.appearance_count)
        .with_column("chances", |row| row.history.opportunity_count)
        .build()
}
