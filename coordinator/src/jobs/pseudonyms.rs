//! Prepares a request for the cluster's queue: chooses its pseudonym epoch, and replaces a plate by its pseudonym.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use myrmex_model::pseudonym_epoch::PseudonymEpoch;
use myrmex_model::redaction::Redactor;
use myrmex_model::vehicle::Pseudonym;
use myrmex_model::vehicle_list::{SEALED_PLACEHOLDER, SEALED_VEHICLES_KEY, encode_hex};
use myrmex_net::hub::Hub;
use myrmex_proto::{JobSpec, SubmitRequest, VehicleAction, VehicleReport};
use serde_json::Value;

use super::vehicle_requests::{build_vehicle_request, describe_failures, send_vehicle_request};
use crate::store::{Store, VEHICLE_KEY, mask_reason, replace_option};

/// Below the idle timeout of the operator's connection.
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(10);

/// Sets the epoch of `request`, and has the sites convert the plates in its `vehicle` parameter, so that no plate
/// is stored. They also seal a list, which may hold patterns. Must be called on the blocking thread pool.
pub(super) fn pseudonymise_request(
    request: &mut SubmitRequest,
    operator: &str,
    store: &Store,
    hub: &Hub,
) -> Result<()> {
    let mut params: Value = serde_json::from_str(&request.params)?;
    let is_list = params[VEHICLE_KEY].is_array();
    let values =
        params[VEHICLE_KEY].as_array().map_or(std::slice::from_ref(&params[VEHICLE_KEY]), Vec::as_slice);
    let ids: Vec<String> = values.iter().filter_map(Value::as_str).map(str::to_owned).collect();
    let pseudonym = ids.iter().find_map(|id| id.parse().ok());
    request.pseudonym_epoch = choose_epoch(request, pseudonym, store)?.0;
    if ids.iter().all(|id| id.parse::<Pseudonym>().is_ok()) {
        return Ok(());
    }

    // A reason may quote a pattern, whose outer wildcards are no part of a word.
    let stems = ids.iter().map(|id| id.trim_matches(|c: char| !c.is_alphanumeric()));
    let stems = stems.filter(|stem| !stem.is_empty()).map(str::to_owned);
    mask_reason(request, &Redactor::new(&Vec::from_iter(stems.chain(ids.clone())), []))?;
    let action = if is_list { VehicleAction::Seal } else { VehicleAction::LookUp };
    let report = convert_ids(request, action, &ids, operator, hub)?;
    let pseudonyms = Vec::from_iter(report.pseudonyms.iter().map(|&number| Pseudonym(number).to_string()));
    if is_list {
        replace_option(request, VEHICLE_KEY, SEALED_PLACEHOLDER)?;
        params[VEHICLE_KEY] = pseudonyms.into();
        params[SEALED_VEHICLES_KEY] = encode_hex(&report.sealed_ids).into();
    } else {
        replace_option(request, VEHICLE_KEY, &pseudonyms[0])?;
        params[VEHICLE_KEY] = pseudonyms[0].as_str().into();
    }
    request.params = params.to_string();
    Ok(())
}

/// Returns the report of a site that has converted each of `ids` to a pseudonym.
fn convert_ids(
    request: &SubmitRequest,
    action: VehicleAction,
    ids: &[String],
    operator: &str,
    hub: &Hub,
) -> Result<VehicleReport> {
    let job = JobSpec {
        id: request.id.clone(),
        stage: request.stage.clone(),
        operator: operator.into(),
        reason: request.reason.clone(),
        pseudonym_epoch: request.pseudonym_epoch,
        ..JobSpec::default()
    };
    let sites = request.sites.iter().cloned().collect();
    let lookup = build_vehicle_request(&job, action, ids, &[]);
    let outcomes = tokio::runtime::Handle::current().block_on(send_vehicle_request(
        hub,
        &sites,
        lookup,
        None,
        LOOKUP_TIMEOUT,
    ))?;
    outcomes.values().flatten().find(|report| report.pseudonyms.len() == ids.len()).cloned().with_context(
        || {
            format!(
                "no site has converted --vehicle to its pseudonym: {}",
                describe_failures(&sites, &outcomes)
            )
        },
    )
}

/// A job that refers to an earlier one, by number or by a `pseudonym` of its result, continues that job's epoch.
fn choose_epoch(
    request: &SubmitRequest,
    pseudonym: Option<Pseudonym>,
    store: &Store,
) -> Result<PseudonymEpoch> {
    let earlier_job = match (request.since.or(request.pseudonyms_of), pseudonym) {
        (None, Some(pseudonym)) => {
            let redactor = Redactor::new(&[], [pseudonym]);
            store.find_newest_result(&redactor)?
        }
        (job, _) => job,
    };
    let get_epoch = |job| anyhow::Ok(store.get_job(job)?.request.unwrap_or_default().pseudonym_epoch);
    if let Some((baseline, job)) = request.since.zip(request.pseudonyms_of) {
        ensure!(
            get_epoch(baseline)? == get_epoch(job)?,
            "--since {baseline} and --pseudonyms-of {job} name jobs with different pseudonyms"
        );
    }
    Ok(match earlier_job {
        Some(job) => PseudonymEpoch(get_epoch(job)?),
        None => PseudonymEpoch::from_timestamp(Timestamp::now()),
    })
}
