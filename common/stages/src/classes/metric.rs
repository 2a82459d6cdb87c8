//! The distance metric (equation 2), and the neighbour search that the ant colony and Reduce share.

use serde::{Deserialize, Serialize};

use super::Params;
use crate::shared::global_catalog::GlobalCatalog;
use myrmex_engine::Resolution;
use myrmex_model::geometry::Cartesian;
use myrmex_model::time::{Cycle, MINUTE};
use myrmex_model::vehicle::Pseudonym;

/// R, and R squared, in units of R. The tolerance keeps lattice points at exactly R from being excluded by
/// rounding.
const RADIUS_WITH_TOLERANCE: f64 = 1.0 + 1e-9;

/// The weighted distance, in units of R. An attribute with zero weight has a factor of zero.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DistanceMetric {
    pub cycle: Cycle,
    pub per_ms: f64,
    pub per_metre: f64,
    pub per_kmh: f64,
    /// The amount that a different label adds to the squared distance.
    pub direction: f64,
    pub colour: f64,
    pub plate: f64,
}

/// Categorical attributes. Each is `None` if its weight is zero.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Labels {
    pub direction: Option<u32>,
    pub colour: Option<u32>,
    pub plate: Option<Pseudonym>,
}

/// All attributes of a point except its time.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct PointAttributes {
    /// The origin if the checkpoint has no position; such a checkpoint is only compared with itself.
    pub position: Cartesian,
    pub kmh: Option<f64>,
    pub labels: Labels,
}

/// Identifies a block. Points of different blocks are never within R of each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct BlockKey {
    labels: Labels,
    has_speed: bool,
}

impl DistanceMetric {
    pub fn new(params: &Params, catalog: &GlobalCatalog) -> Self {
        let sites = || catalog.sites.iter().map(|entry| &entry.site);
        let times = compute_range(
            sites().flat_map(|site| [site.span.0, site.span.1].map(|time| time.as_millis() as f64)),
        );
        let times = params.get_cycle().period().map_or(times, |period| period.as_millis_f64());
        let speeds = compute_range(sites().filter_map(|site| site.speeds).flat_map(<[f64; 2]>::from));
        let extent =
            |axis: usize| compute_range(catalog.positions.iter().flatten().map(|position| position.0[axis]));
        let diagonal = Cartesian([0, 1, 2].map(extent)).compute_distance(Cartesian::default());
        Self::from_ranges(params, times, diagonal, speeds)
    }

    /// Returns the coarsest metric that `params` can give, whatever the data.
    pub fn from_unbounded_ranges(params: &Params) -> Self {
        Self::from_ranges(params, f64::INFINITY, f64::INFINITY, f64::INFINITY)
    }

    /// Takes the ranges of the data in milliseconds, metres and km/h.
    fn from_ranges(params: &Params, times: f64, diagonal: f64, speeds: f64) -> Self {
        let factor = |weight: f64, scale: f64| weight.sqrt() / scale / params.radius;
        Self {
            cycle: params.get_cycle(),
            per_ms: factor(params.time_weight, params.time_scale.map_or(times, |scale| scale.amount(times))),
            per_metre: factor(params.place_weight, params.place_scale.amount(diagonal)),
            per_kmh: factor(params.speed_weight, params.speed_scale.amount(speeds)),
            direction: params.direction_weight.amount() / params.radius.powi(2),
            colour: params.colour_weight.amount() / params.radius.powi(2),
            plate: params.plate_weight.amount() / params.radius.powi(2),
        }
    }

    /// Returns the time difference that alone gives a distance of R.
    pub fn get_radius_ms(&self) -> f64 {
        RADIUS_WITH_TOLERANCE / self.per_ms
    }

    pub fn get_radius_metres(&self) -> f64 {
        RADIUS_WITH_TOLERANCE / self.per_metre
    }

    pub fn get_resolutions(&self) -> Vec<Resolution> {
        let minutes = self.get_radius_ms() / MINUTE.as_millis_f64();
        let mut resolutions = vec![
            Resolution::TimeScale { option: "--time-scale", minutes },
            Resolution::Cell { option: "--place-scale", metres: self.get_radius_metres() },
        ];
        if self.plate > 0.0 {
            resolutions
                .push(Resolution::VehicleTime { minutes: self.cycle.period().map_or(0.0, |_| minutes) });
        }
        resolutions
    }

    pub fn requires_same_direction(&self) -> bool {
        self.direction > RADIUS_WITH_TOLERANCE
    }

    pub fn get_block_key(&self, labels: Labels, has_speed: bool) -> BlockKey {
        let labels = Labels {
            direction: labels.direction.filter(|_| self.requires_same_direction()),
            colour: labels.colour.filter(|_| self.colour > RADIUS_WITH_TOLERANCE),
            plate: labels.plate.filter(|_| self.plate > RADIUS_WITH_TOLERANCE),
        };
        BlockKey { labels, has_speed }
    }

    /// Returns the squared distance without the time term.
    pub fn compute_attribute_distance_squared(&self, a: &PointAttributes, b: &PointAttributes) -> f64 {
        let kmh = a.kmh.zip(b.kmh).map_or(0.0, |(a, b)| a - b);
        let if_differs = |differs: bool, weight: f64| if differs { weight } else { 0.0 };
        a.position.compute_squared_distance(b.position) * self.per_metre.powi(2)
            + (kmh * self.per_kmh).powi(2)
            + if_differs(a.labels.direction != b.labels.direction, self.direction)
            + if_differs(a.labels.colour != b.labels.colour, self.colour)
            + if_differs(a.labels.plate != b.labels.plate, self.plate)
    }

    pub fn compute_distance(&self, gap_ms: f64, attribute_distance_squared: f64) -> f64 {
        ((gap_ms * self.per_ms).powi(2) + attribute_distance_squared).sqrt()
    }

    /// Visits each pair of points within R once, with its distance. `times` are folded and ascending.
    pub fn for_each_pair(
        &self,
        times: &[f64],
        attribute_distance_squared: impl Fn(usize, usize) -> f64,
        mut visit: impl FnMut(usize, usize, f64),
    ) {
        let radius_ms = self.get_radius_ms();
        let period = self.cycle.period().map_or(f64::INFINITY, |period| period.as_millis_f64());
        let max_gap_ms = radius_ms.min(period / 2.0);
        for (first, &time) in times.iter().enumerate() {
            // Visit the later points, then the earlier points that are nearer across the end of the cycle.
            for unwrapped_index in first + 1..first + times.len() {
                let (second, gap_ms) = match unwrapped_index.checked_sub(times.len()) {
                    None => (unwrapped_index, times[unwrapped_index] - time),
                    Some(earlier) if time - times[earlier] <= period / 2.0 => break,
                    Some(earlier) => (earlier, times[earlier] + period - time),
                };
                if gap_ms > max_gap_ms {
                    break;
                }
                let distance = self.compute_distance(gap_ms, attribute_distance_squared(first, second));
                if distance <= RADIUS_WITH_TOLERANCE {
                    visit(first, second, distance);
                }
            }
        }
    }
}

fn compute_range(values: impl Iterator<Item = f64>) -> f64 {
    let (low, high) =
        values.fold((f64::MAX, f64::MIN), |(low, high), value| (low.min(value), high.max(value)));
    (high - low).max(0.0)
}
