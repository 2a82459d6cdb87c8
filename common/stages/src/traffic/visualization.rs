//! The flow map, the space-time diagrams and the time charts of `traffic`.

use std::sync::Arc;

use super::output::{to_seconds, to_time_value};
use super::result::TrafficResult;
use super::routes::RouteFinder;
use super::trip_times::HOURS_PER_WEEK;
use super::volume_table::{VolumeRow, count_passes};
use crate::shared::presentation::plot_by_day_and_hour;
use myrmex_engine::{
    Axis, MarkType, Matrix, Plot, PlotType, RowGeometry, Scale, Series, Table, TableValue, Visualizations,
};
use myrmex_model::format::round_to_decimals;
use myrmex_model::time::{HOUR, get_weekday_index};

/// The number of links, flows and delays that have a chart, which keeps a report small.
const MAX_CHARTED_ROWS: usize = 100;

/// An hour in which a link is over this many times as fast as usual has wrong timestamps, and would flatten the
/// colours of a space-time diagram.
const MAX_SPEED_RATIO: i64 = 2;

/// The time charts of all checkpoints share this many points, within the bounds for each.
const TIME_CHART_POINTS: usize = 80_000;
const POINTS_PER_CHART: [usize; 2] = [30, 1000];

impl TrafficResult {
    pub fn build_visualizations(&self) -> Visualizations {
        let largest_flow = self.flows.iter().find(|flow| flow.source != flow.target);
        let route = match largest_flow.filter(|_| self.chosen_route.is_empty()) {
            Some(flow) => self.build_route_finder().find_likeliest_route(flow.source, flow.target),
            None => self.chosen_route.clone(),
        };
        let plots = [self.plot_space_time(&route), self.plot_weekly_volumes()];
        Visualizations {
            base_layer: self.catalog.build_base_layer(),
            plots: plots.into_iter().flatten().collect(),
            ..Visualizations::default()
        }
    }

    fn build_route_finder(&self) -> RouteFinder {
        RouteFinder::new(&self.links, self.catalog.checkpoints.len())
    }

    fn plot_weekly_volumes(&self) -> Option<Plot> {
        let first_slot = self.volumes.get_interval(0);
        if first_slot.end - first_slot.start > HOUR {
            return None;
        }
        let amounts = self.volumes.rows.iter().map(|row| {
            let start = self.volumes.get_interval(row.slot).start;
            (get_weekday_index(start.epoch_day()), start.hour_of_day(), row.pass_count.into())
        });
        plot_by_day_and_hour("Passes by hour of the week", "passes", 7, amounts)
    }

    /// Plots each link of `route` against the hour of the week: its speed if all distances are known, and otherwise
    /// its travel time relative to its median.
    fn plot_space_time(&self, route: &[u32]) -> Option<Plot> {
        let pairs = Vec::from_iter(route.array_windows().copied());
        let has_speeds =
            pairs.iter().all(|&[source, target]| self.distances.get_metres(source, target).is_some());
        let compute_row = |&pair @ [source, target]: &[u32; 2]| {
            let link_median = self.times.get_link_times(pair).get_median();
            let medians = (0..HOURS_PER_WEEK).map(|hour| {
                let times = self.times.get_hour_times(pair, hour);
                (times.count_trips() > 0)
                    .then(|| times.get_median())
                    .filter(|&median| median * MAX_SPEED_RATIO >= link_median)
            });
            let values = medians.map(|median| match has_speeds {
                true => self.compute_kmh(source, target, median?),
                false => Some((100.0 * median?.div_duration_f64(link_median)).round()),
            });
            // The report leaves a value blank unless it is finite.
            Vec::from_iter(values.map(|value| value.unwrap_or(f64::NAN)))
        };
        let unit = if has_speeds { "km/h" } else { "% of the median time" };
        let matrix = Matrix { unit, rows: pairs.iter().map(compute_row).collect() };
        let series = Series {
            x: (0..HOURS_PER_WEEK).map(|hour| (f64::from(hour) + 0.5).into()).collect(),
            y: pairs.iter().map(|&[source, target]| self.format_pair(source, target).into()).collect(),
            ..Series::default()
        };
        let axes = [Scale::WeekHours.to_axis("hour of the week"), Axis::from_names(&[])];
        let plot = Plot::new("Space-time diagram of the route", PlotType::Matrix, axes, [series]);
        let has_values = matrix.rows.iter().flatten().any(|value| value.is_finite());
        has_values.then_some(Plot { matrix: Some(matrix), ..plot })
    }

