//! The distances between checkpoints: by road where the user lists them, and otherwise in a straight line.

use std::str::FromStr;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::routes::CheckpointNames;
use crate::shared::global_catalog::GlobalCatalog;
use myrmex_model::geometry::Cartesian;
use myrmex_model::units::{Metres, Quantity};
use myrmex_model::{Error, Result};

/// A value of `--distance`.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct RoadDistance {
    /// The names of both checkpoints. It is split only against the known names, which may contain `>` too.
    pair: String,
    length: Quantity<Metres>,
}

impl FromStr for RoadDistance {
    type Err = String;

    fn from_str(text: &str) -> std::result::Result<Self, String> {
        let parts = text.rsplit_once('=').filter(|(pair, _)| pair.contains('>'));
        let (pair, length) = parts.ok_or("give two checkpoints and a length, such as G1>G2=4.2km")?;
        Ok(Self { pair: pair.into(), length: length.parse()? })
    }
}

impl TryFrom<String> for RoadDistance {
    type Error = String;

    fn try_from(text: String) -> std::result::Result<Self, String> {
        text.parse()
    }
}

impl From<RoadDistance> for String {
    fn from(distance: RoadDistance) -> Self {
        format!("{}={}", distance.pair, distance.length)
    }
}

impl RoadDistance {
    fn find_checkpoints(&self, names: &CheckpointNames<'_>) -> Result<[u32; 2]> {
        let find_pair = |(index, _)| {
            let [source, target] = [&self.pair[..index], &self.pair[index + 1..]];
            Ok([names.find_index(source, "distance")?, names.find_index(target, "distance")?])
        };
        let readings = self.pair.match_indices('>').map(find_pair);
        readings.reduce(Result::or).unwrap_or_else(|| Err(Error::Invalid(format!("{} has no >", self.pair))))
    }
}

pub struct Distances {
    /// Metres by source and target.
    by_road: HashMap<[u32; 2], f64>,
    positions: Vec<Option<Cartesian>>,
}

impl Distances {
    /// Fails if `listed` names an unknown checkpoint, or gives one pair two lengths.
    pub fn resolve(listed: &[RoadDistance], catalog: &GlobalCatalog) -> Result<Self> {
        let names = CheckpointNames::new(catalog);
        let mut by_road = HashMap::default();
        for distance in listed {
            let metres = distance.length.amount();
            if let Some(other) = by_road.insert(distance.find_checkpoints(&names)?, metres)
                && other != metres
            {
                return Err(Error::Invalid(format!(
                    "the distances give {} two lengths: {other}m and {metres}m",
                    distance.pair
                )));
            }
        }
        Ok(Self { by_road, positions: catalog.positions.clone() })
    }

    /// A listed distance applies in both directions, unless the other is listed too.
    pub fn get_road_metres(&self, source: u32, target: u32) -> Option<f64> {
        self.by_road.get(&[source, target]).or_else(|| self.by_road.get(&[target, source])).copied()
    }

    pub fn get_metres(&self, source: u32, target: u32) -> Option<f64> {
        self.get_road_metres(source, target).or_else(|| {
            Some(self.positions[source as usize]?.compute_distance(self.positions[target as usize]?))
        })
    }
}
