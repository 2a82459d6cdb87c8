//! Compares `classes` with a naive reference implementation of MCR-ACA, which processes one record at a time
//! and stores pheromone for every path.

mod comparison;

use std::collections::{BTreeMap, BTreeSet};

use myrmex_model::geometry::Position;
use myrmex_model::time::{Cycle, SECOND};
use myrmex_support::keyfile::LOCAL_KEY;

use crate::fixtures::MONDAY;

/// Degrees north. The first three form a chain of neighbours, and the last has no position.
const LATITUDES: [Option<f64>; 5] = [Some(50.0), Some(50.0007), Some(50.0016), Some(50.1), None];

/// The stage rounds each similarity and step length to the reciprocal of this, so that ties are exact.
const FIXED_POINT_SCALE: f64 = 65536.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Record {
    site: usize,
    second: i64,
    checkpoint: usize,
    direction: u8,
    colour: u8,
    plate: u8,
    speed: u8,
}

#[derive(Clone, Debug)]
struct Options {
    radius: f64,
    cycle: Cycle,
    /// Weights of direction, colour, plate and speed.
    weights: [f64; 4],
    lambda: f64,
    alpha: f64,
    beta: f64,
    p0: f64,
    rho: f64,
    budget: f64,
    min_density: f64,
}

/// A record quantized to the lattice. The derived order breaks ties in density.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct LatticeCell {
    site: usize,
    cell: i64,
    checkpoint: usize,
    labels: [u64; 3],
    speed_cell: i64,
}

#[derive(Clone, Copy, Debug)]
struct Point {
    seconds: f64,
    /// Metres north of the origin. A checkpoint without a position gets a value far from all others.
    north: f64,
    kmh: f64,
    labels: [u64; 3],
}

impl Options {
    fn format_command(&self) -> String {
        let [direction, colour, plate, speed] =
            self.weights.map(|weight| weight.to_string().replace("inf", "match"));
        let Self { radius, alpha, beta, p0, rho, min_density, .. } = self;
        format!(
            "classes --radius {radius} --cycle {} --direction-weight {direction} --colour-weight {colour} \
             --plate-weight {plate} --speed-weight {speed} --lambda {} --alpha {alpha} --beta {beta} --p0 {p0} \
             --rho {rho} --path-budget {} --min-density {min_density}",
            format!("{:?}", self.cycle).to_lowercase(),
            self.lambda * radius,
            self.budget * radius,
        )
    }

    fn fold_time(&self, record: &Record) -> f64 {
        (self.cycle.fold_time(MONDAY + record.second * SECOND) / SECOND) as f64
    }

    fn compute_time_difference(&self, from: f64, to: f64) -> f64 {
        let period = self.cycle.period().map_or(1e18, |period| (period / SECOND) as f64);
        to - from - period * ((to - from) / period).round()
    }

    fn get_cell_seconds(&self) -> f64 {
        225.0 * self.radius
    }

    fn get_cell_kmh(&self) -> f64 {
        2.5 * self.radius / self.weights[3].sqrt()
    }

    fn quantize_record(&self, record: &Record) -> LatticeCell {
        let plate = LOCAL_KEY.pseudonymise_plate(&format!("P{}", record.plate)).vehicle.0;
        let labels = [record.direction.into(), record.colour.into(), plate];
        LatticeCell {
            site: record.site,
            cell: (self.fold_time(record) / self.get_cell_seconds()) as i64,
            checkpoint: record.checkpoint,
            labels: [0, 1, 2].map(|label| if self.weights[label] > 0.0 { labels[label] } else { 0 }),
            speed_cell: ((f64::from(record.speed) + 0.05) / self.get_cell_kmh()) as i64,
        }
    }

    fn locate_cell(&self, cell: &LatticeCell) -> Point {
        let origin = Position { lon: 8.0, lat: 50.0 }.to_cartesian();
        let north = LATITUDES[cell.checkpoint]
            .map(|lat| Position { lon: 8.0, lat }.to_cartesian().compute_distance(origin));
        Point {
            seconds: (cell.cell as f64 + 0.5) * self.get_cell_seconds(),
            north: north.unwrap_or(1e6 * (cell.site + 1) as f64),
            kmh: if self.weights[3] > 0.0 {
                (cell.speed_cell as f64 + 0.5) * self.get_cell_kmh()
            } else {
                0.0
            },
            labels: cell.labels,
        }
    }

