//! The map data of a result. Every stage describes its results in these types, and one front end renders
//! them.

use serde::Serialize;

/// Longitude and latitude, or planar x and y in metres.
pub type Point = [f64; 2];

/// The maximum number of items in a base layer. More would saturate it.
const MAX_BASE_LAYER_ITEMS: usize = 20_000;

/// The background that substitutes for a street map.
#[derive(Default, Serialize)]
pub struct BaseLayer {
    #[serde(rename = "places")]
    pub labels: Vec<(String, Point)>,
    pub links: Vec<[Point; 2]>,
    pub density: Vec<(Point, f32)>,
}

impl BaseLayer {
    /// Returns evenly spaced items, at most `MAX_BASE_LAYER_ITEMS` of them.
    pub fn downsample<T>(items: &[T]) -> impl Iterator<Item = &T> {
        items.iter().step_by(items.len().div_ceil(MAX_BASE_LAYER_ITEMS).max(1))
    }
}

/// Counts for each grid cell and time slot.
#[derive(Serialize)]
pub struct HeatMap {
    pub unit: &'static str,
    /// The side of a cell in metres.
    pub side: f64,
    pub cells: Vec<Point>,
    /// For each of `cells`, its mean count over the slots in which it was reporting.
    pub means: Vec<f64>,
    pub frames: Vec<HeatMapFrame>,
}

#[derive(Serialize)]
pub struct HeatMapFrame {
    /// The slot's start.
    pub label: String,
    /// Indexes of the heat map's cells.
    pub cells: Vec<u32>,
    pub counts: Vec<u32>,
}

/// How the rows of a table are drawn together on the map.
#[derive(Clone, Copy, Serialize)]
pub struct LayerStyle {
    #[serde(rename = "form")]
    pub mark_type: MarkType,
    /// The column that determines each row's colour and size.
    pub weight: &'static str,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum MarkType {
    /// A path of one point is a dot.
    Lines,
    /// For pairs of endpoints whose connecting route is unknown.
    Arcs,
    Squares,
}

/// A stop on a route.
#[derive(Clone, Serialize)]
pub struct RouteStop {
    pub name: String,
    /// The time, or any other text to show before the name.
    pub time: String,
    #[serde(rename = "at")]
    pub position: Option<Point>,
}

#[derive(Clone, Serialize)]
pub struct Trace {
    pub name: String,
    pub paths: Vec<Vec<Point>>,
    /// Whether it is drawn with a thin line.
    #[serde(rename = "isFaint")]
    pub is_faint: bool,
}
