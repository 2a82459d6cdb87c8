//! The filter by time, area, checkpoint and vehicle class that selects a job's records.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::str::FromStr;

use jiff::civil::DateTime;
use serde::{Deserialize, Serialize};

use crate::format::round_to_decimals;
use crate::geometry::Position;
use crate::record::Checkpoint;
use crate::spelling::normalise_label;
use crate::suggestions::suggest_checkpoints;
use crate::time::LocalTime;
use crate::{Error, Result};

const MAX_LISTED_CLASSES: usize = 50;

#[derive(Clone, Debug, Default, PartialEq, clap::Args, Serialize, Deserialize)]
#[command(next_help_heading = "Which records")]
pub struct RecordFilter {
    /// Only records from this time on, by each site's own clock: 2024-03-04 or 2024-03-04T06:00
    #[arg(long, value_name = "TIME", value_parser = parse_wall_clock_time)]
    pub from: Option<DateTime>,

    /// Only records before this time; a date alone is its first moment
    #[arg(long, value_name = "TIME", value_parser = parse_wall_clock_time)]
    pub to: Option<DateTime>,

    /// Only records within this box, in degrees
    #[arg(long, value_name = "WEST,SOUTH,EAST,NORTH", allow_hyphen_values = true)]
    pub area: Option<BoundingBox>,

    /// Only passes at these checkpoints, in any case, such as G1,G2
    #[arg(long, value_name = "NAME,...", value_delimiter = ',')]
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub checkpoints: Vec<String>,

    /// Only records of these vehicle classes, such as truck,bus
    #[arg(long, value_name = "CLASS,...", value_delimiter = ',')]
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub class: Vec<String>,

    /// The time zone from which nodes derive the wall clock of records that have a UTC instant. Each
    /// command sets it from its own `--timezone`.
    #[arg(skip)]
    pub timezone: Option<String>,
}

/// A box in degrees. If `west` is greater than `east`, it spans longitude 180.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct BoundingBox {
    west: f64,
    south: f64,
    east: f64,
    north: f64,
}

/// Parses an option value that is a time on a site's own clock.
pub fn parse_wall_clock_time(text: &str) -> std::result::Result<DateTime, String> {
    // `DateTime` would parse and ignore a UTC offset, and so denote another instant than the user gave.
    let time = text.parse().ok().filter(|_| text.parse::<jiff::Timestamp>().is_err());
    time.ok_or_else(|| "give a time like 2024-03-04 or 2024-03-04T06:00, without a UTC offset".into())
}

impl RecordFilter {
    /// Returns whether no bound is set. `timezone` excludes no record.
    pub fn selects_all_records(&self) -> bool {
        self.from.is_none() && self.to.is_none() && self.selects_all_locations() && self.class.is_empty()
    }

    pub fn selects_all_locations(&self) -> bool {
        self.area.is_none() && self.checkpoints.is_empty()
    }

    pub fn validate_options(&self) -> Result<()> {
        if self.class.iter().any(|name| normalise_label(name).is_empty()) {
            return Err(Error::Invalid("--class has an empty name: give names such as truck,bus".into()));
        }
        if self.checkpoints.iter().any(|name| normalise_label(name).is_empty()) {
            return Err(Error::Invalid("--checkpoints has an empty name: give names such as G1,G2".into()));
        }
        match self.from.zip(self.to) {
            Some((from, to)) if from >= to => Err(Error::Invalid(format!(
                "--from {from} is not before --to {to}, which is itself left out"
            ))),
            _ => Ok(()),
        }
    }

