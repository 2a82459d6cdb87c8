//! Joins any JSON value to the raw rows, without knowing its schema.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use jiff::civil::DateTime;
use myrmex_model::geometry::Cartesian;
use myrmex_model::time::{HOUR, LocalTime, MINUTE};
use myrmex_model::track::CoordinateSystem;
use myrmex_model::vehicle::{Pseudonym, PseudonymKey};
use serde_json::Value;

/// The units, in milliseconds, in which a number may be a time since 1970.
const TIME_UNITS: [i64; 11] =
    [1, 100, 1000, 6000, 10_000, 30_000, 60_000, 300_000, 600_000, 900_000, 1_800_000];

/// A field holds real times if this fraction of its values matches a record. A coarse time that is masked by up
/// to half an hour matches less often.
const MIN_MATCH_FRACTION: f64 = 0.8;

const DRIVEWAY_RADIUS_METRES: f64 = 10.0;

/// The records of sites without a time zone.
pub struct RawRows {
    /// By pseudonym, the sorted times in milliseconds.
    times: HashMap<u64, Vec<i64>>,
    time_span: std::ops::Range<i64>,
    pub driveways: Vec<Cartesian>,
}

/// What one job has disclosed.
#[derive(Default)]
pub struct Exposure {
    /// By field and time unit: each time that has a vehicle, and whether that vehicle has a record then.
    fields: BTreeMap<(String, i64), Vec<(i64, bool)>>,
    pub driveway_indexes: BTreeSet<usize>,
}

impl Exposure {
    /// Returns, by field, the number of values that tie a vehicle to a dated time finer than an hour. Each
    /// counts as having a place, since the site or `--area` supplies one.
    pub fn count_timed_rows(&self) -> BTreeMap<&str, usize> {
        let mut counts = BTreeMap::new();
        for ((field, _), times) in &self.fields {
            let offsets = BTreeSet::from_iter(times.iter().map(|(time, _)| time % HOUR.as_millis()));
            let matches = || times.iter().filter(|(_, is_match)| *is_match);
            let is_real =
                offsets.len() > 1 && matches().count() as f64 >= MIN_MATCH_FRACTION * times.len() as f64;
            // A match within a minute is no coincidence, even in a field that has other values too.
            let count = matches().filter(|(time, _)| is_real || time % MINUTE.as_millis() != 0).count();
            let max_count = counts.entry(field.as_str()).or_default();
            *max_count = count.max(*max_count);
        }
        counts.retain(|_, count| *count > 0);
        counts
    }
}

fn list_children(value: &Value) -> Vec<(&str, &Value)> {
    match value {
        Value::Array(items) => items.iter().map(|item| ("*", item)).collect(),
        Value::Object(fields) => fields.iter().map(|(name, field)| (name.as_str(), field)).collect(),
        _ => Vec::new(),
    }
}

fn parse_number(value: &Value) -> Option<f64> {
    value.as_f64().or_else(|| value.as_str()?.parse().ok())
}

impl RawRows {
    pub fn new(records: &[(String, LocalTime)], driveways: Vec<Cartesian>, key: &PseudonymKey) -> Self {
        let mut times = HashMap::<u64, Vec<i64>>::new();
        for (plate, time) in records {
            times.entry(key.pseudonymise_plate(plate).vehicle.0).or_default().push(time.as_millis());
        }
        times.values_mut().for_each(|times| times.sort_unstable());
        let all_times = || times.values().flatten().copied();
        let time_span =
            all_times().min().unwrap() - HOUR.as_millis()..all_times().max().unwrap() + HOUR.as_millis();
        Self { times, time_span, driveways }
    }

    /// Returns the known pseudonyms that a number is, or that a text contains.
    fn parse_vehicles(&self, value: &Value) -> Vec<u64> {
        let words = value.as_str().into_iter().flat_map(|text| text.split([' ', ',']));
        let numbers = words.filter_map(|word| Some(word.parse::<Pseudonym>().ok()?.0)).chain(value.as_u64());
        numbers.filter(|number| self.times.contains_key(number)).collect()
    }

    /// Returns the known pseudonyms anywhere in `value`.
    pub fn find_vehicles(&self, value: &Value) -> BTreeSet<u64> {
        let nested = list_children(value).into_iter().flat_map(|(_, child)| self.find_vehicles(child));
        nested.chain(self.parse_vehicles(value)).collect()
    }

