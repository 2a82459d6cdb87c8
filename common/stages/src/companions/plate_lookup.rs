//! The disclosure level of a job with `--vehicle`.

use myrmex_engine::Disclosure;
use myrmex_model::vehicle::Pseudonym;

/// Returns the disclosure level of a pair search. A search for one `target_vehicle` is a reveal.
pub fn get_disclosure(target_vehicle: Option<Pseudonym>) -> Disclosure {
    if target_vehicle.is_some() { Disclosure::Records } else { Disclosure::VehicleSummaries }
}
