//! Formatting and charts that several stages use to present their results.

use serde_json::{Map, Value};

use super::global_catalog::GlobalCatalog;
use super::reveal::RevealResponse;
use myrmex_engine::{Axis, BaseLayer, Matrix, Plot, PlotType, Point, RouteStop, Scale, Series};
use myrmex_model::format::format_thousands;
use myrmex_model::time::LocalTime;
use myrmex_model::vehicle::Pseudonym;

/// The maximum number of results that a stage describes as findings.
pub const MAX_FINDINGS: usize = 20;

const MAX_NAMES_PER_FINDING: usize = 12;

/// Formats a p-value that is given as −log₁₀ p.
pub fn format_p_value(significance: f64) -> String {
    match significance {
        ..1.0 => "no rarer than chance".to_owned(),
        ..6.0 => format!("about 1 in {} by chance", format_thousands(10u64.pow(significance.round() as u32))),
        _ => format!("about 1 in 10^{significance:.0} by chance"),
    }
}

pub fn format_name_list(mut names: Vec<String>) -> String {
    if names.len() > MAX_NAMES_PER_FINDING {
        let omitted_count = names.split_off(MAX_NAMES_PER_FINDING).len();
        names.push(format!("and {omitted_count} more"));
    }
    names.join(", ")
}

pub fn format_iso_date(day: i32) -> String {
    LocalTime::from_epoch_day(day).to_civil_time().date().to_string()
}

/// Formats a wall-clock time for a sentence, with seconds only if it has any.
pub fn format_wall_clock(wall_clock: LocalTime) -> String {
    let text = wall_clock.format_iso(None).replace('T', " ");
    text.strip_suffix(":00").unwrap_or(&text).to_owned()
}

/// Returns `(name, vehicle)` pairs, sorted by name.
pub fn sort_by_name(revealed: &RevealResponse, vehicles: &[Pseudonym]) -> Vec<(String, Pseudonym)> {
    let mut named: Vec<_> =
        vehicles.iter().map(|&vehicle| (revealed.get_display_name(vehicle), vehicle)).collect();
    named.sort_unstable();
    named
}

/// Returns the display names of `vehicles`, sorted.
pub fn get_sorted_names(revealed: &RevealResponse, vehicles: &[Pseudonym]) -> Vec<String> {
    sort_by_name(revealed, vehicles).into_iter().map(|(name, _)| name).collect()
}

pub fn build_metrics(named: impl IntoIterator<Item = (&'static str, Value)>) -> Map<String, Value> {
    named.into_iter().map(|(name, value)| (name.to_owned(), value)).collect()
}

pub const WEEKDAY_ABBREVIATIONS: &[&str] = &["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"];

/// Plots the sums of `(day, hour, amount)` entries, with days counted from Monday. If `day_count` is 1 the
/// plot is a bar chart, otherwise a matrix.
pub fn plot_by_day_and_hour(
    title: &'static str,
    unit: &'static str,
    day_count: usize,
    amounts: impl Iterator<Item = (usize, usize, u64)>,
) -> Option<Plot> {
    let mut rows = vec![vec![0.0; 24]; day_count];
    amounts.for_each(|(day, hour, amount)| rows[day][hour] += amount as f64);
    let hour_midpoints = (0..24).map(|hour| f64::from(hour) + 0.5);
    let hours = Scale::Hours.to_axis("time of day");
    match &rows[..] {
        _ if rows.iter().flatten().all(|&sum| sum == 0.0) => None,
        [day] => {
            let series = Series::from_points(hour_midpoints.zip(day.iter().copied()));
            Some(Plot::new(title, PlotType::Bars, [hours, Scale::Linear.to_axis(unit)], [series]))
        }
        _ => {
            let x = hour_midpoints.map(Into::into).collect();
            let y = WEEKDAY_ABBREVIATIONS.iter().map(|&day| day.into()).collect();
            let plot = Plot::new(
                title,
                PlotType::Matrix,
                [hours, Axis::from_names(WEEKDAY_ABBREVIATIONS)],
                [Series { x, y, ..Series::default() }],
            );
            Some(Plot { matrix: Some(Matrix { unit, rows }), ..plot })
        }
    }
}

/// Plots the frequency of each size.
pub fn plot_size_distribution(
    title: &'static str,
    [size_label, count_label]: [&'static str; 2],
    sizes: impl Iterator<Item = u64>,
) -> Plot {
    let series = Series::from_frequencies(sizes);
    let is_wide = series.x.len() > 30;
    let (plot_type, scale) =
        if is_wide { (PlotType::Dots, Scale::Log) } else { (PlotType::Bars, Scale::Linear) };
    Plot::new(title, plot_type, [scale.to_axis(size_label), scale.to_axis(count_label)], [series])
}

impl GlobalCatalog {
    pub(crate) fn get_point(&self, checkpoint: u32) -> Option<Point> {
        self.checkpoints[checkpoint as usize].position.map(Point::from)
    }

    pub(crate) fn build_route_stop(&self, checkpoint: u32) -> RouteStop {
        RouteStop {
            name: self.checkpoints[checkpoint as usize].name.clone(),
            time: String::new(),
            position: self.get_point(checkpoint),
        }
    }

    pub(crate) fn build_base_layer(&self) -> BaseLayer {
        let checkpoints = BaseLayer::downsample(&self.checkpoints);
        let checkpoints =
            checkpoints.filter_map(|checkpoint| Some((checkpoint.name.clone(), checkpoint.position?.into())));
        BaseLayer { labels: checkpoints.collect(), ..BaseLayer::default() }
    }
}
