//! The options of `search`.

use serde::{Deserialize, Serialize, Serializer};

use super::id_matcher::{IdQuery, IdValues, Tolerance, WILDCARDS};
use super::visit::{MAX_VISIT_COUNT, Visit};
use crate::plates::{ConfusableSets, CorrectionParams};
use myrmex_model::format::format_thousands;
use myrmex_model::vehicle::normalise_plate;
use myrmex_model::vehicle_list::{
    MAX_ID_BYTES, MAX_VEHICLE_COUNT, SEALED_PLACEHOLDER, decode_hex, split_vehicle_list,
};
use myrmex_model::{Error, Result};

/// Each pattern is compared with every id of a site, whereas plain ids are looked up.
const MAX_PATTERN_COUNT: usize = 100;

#[derive(clap::Args, Serialize, Deserialize)]
#[group(id = "search")]
#[command(next_help_heading = "Search")]
pub struct Params {
    /// Plates in any case or spacing, or pseudonyms; ? stands for one character and * for any number
    #[arg(long, value_name = "PLATE", num_args = 1..)]
    #[serde(default, serialize_with = "serialize_split_values")]
    pub vehicle: Vec<String>,

    /// The values of `vehicle` as a site has encrypted them. `vehicle` then holds their pseudonyms.
    #[arg(skip)]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    sealed_vehicles: Option<String>,

    /// Only vehicles that made all of these visits, such as G1@2024-03-04T08:00/09:30; TO is exclusive
    #[arg(long, value_name = "CHECKPOINT@FROM/TO", num_args = 1..)]
    #[serde(default)]
    pub visited: Vec<Visit>,

    /// With --visited, all records of the vehicles, and not only those of the visits
    #[arg(long)]
    pub all_records: bool,

    /// Also find plates that differ only in look-alike characters, such as 0 and O
    #[arg(long)]
    pub fuzzy: bool,

    /// The sets of look-alike characters, such as 0OD,8B; implies --fuzzy [default: those of `plates`]
    #[arg(long, value_name = "SETS")]
    pub look_alikes: Option<ConfusableSets>,

    /// Refuse a search that finds more records
    #[arg(long, value_name = "N", default_value = "1000000", value_parser = clap::value_parser!(u64).range(1..))]
    pub max_records: u64,
}

/// Splits lists at their commas as the command line is converted to a job's parameters.
fn serialize_split_values<S: Serializer>(
    values: &[String],
    serializer: S,
) -> std::result::Result<S::Ok, S::Error> {
    serializer.collect_seq(values.iter().flat_map(|value| split_vehicle_list(value)))
}

impl Params {
    pub fn validate_options(&self) -> Result<()> {
        let pattern_count =
            self.vehicle.iter().filter(|value| normalise_plate(value).contains(WILDCARDS)).count();
        let problem = if self.vehicle.is_empty() && self.visited.is_empty() {
            "give --vehicle PLATE or --visited CHECKPOINT@FROM/TO".into()
        } else if self.vehicle.len() > MAX_VEHICLE_COUNT {
            let [count, max_count] =
                [self.vehicle.len(), MAX_VEHICLE_COUNT].map(|count| format_thousands(count as u64));
            format!("--vehicle has {count} values, and one search takes at most {max_count}")
        } else if pattern_count > MAX_PATTERN_COUNT {
            format!(
                "--vehicle has {pattern_count} values with wildcards, and one search takes at most {MAX_PATTERN_COUNT}"
            )
        } else if self.visited.len() > MAX_VISIT_COUNT {
            format!(
                "--visited has {} values, and one search takes at most {MAX_VISIT_COUNT}",
                self.visited.len()
            )
        } else {
            return self
                .vehicle
                .iter()
                .flat_map(|value| split_vehicle_list(value))
                .try_for_each(|value| self.validate_id(value));
        };
        Err(Error::Invalid(problem))
    }

    fn validate_id(&self, value: &str) -> Result<()> {
        let id = normalise_plate(value);
        let problem = if id.is_empty() {
            "--vehicle has an empty value".into()
        } else if value == SEALED_PLACEHOLDER {
            "the --vehicle of the earlier job is not stored: enter it again".into()
        } else if value.len() > MAX_ID_BYTES {
            format!("a value of --vehicle has {} bytes, and an id has at most {MAX_ID_BYTES}", value.len())
        } else if self.visited.is_empty() && id.trim_matches(WILDCARDS).is_empty() {
            format!(
                "--vehicle '{value}' has only wildcards, and would return most of a site: give some of the plate's characters, or add --visited"
            )
        } else {
            return Ok(());
        };
        Err(Error::Invalid(problem))
    }

    /// Returns `None` without `--vehicle`.
    pub(super) fn build_id_query(&self) -> Result<Option<IdQuery>> {
        let values = match self.sealed_vehicles.as_deref().map(decode_hex) {
            _ if self.vehicle.is_empty() => return Ok(None),
            None => IdValues::Plain(self.vehicle.clone()),
            Some(Some(sealed)) => IdValues::Sealed(sealed),
            Some(None) => return Err(Error::Invalid("sealed_vehicles is not hexadecimal".into())),
        };
        let is_fuzzy = self.fuzzy || self.look_alikes.is_some();
        Ok(Some(IdQuery {
            values,
            look_alikes: self.look_alikes.clone().unwrap_or_else(|| CorrectionParams::default().look_alikes),
            tolerance: if is_fuzzy { Tolerance::LookAlikes } else { Tolerance::Exact },
        }))
    }

    /// Returns a value of `--vehicle` as it was typed or, if it is sealed, by its 1-based number.
    pub(super) fn describe_value(&self, index: usize) -> String {
        match self.vehicle.get(index).filter(|_| self.sealed_vehicles.is_none()) {
            Some(value) => value.clone(),
            None => format!("#{}", index + 1),
        }
    }
}