    /// Equation 2, in units of R.
    fn compute_distance(&self, a: &Point, b: &Point) -> f64 {
        let labels: f64 =
            (0..3).filter(|&label| a.labels[label] != b.labels[label]).map(|label| self.weights[label]).sum();
        let time = self.compute_time_difference(a.seconds, b.seconds) / 900.0;
        let position = (a.north - b.north) / 150.0;
        let speed = (a.kmh - b.kmh) / 10.0;
        (time * time + position * position + self.weights[3] * speed * speed + labels).sqrt() / self.radius
    }

    fn compute_centre(&self, leader: &Point, members: &[Point]) -> Point {
        let compute_mean =
            |value: &dyn Fn(&Point) -> f64| members.iter().map(value).sum::<f64>() / members.len() as f64;
        let seconds = leader.seconds
            + compute_mean(&|point| self.compute_time_difference(leader.seconds, point.seconds));
        Point {
            seconds: self
                .cycle
                .period()
                .map_or(seconds, |period| seconds.rem_euclid((period / SECOND) as f64)),
            north: compute_mean(&|point| point.north),
            kmh: compute_mean(&|point| point.kmh),
            labels: leader.labels,
        }
    }
}

struct ReferenceColony<'a> {
    options: &'a Options,
    records: &'a [Record],
    pheromone: BTreeMap<(LatticeCell, LatticeCell), f64>,
    density: BTreeMap<LatticeCell, f64>,
}

impl<'a> ReferenceColony<'a> {
    fn new(options: &'a Options, records: &'a [Record]) -> Self {
        let cells: Vec<LatticeCell> = records.iter().map(|record| options.quantize_record(record)).collect();
        let mut colony = Self { options, records, pheromone: BTreeMap::new(), density: BTreeMap::new() };
        for &cell in &cells {
            let neighbours: Vec<LatticeCell> = cells
                .iter()
                .copied()
                .filter(|other| {
                    other.site == cell.site && colony.compute_path_length(cell, *other) <= 1.0 + 1e-9
                })
                .collect();
            let similarities = neighbours.iter().map(|&other| {
                ((1.0 - colony.compute_path_length(cell, other) / options.lambda) * FIXED_POINT_SCALE).round()
            });
            colony.density.insert(cell, similarities.sum::<f64>() / FIXED_POINT_SCALE);
            colony.pheromone.extend(
                neighbours.into_iter().filter(|other| *other != cell).map(|other| ((cell, other), 1.0)),
            );
        }
        colony
    }

    fn compute_path_length(&self, from: LatticeCell, to: LatticeCell) -> f64 {
        self.options.compute_distance(&self.options.locate_cell(&from), &self.options.locate_cell(&to))
    }

    /// Equation 3: the best of the denser neighbours, and its probability.
    fn find_best_step(&self, from: LatticeCell) -> Option<(LatticeCell, f64)> {
        let paths = self.pheromone.iter().filter(|((start, _), _)| *start == from);
        let scores: Vec<(LatticeCell, f64)> = paths
            .map(|(&(_, to), tau)| {
                (to, tau.powf(self.options.alpha) * self.density[&to].powf(self.options.beta))
            })
            .collect();
        let denser = scores.iter().filter(|(to, _)| (self.density[to], from) > (self.density[&from], *to));
        let &(to, score) = denser.min_by(|a, b| b.1.total_cmp(&a.1))?;
        Some((to, score / scores.iter().map(|(_, score)| score).sum::<f64>()))
    }

    fn find_peak(&self, cell: LatticeCell) -> LatticeCell {
        self.find_best_step(cell).map_or(cell, |(next, _)| self.find_peak(next))
    }

