//! Classifies a job request as a reveal, and removes the vehicles that it names.

use anyhow::Result;
use myrmex_model::vehicle_list::SEALED_VEHICLES_KEY;
use myrmex_proto::SubmitRequest;
use prost::Message;
use rusqlite::Row;
use serde_json::{Map, Value};

/// The key of `params` and `options` that holds one vehicle, or a list. In jobs of format 1 it may be a plate.
pub const VEHICLE_KEY: &str = "vehicle";

/// The keys of `params` and `options` that hold plates or pseudonyms.
const VEHICLE_KEYS: [&str; 2] = [VEHICLE_KEY, "vehicles"];

/// Decodes the `request` column of a row of `job`.
pub(super) fn decode_request(row: &Row<'_>) -> Result<SubmitRequest> {
    Ok(SubmitRequest::decode(row.get_ref("request")?.as_blob()?)?)
}

/// Whether the job may hold real ids or records. A node discloses records only to a job with a reason, and a
/// job that names a vehicle holds that id even if the nodes refuse it.
pub fn is_reveal(request: &SubmitRequest) -> bool {
    let names_vehicle = |params: Value| VEHICLE_KEYS.iter().any(|key| !params[key].is_null());
    !request.reason.trim().is_empty() || serde_json::from_str(&request.params).is_ok_and(names_vehicle)
}

/// Returns the plates and pseudonyms in the parameters of `request`.
pub(super) fn list_vehicles(request: &SubmitRequest) -> Vec<String> {
    let params: Value = serde_json::from_str(&request.params).unwrap_or_default();
    let values = VEHICLE_KEYS.iter().flat_map(|key| match &params[key] {
        Value::Array(values) => &values[..],
        value => std::slice::from_ref(value),
    });
    values.filter_map(Value::as_str).map(str::to_owned).collect()
}

/// Removes `VEHICLE_KEYS` and sealed ids from the parameters and options of `request`.
pub(super) fn remove_vehicles(request: &mut SubmitRequest) {
    for json in [&mut request.params].into_iter().chain(&mut request.options) {
        let mut object: Map<String, Value> = serde_json::from_str(json).unwrap_or_default();
        object.retain(|key, _| !VEHICLE_KEYS.contains(&key.as_str()) && key != SEALED_VEHICLES_KEY);
        *json = Value::Object(object).to_string();
    }
}