    /// Records the times and positions in `value`. A time belongs to the pseudonyms of the innermost enclosing
    /// record that has any, or else to `vehicles`.
    pub fn join_value(&self, value: &Value, field: &str, vehicles: &BTreeSet<u64>, exposure: &mut Exposure) {
        let children = list_children(value);
        // A key or a member may be a pair of pseudonyms.
        let members = children.iter().flat_map(|(_, child)| match child {
            Value::Array(items) if items.iter().all(|item| !self.parse_vehicles(item).is_empty()) => {
                &items[..]
            }
            _ => std::slice::from_ref(*child),
        });
        let own_vehicles: BTreeSet<u64> = members.flat_map(|member| self.parse_vehicles(member)).collect();
        let vehicles = if own_vehicles.is_empty() { vehicles } else { &own_vehicles };

        let numbers: Vec<Option<f64>> = children.iter().map(|(_, child)| parse_number(child)).collect();
        self.join_positions(&numbers, exposure);
        let mut running_sum = 0i64;
        for (index, &(name, child)) in children.iter().enumerate() {
            // The members of a tuple are separate fields.
            let is_tuple = name == "*"
                && children.len() <= 4
                && !children.iter().all(|(_, other)| other.is_array() || other.is_object());
            let field = if is_tuple { format!("{field}/{index}") } else { format!("{field}/{name}") };
            if let Some(number) = child.as_i64() {
                self.join_time(number, &field, vehicles, exposure);
                // A list may be delta-encoded.
                running_sum = running_sum.saturating_add(number);
                if name == "*" && index > 0 && running_sum != number {
                    self.join_time(running_sum, &field, vehicles, exposure);
                }
            } else if let Some(text) = child.as_str() {
                let times =
                    text.split([' ', ',']).filter(|word| word.contains('T')).flat_map(str::parse::<DateTime>);
                for time in times.map(|time| LocalTime::from_civil_time(time).as_millis()) {
                    for unit in TIME_UNITS.into_iter().filter(|unit| time % unit == 0) {
                        self.join_time(time / unit, &field, vehicles, exposure);
                    }
                }
            } else {
                self.join_value(child, &field, vehicles, exposure);
            }
        }
    }

    fn join_time(&self, number: i64, field: &str, vehicles: &BTreeSet<u64>, exposure: &mut Exposure) {
        for unit in TIME_UNITS.into_iter().filter(|_| !vehicles.is_empty()) {
            let start = number.saturating_mul(unit);
            if self.time_span.contains(&start) {
                let is_match = vehicles.iter().map(|vehicle| &self.times[vehicle]).any(|times| {
                    times
                        .get(times.partition_point(|&time| time < start))
                        .is_some_and(|&time| time < start + unit)
                });
                exposure.fields.entry((field.into(), unit)).or_default().push((start, is_match));
            }
        }
    }

    /// Reads consecutive numbers as degrees, and as a Cartesian position or a sum of them in any unit.
    fn join_positions(&self, numbers: &[Option<f64>], exposure: &mut Exposure) {
        let Some(earth_radius) =
            self.driveways.first().map(|driveway| driveway.compute_distance(Cartesian([0.0; 3])))
        else {
            return;
        };
        let pairs = numbers.array_windows().filter_map(|[lon, lat]| Some([(*lon)?, (*lat)?]));
        let in_degrees = pairs
            .filter(|[lon, lat]| lon.abs() <= 180.0 && lat.abs() <= 90.0 && lon.fract() != 0.0)
            .map(|position| CoordinateSystem::Geographic.to_cartesian(position));
        let triples = numbers.array_windows().filter_map(|[x, y, z]| Some(Cartesian([(*x)?, (*y)?, (*z)?])));
        let on_surface = triples.filter_map(|triple| {
            let unit_metres = earth_radius / triple.compute_distance(Cartesian([0.0; 3]));
            // The index of a larger cell locates nothing to within the radius.
            (unit_metres <= DRIVEWAY_RADIUS_METRES)
                .then(|| Cartesian(triple.0.map(|axis| axis * unit_metres)))
        });
        let is_nearby = |position: &Cartesian| position.compute_distance(self.driveways[0]) < 20_000.0;
        for position in in_degrees.chain(on_surface).filter(is_nearby) {
            let is_exposed =
                |&index: &usize| self.driveways[index].compute_distance(position) < DRIVEWAY_RADIUS_METRES;
            exposure.driveway_indexes.extend((0..self.driveways.len()).filter(is_exposed));
        }
    }
}