    /// Fails if a selected class is not among `site_classes`, which are those of all sites.
    pub fn validate_classes<'a>(&self, site_classes: impl Iterator<Item = &'a String>) -> Result<()> {
        let names: BTreeMap<String, &str> =
            site_classes.map(|name| (normalise_label(name), &**name)).collect();
        let Some(unknown) = self.class.iter().find(|name| !names.contains_key(&normalise_label(name))) else {
            return Ok(());
        };
        let listed = Vec::from_iter(names.values().copied().take(MAX_LISTED_CLASSES)).join(", ");
        let hint = match names.len() {
            0 => {
                "no record has a class; to name its column, give --columns class=NAME when the files are read"
                    .into()
            }
            1..=MAX_LISTED_CLASSES => format!("the classes are {listed}"),
            count => format!("the {count} classes begin with {listed}"),
        };
        Err(Error::Invalid(format!("no site has the --class {unknown}: {hint}")))
    }

    /// Returns whether the class `name` passes the filter. The empty name passes only if no class is set.
    pub fn contains_class(&self, name: &str) -> bool {
        self.class.is_empty()
            || self.class.iter().any(|selected| normalise_label(selected) == normalise_label(name))
    }

    pub fn has_same_classes(&self, other: &Self) -> bool {
        collect_label_keys(&self.class) == collect_label_keys(&other.class)
    }

    pub fn has_same_checkpoints(&self, other: &Self) -> bool {
        collect_label_keys(&self.checkpoints) == collect_label_keys(&other.checkpoints)
    }

    /// Fails if a selected checkpoint is not among `site_names`, which are those of all sites.
    pub fn validate_checkpoints(&self, site_names: &[&str]) -> Result<()> {
        let keys = split_label_keys(&self.checkpoints.join(","));
        let known_indexes: BTreeSet<usize> =
            site_names.iter().flat_map(|name| find_name_indexes(&keys, name)).collect();
        let mut names = self.checkpoints.iter().flat_map(|name| name.split(',')).enumerate();
        match names.find(|(index, _)| !known_indexes.contains(index)) {
            None => Ok(()),
            Some((_, unknown)) => Err(Error::Invalid(format!(
                "no site has the checkpoint \"{}\" of --checkpoints: {}",
                unknown.trim(),
                suggest_checkpoints(unknown, site_names.iter().copied())
            ))),
        }
    }

    /// Returns, for each of `checkpoints`, whether it passes both the area and the checkpoint filter.
    pub fn select_checkpoints(&self, checkpoints: &[Checkpoint]) -> Vec<bool> {
        let keys = split_label_keys(&self.checkpoints.join(","));
        let is_selected = |Checkpoint { name, position }: &Checkpoint| {
            self.contains_position(*position)
                && (self.checkpoints.is_empty() || !find_name_indexes(&keys, name).is_empty())
        };
        checkpoints.iter().map(is_selected).collect()
    }

    /// Returns the selected range of wall-clock times.
    pub fn get_time_range(&self) -> std::ops::Range<LocalTime> {
        self.from.map_or(LocalTime::MIN, LocalTime::from_civil_time)
            ..self.to.map_or(LocalTime::MAX, LocalTime::from_civil_time)
    }

    /// Returns whether `position` passes the area filter. `None` passes only if no area is set.
    pub fn contains_position(&self, position: Option<Position>) -> bool {
        self.area.is_none_or(|BoundingBox { west, south, east, north }| {
            position.is_some_and(|position| {
                let is_within_longitudes = if west <= east {
                    (west..=east).contains(&position.lon)
                } else {
                    position.lon >= west || position.lon <= east
                };
                is_within_longitudes && (south..=north).contains(&position.lat)
            })
        })
    }
}

fn collect_label_keys(names: &[String]) -> BTreeSet<String> {
    names.iter().map(|name| normalise_label(name)).collect()
}

fn split_label_keys(text: &str) -> Vec<String> {
    text.split(',').map(normalise_label).collect()
}

/// Returns the indexes of the `keys` that spell `name`. A name with commas spans consecutive keys.
fn find_name_indexes(keys: &[String], name: &str) -> Vec<usize> {
    let parts = split_label_keys(name);
    let occurrences = keys.windows(parts.len()).enumerate().filter(|(_, window)| *window == parts);
    occurrences.flat_map(|(start, _)| start..start + parts.len()).collect()
}

