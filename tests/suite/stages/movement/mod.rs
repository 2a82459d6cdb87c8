//! Tests `segments`, `hotspots`, `periods` and virtual checkpoints on small synthetic datasets with known
//! ground truth.

mod hotspots;
mod periods;
pub mod segments;
pub mod virtual_checkpoints;

use std::path::PathBuf;

use myrmex_model::geometry::Position;
use myrmex_model::time::{Duration, LocalTime, MILLISECOND};
use myrmex_model::track::{CoordinateSystem, TangentPlane};

use crate::fixtures::{FIX_HEADER, Row, TestDirectory, format_fix};

/// A vehicle number, a wall-clock time, and metres east and north of the origin of a [`LocalFrame`].
pub type PlanarFix = (u32, LocalTime, [f64; 2]);

/// A planar coordinate frame in metres, tangent to the globe at its origin.
pub struct LocalFrame(TangentPlane);

impl LocalFrame {
    pub fn from_origin(lon: f64, lat: f64) -> Self {
        Self(TangentPlane::new(Position { lon, lat }.to_cartesian(), CoordinateSystem::Geographic))
    }

    pub fn for_city() -> Self {
        Self::from_origin(8.68, 50.11)
    }

    pub fn convert_to_degrees(&self, metres: [f64; 2]) -> [f64; 2] {
        CoordinateSystem::Geographic.to_coordinates(self.0.unproject_point(metres))
    }

    /// Returns the position in the columns `{prefix}lon` and `{prefix}lat`, in metres from the origin.
    pub fn read_metres(&self, row: &Row, prefix: &str) -> [f64; 2] {
        let degrees = ["lon", "lat"].map(|axis| row[&format!("{prefix}{axis}")].parse().unwrap());
        self.0.project_point(CoordinateSystem::Geographic.to_cartesian(degrees))
    }

    pub fn format_csv<'a>(&self, samples: impl IntoIterator<Item = &'a PlanarFix>) -> String {
        let format_row = |&(vehicle, time, metres): &PlanarFix| {
            let [lon, lat] = self.convert_to_degrees(metres);
            format_fix(&format!("V{vehicle}"), time, lon, lat)
        };
        FIX_HEADER.to_owned() + &samples.into_iter().map(format_row).collect::<String>()
    }

    /// Partitions the vehicles over `site_count` sites, and writes a CSV file for each non-empty site.
    pub fn write_sites(
        &self,
        directory: &TestDirectory,
        samples: &[PlanarFix],
        site_count: u32,
    ) -> Vec<PathBuf> {
        let select_samples = |site: u32| samples.iter().filter(move |sample| sample.0 % site_count == site);
        let nonempty_sites = (0..site_count).filter(|&site| select_samples(site).next().is_some());
        nonempty_sites
            .map(|site| {
                directory
                    .write_file(&format!("{site}-of-{site_count}.csv"), self.format_csv(select_samples(site)))
            })
            .collect()
    }
}

/// Returns a fix every `interval` and at each vertex of `path`, which is driven at 10 m/s.
pub fn generate_track(
    vehicle: u32,
    start: LocalTime,
    path: &[[f64; 2]],
    interval: Duration,
) -> Vec<PlanarFix> {
    let mut samples = vec![(vehicle, start, path[0])];
    for (from, to) in path.iter().zip(&path[1..]) {
        let start = samples[samples.len() - 1].1;
        let duration = (100 * MILLISECOND).mul_f64(compute_distance(*from, *to));
        let steps = (1..).map(|step| step * interval).take_while(|&elapsed| elapsed < duration);
        for elapsed in steps.chain([duration]) {
            let interpolate = |axis: usize| {
                from[axis] + (to[axis] - from[axis]) * elapsed.as_millis_f64() / duration.as_millis_f64()
            };
            samples.push((vehicle, start + elapsed, [interpolate(0), interpolate(1)]));
        }
    }
    samples
}

pub fn compute_distance(a: [f64; 2], b: [f64; 2]) -> f64 {
    (a[0] - b[0]).hypot(a[1] - b[1])
}
