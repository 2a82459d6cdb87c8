//! Selects the vehicles whose plates and records a result needs.

use super::pair::Pair;
use super::params::Params;
use crate::shared::reveal::RevealRequest;
use myrmex_model::vehicle::Pseudonym;

/// Requests the plates of all listed vehicles, and the records of the first `--evidence` groups.
pub fn build_reveal_request(
    params: &Params,
    target_vehicle: Option<Pseudonym>,
    pairs: &[Pair],
    groups: &[Vec<Pseudonym>],
) -> RevealRequest {
    let listed_vehicles = pairs.iter().flat_map(|pair| pair.0).chain(target_vehicle);
    let mut request: RevealRequest = listed_vehicles.map(|vehicle| (vehicle, false)).collect();
    request.extend(groups.iter().take(params.evidence).flatten().map(|&vehicle| (vehicle, true)));
    request
}
