//! An unordered pair of vehicles.

use serde::{Deserialize, Serialize};

use crate::shared::presentation::sort_by_name;
use crate::shared::reveal::RevealResponse;

use myrmex_model::vehicle::Pseudonym;

/// Two vehicles, the lower pseudonym first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Pair(pub [Pseudonym; 2]);

impl Pair {
    pub fn new(a: Pseudonym, b: Pseudonym) -> Self {
        Self([a.min(b), a.max(b)])
    }

    /// Returns the two display names in sorted order, except that the name of `target_vehicle` is first.
    pub fn format_names(self, revealed: &RevealResponse, target_vehicle: Option<Pseudonym>) -> [String; 2] {
        let mut names = sort_by_name(revealed, &self.0);
        names.sort_by_key(|&(_, vehicle)| Some(vehicle) != target_vehicle);
        [0, 1].map(|index| std::mem::take(&mut names[index].0))
    }

    /// Returns every pair of two `members`.
    pub fn enumerate_all(members: &[Pseudonym]) -> impl Iterator<Item = Self> {
        (0..members.len()).flat_map(move |a| members[..a].iter().map(move |&b| Self::new(members[a], b)))
    }
}