    fn plot_travel_times(&self, pair: [u32; 2]) -> Plot {
        let times = Vec::from_iter((0..HOURS_PER_WEEK).map(|hour| self.times.get_hour_times(pair, hour)));
        let series = [("median", 0.5), ("85th percentile", 0.85)].map(|(name, fraction)| {
            let points = times.iter().zip(0..).map(|(times, hour)| {
                (
                    f64::from(hour) + 0.5,
                    (times.count_trips() > 0).then(|| to_seconds(times.get_quantile(fraction))),
                )
            });
            Series::from_points(points).with_name(name)
        });
        let axes = [Scale::WeekHours.to_axis("hour of the week"), Scale::Linear.to_axis("seconds")];
        Plot::new("Travel time", PlotType::Line, axes, series)
    }

    /// Plots the mean passes per slot, over runs of slots if there are more than `max_point_count`.
    fn plot_volumes(&self, checkpoint: u32, max_point_count: usize) -> Plot {
        let rows = self.volumes.get_rows(checkpoint);
        let run_length = rows.len().div_ceil(max_point_count).max(1) as u32;
        let get_run = |row: &VolumeRow| row.slot / run_length;
        let mut points = Vec::new();
        let mut next_run = None;
        for run_rows in rows.chunk_by(|left, right| get_run(left) == get_run(right)) {
            let run = get_run(&run_rows[0]);
            let get_start = |run: u32| to_time_value(self.volumes.get_interval(run * run_length).start);
            // An empty value breaks the line where the checkpoint was silent.
            let silent_run = next_run.replace(run + 1).filter(|&next_run| next_run < run);
            points.extend(silent_run.map(|run| (get_start(run), TableValue::Empty)));
            let mean = count_passes(run_rows) as f64 / run_rows.len() as f64;
            points.push((get_start(run), round_to_decimals(mean, 1).into()));
        }
        let axes = [Scale::Time.to_axis(""), Scale::Linear.to_axis("passes per slot")];
        Plot::new("Volume", PlotType::Line, axes, [Series::from_points(points)])
            .with_note("A gap in the line is a time in which the checkpoint did not report.")
    }

    fn build_stop_geometry(&self, checkpoints: &[u32]) -> RowGeometry {
        RowGeometry::from_stops(
            checkpoints.iter().map(|&checkpoint| self.catalog.build_route_stop(checkpoint)).collect(),
        )
    }

    fn build_link_geometry(&self, row_index: usize, pair: [u32; 2]) -> RowGeometry {
        let plots = Vec::from_iter((row_index < MAX_CHARTED_ROWS).then(|| self.plot_travel_times(pair)));
        RowGeometry { plots, ..self.build_stop_geometry(&pair) }
    }

    pub fn attach_link_geometry(self: &Arc<Self>, table: Table) -> Table {
        let result = self.clone();
        table.with_map_layer(MarkType::Lines, "trips", move |index, _| {
            result.build_link_geometry(index, result.links[index].get_pair())
        })
    }

    pub fn attach_delay_geometry(self: &Arc<Self>, table: Table) -> Table {
        let result = self.clone();
        table.with_map_layer(MarkType::Lines, "lost_hours", move |index, _| {
            result.build_link_geometry(index, [result.delays[index].source, result.delays[index].target])
        })
    }

    pub fn attach_flow_geometry(self: &Arc<Self>, table: Table) -> Table {
        let result = self.clone();
        let route_finder = self.build_route_finder();
        table.with_map_layer(MarkType::Arcs, "trips", move |index, _| {
            let pair @ [origin, destination] = result.flows[index].get_pair();
            let route =
                (index < MAX_CHARTED_ROWS).then(|| route_finder.find_likeliest_route(origin, destination));
            let plots = Vec::from_iter(route.and_then(|route| result.plot_space_time(&route)));
            RowGeometry { plots, ..result.build_stop_geometry(&pair) }
        })
    }

    /// `checkpoints` has the checkpoint of each row of `table`.
    pub fn attach_checkpoint_geometry(self: &Arc<Self>, table: Table, checkpoints: Vec<u32>) -> Table {
        let result = self.clone();
        let [min_point_count, max_point_count] = POINTS_PER_CHART;
        let point_count =
            (TIME_CHART_POINTS / checkpoints.len().max(1)).clamp(min_point_count, max_point_count);
        table.with_map_layer(MarkType::Lines, "passes", move |index, _| RowGeometry {
            plots: vec![result.plot_volumes(checkpoints[index], point_count)],
            ..result.build_stop_geometry(&[checkpoints[index]])
        })
    }
}