    /// Algorithms 1 and 2: each record's class, and the shortest abandoned walk.
    fn run_round(&mut self, budget: f64) -> (Vec<Option<LatticeCell>>, Option<f64>) {
        let mut classes = Vec::new();
        let mut abandoned = Vec::new();
        let mut walked = BTreeSet::new();
        for record in self.records {
            let mut current = self.options.quantize_record(record);
            let mut length = 0.0;
            let class = loop {
                match self.find_best_step(current) {
                    None => break Some(current),
                    Some((next, p)) if p >= self.options.p0 => break Some(self.find_peak(next)),
                    Some(_) if length >= budget => break None,
                    Some((next, _)) => {
                        walked.insert((current, next));
                        length += (self.compute_path_length(current, next) * FIXED_POINT_SCALE).round()
                            / FIXED_POINT_SCALE;
                        current = next;
                    }
                }
            };
            classes.push(class.filter(|peak| self.density[peak] >= self.options.min_density));
            abandoned.extend(classes[classes.len() - 1].is_none().then_some(length));
        }
        for (path, tau) in &mut self.pheromone {
            *tau = (1.0 - self.options.rho) * *tau + f64::from(walked.contains(path));
        }
        (classes, abandoned.into_iter().reduce(f64::min))
    }

    /// Algorithm 3: each merged class's centre, with the peaks and sizes of its parts.
    fn merge_classes(&self, classes: &[Option<LatticeCell>]) -> Vec<(Point, Vec<(LatticeCell, usize)>)> {
        let options = self.options;
        let mut members: BTreeMap<LatticeCell, Vec<Point>> = BTreeMap::new();
        for (record, peak) in
            self.records.iter().zip(classes).filter_map(|(record, class)| Some((record, (*class)?)))
        {
            members.entry(peak).or_default().push(Point {
                seconds: options.fold_time(record),
                ..options.locate_cell(&options.quantize_record(record))
            });
        }
        let mut remaining: Vec<_> = members
            .iter()
            .map(|(peak, points)| {
                (*peak, options.compute_centre(&options.locate_cell(peak), points), points.len())
            })
            .collect();
        remaining.sort_by_key(|&(peak, centre, size)| {
            (std::cmp::Reverse(size), (centre.seconds * 1e3).round() as i64, LatticeCell { cell: 0, ..peak })
        });
        let mut merged = Vec::new();
        while let Some(&(_, leader, _)) = remaining.first() {
            let parts: Vec<_> = remaining
                .extract_if(.., |(_, centre, _)| options.compute_distance(&leader, centre) <= 1.0 + 1e-9)
                .collect();
            let centres: Vec<Point> =
                parts.iter().flat_map(|&(_, centre, size)| vec![centre; size]).collect();
            merged.push((
                options.compute_centre(&leader, &centres),
                parts.iter().map(|&(peak, _, size)| (peak, size)).collect(),
            ));
        }
        merged
    }
}

/// Algorithm 4: the records abandoned in each round, and each final class's size and time.
fn run_reference(options: &Options, records: &[Record]) -> (Vec<u64>, Vec<(usize, f64)>) {
    let mut colony = ReferenceColony::new(options, records);
    let mut budget = options.budget;
    let mut abandoned = Vec::new();
    let mut last_movement = 0.0;
    let mut centres: BTreeMap<LatticeCell, Point> = BTreeMap::new();
    loop {
        let (classes, shortest) = colony.run_round(budget);
        abandoned.push(classes.iter().filter(|class| class.is_none()).count() as u64);
        let merged = colony.merge_classes(&classes);
        let mut movement = 0.0;
        for (centre, parts) in &merged {
            for &(peak, size) in parts {
                let previous_centre = centres.insert(peak, *centre).unwrap_or(*centre);
                movement += options
                    .compute_distance(&previous_centre, &Point { labels: previous_centre.labels, ..*centre })
                    * size as f64;
            }
        }
        movement /= classes.iter().flatten().count().max(1) as f64;
        if abandoned.len() == 5 || (abandoned.len() > 1 && movement <= last_movement + 1e-9) {
            let sum_sizes = |parts: &[(LatticeCell, usize)]| parts.iter().map(|(_, size)| size).sum();
            return (
                abandoned,
                merged.iter().map(|(centre, parts)| (sum_sizes(parts), centre.seconds)).collect(),
            );
        }
        budget = shortest.map_or(budget, |walk| walk.max(1.0));
        last_movement = movement;
    }
}