impl BoundingBox {
    /// Returns the smallest enclosing box whose edges are multiples of `degrees`, or the ends of their ranges.
    pub fn expand_to_grid(self, degrees: f64) -> Self {
        let snap = |edge: f64, round: fn(f64) -> f64, max: f64| {
            // The inner rounding removes the floating-point error of an edge that is on the grid.
            round_to_decimals(round(round_to_decimals(edge / degrees, 6)) * degrees, 9).clamp(-max, max)
        };
        Self {
            west: snap(self.west, f64::floor, 180.0),
            south: snap(self.south, f64::floor, 90.0),
            east: snap(self.east, f64::ceil, 180.0),
            north: snap(self.north, f64::ceil, 90.0),
        }
    }
}

impl fmt::Display for BoundingBox {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{},{},{},{}", self.west, self.south, self.east, self.north)
    }
}

impl FromStr for BoundingBox {
    type Err = &'static str;

    fn from_str(text: &str) -> std::result::Result<Self, Self::Err> {
        let numbers: Option<Vec<f64>> = text.split(',').map(|number| number.trim().parse().ok()).collect();
        match numbers.as_deref() {
            Some(&[west, south, east, north])
                if west.abs() <= 180.0
                    && east.abs() <= 180.0
                    && -90.0 <= south
                    && south < north
                    && north <= 90.0 =>
            {
                Ok(Self { west, south, east, north })
            }
            _ => Err("give west, south, east and north in degrees, such as 116.2,39.8,116.6,40.1"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bounding_box_spans_antimeridian_and_excludes_missing_positions() {
        let filter = RecordFilter { area: "179,-20,-179,-10".parse().ok(), ..RecordFilter::default() };
        let covers = |lon| filter.contains_position(Some(Position { lon, lat: -15.0 }));
        assert_eq!([179.5, -179.5, 0.0].map(covers), [true, true, false]);
        assert!(!filter.contains_position(None) && RecordFilter::default().contains_position(None));
        assert!("39.8,116.2,40.1,116.6".parse::<BoundingBox>().is_err());
    }

    #[test]
    fn checkpoint_names_match_in_any_case_and_across_commas() {
        let names = ["G1", "G10", "Main St, north", "Main St, south"];
        let build_filter = |option: &str| RecordFilter {
            checkpoints: option.split(',').map(String::from).collect(),
            ..RecordFilter::default()
        };
        let filter = build_filter("main  st,North, g1");
        let checkpoints = names.map(|name| Checkpoint { name: name.into(), position: None });
        assert_eq!(filter.select_checkpoints(&checkpoints), [true, false, true, false]);
        filter.validate_checkpoints(&names).unwrap();
        let error = build_filter("G1,Main St").validate_checkpoints(&names).unwrap_err().to_string();
        assert!(error.contains(r#""Main St" of --checkpoints: the nearest names are "Main St, north""#));
    }

    #[test]
    fn extreme_dates_are_valid_bounds() {
        let times = |from: &str, to: &str| {
            RecordFilter { from: from.parse().ok(), to: to.parse().ok(), ..RecordFilter::default() }
                .get_time_range()
        };
        assert_eq!(
            times("1969-12-31", "1970-01-01T06:00"),
            LocalTime::from_epoch_day(-1)..LocalTime::from_epoch_hour(6)
        );
        assert_eq!(times("9999-12-31", ""), LocalTime::from_epoch_day(2_932_896)..LocalTime::MAX);
        assert_eq!(times("", "-009999-01-01"), LocalTime::MIN..LocalTime::from_epoch_day(-4_371_587));
    }

    #[test]
    fn time_with_utc_offset_is_rejected() {
        assert_eq!(parse_wall_clock_time("2024-03-04").unwrap().to_string(), "2024-03-04T00:00:00");
        assert!(parse_wall_clock_time("2024-03-04T06:00+08:00").is_err());
    }
}
