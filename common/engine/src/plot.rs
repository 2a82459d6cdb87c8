//! A stage-independent description of a chart.

use std::collections::BTreeMap;

use serde::Serialize;

use super::TableValue;

#[derive(Clone, Serialize)]
pub struct Plot {
    pub title: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub note: Option<&'static str>,
    #[serde(rename = "form")]
    pub plot_type: PlotType,
    pub x: Axis,
    pub y: Axis,
    pub series: Vec<Series>,
    /// Its rows correspond to the y values of the single series, and its columns to the x values.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub matrix: Option<Matrix>,
    /// A vertical line at this x, with its label.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rule: Option<(TableValue, String)>,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum PlotType {
    Bars,
    Line,
    Dots,
    /// Thick lines, each terminated by an empty value.
    Spans,
    Matrix,
}

#[derive(Clone, Serialize)]
pub struct Axis {
    title: &'static str,
    scale: Scale,
    /// The order of the categories. If empty, they are ordered by first appearance in the series.
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    names: &'static [&'static str],
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Scale {
    Linear,
    Log,
    /// In ISO 8601.
    Time,
    /// Times in ISO 8601, evenly spaced regardless of their intervals.
    #[serde(rename = "slots")]
    TimeSlots,
    /// The hour of the day, from 0 to 24.
    Hours,
    /// The hour of the week, from 0 on Monday to 168.
    #[serde(rename = "week")]
    WeekHours,
    Names,
}

impl Scale {
    pub fn to_axis(self, title: &'static str) -> Axis {
        Axis { title, scale: self, names: &[] }
    }
}

impl Axis {
    pub fn from_names(names: &'static [&'static str]) -> Self {
        Self { names, ..Scale::Names.to_axis("") }
    }
}

#[derive(Clone, Default, Serialize)]
pub struct Series {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// The report shows the series of one page at a time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub page: Option<String>,
    pub x: Vec<TableValue>,
    pub y: Vec<TableValue>,
}

#[derive(Clone, Serialize)]
pub struct Matrix {
    pub unit: &'static str,
    pub rows: Vec<Vec<f64>>,
}

impl Series {
    pub fn from_points<X: Into<TableValue>, Y: Into<TableValue>>(
        points: impl IntoIterator<Item = (X, Y)>,
    ) -> Self {
        let (x, y) = points.into_iter().map(|(x, y)| (x.into(), y.into())).unzip();
        Self { x, y, ..Self::default() }
    }

    /// Builds a series of the frequency of each value.
    pub fn from_frequencies<X: Ord + Into<TableValue>>(values: impl IntoIterator<Item = X>) -> Self {
        let mut counts = BTreeMap::<X, u64>::new();
        values.into_iter().for_each(|value| *counts.entry(value).or_default() += 1);
        Self::from_points(counts)
    }

    pub fn with_name(self, name: impl Into<String>) -> Self {
        Self { name: Some(name.into()), ..self }
    }
}

impl Plot {
    pub fn new(
        title: &'static str,
        plot_type: PlotType,
        [x, y]: [Axis; 2],
        series: impl Into<Vec<Series>>,
    ) -> Self {
        Self { title, note: None, plot_type, x, y, series: series.into(), matrix: None, rule: None }
    }

    pub fn with_note(self, note: &'static str) -> Self {
        Self { note: Some(note), ..self }
    }

    /// Returns whether the plot is worth showing: a single point adds nothing to the summary.
    pub fn has_multiple_points(&self) -> bool {
        self.series.iter().map(|series| series.x.len()).sum::<usize>() > 1
    }
}
