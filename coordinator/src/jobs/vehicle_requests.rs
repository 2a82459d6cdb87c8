//! Sends a request about named vehicles to the sites, outside the job queue.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use futures_util::future::join_all;
use myrmex_model::codec::PROTOCOL_VERSION;
use myrmex_net::framing::Assignment;
use myrmex_net::hub::Hub;
use myrmex_net::reply::SiteProgressCallback;
use myrmex_proto::{JobSpec, TaskResponse, VehicleAction, VehicleReport, VehicleRequest};

use crate::driver::SitesUnavailable;

/// The report or the error message of each site that responded.
pub type SiteOutcomes = BTreeMap<String, Result<VehicleReport, String>>;

/// Returns those of `sites` that are online with this protocol version.
pub fn select_reachable_sites(hub: &Hub, sites: &BTreeSet<String>) -> BTreeSet<String> {
    let online_members = hub.get_online_members();
    let is_reachable = |site: &&String| {
        online_members.get(*site).is_some_and(|status| status.protocol_version == PROTOCOL_VERSION)
    };
    sites.iter().filter(is_reachable).cloned().collect()
}

/// Returns `job` as a request for `action` on `ids`.
pub fn build_vehicle_request(
    job: &JobSpec,
    action: VehicleAction,
    ids: &[String],
    sealed_ids: &[u8],
) -> JobSpec {
    let request =
        VehicleRequest { action: action.into(), ids: ids.to_vec(), sealed_ids: sealed_ids.to_vec().into() };
    JobSpec { vehicle_request: Some(request.into()), ..job.clone() }
}

/// Sends `request` once to each reachable site of `sites`, with the encoded `misread_pairs`, if any. A site
/// that is offline, disconnects or exceeds `timeout` is in no response.
pub(super) async fn send_to_reachable_sites(
    hub: &Hub,
    sites: &BTreeSet<String>,
    request: JobSpec,
    misread_pairs: Option<Vec<u8>>,
    timeout: Duration,
) -> Result<Vec<TaskResponse>> {
    let assignment = Assignment {
        job: request,
        sites: select_reachable_sites(hub, sites).into_iter().collect(),
        steps: misread_pairs.into_iter().map(|encoded| ("misreads".into(), encoded.into())).collect(),
    };
    let ignore_progress: SiteProgressCallback = Arc::new(|_, _| {});
    let tasks = hub.dispatch_task(&assignment, &ignore_progress)?;
    let replies = join_all(tasks.into_iter().map(|task| tokio::time::timeout(timeout, task.reply))).await;
    Ok(replies.into_iter().flatten().map(|reply| reply.response).collect())
}

/// Like [`send_to_reachable_sites`], for a `request` from [`build_vehicle_request`].
pub async fn send_vehicle_request(
    hub: &Hub,
    sites: &BTreeSet<String>,
    request: JobSpec,
    misread_pairs: Option<Vec<u8>>,
    timeout: Duration,
) -> Result<SiteOutcomes> {
    let mut outcomes = SiteOutcomes::new();
    for response in send_to_reachable_sites(hub, sites, request, misread_pairs, timeout).await? {
        let reports = response.covered.into_iter().map(|report| {
            (
                report.name,
                report.vehicle_report.ok_or_else(|| "its response has no vehicle report".to_owned()),
            )
        });
        outcomes.extend(reports);
        outcomes.extend(response.failures.into_iter().map(|failure| (failure.site, Err(failure.reason))));
    }
    Ok(outcomes)
}

/// Describes why each of `sites` that has no report in `outcomes` lacks one.
pub fn describe_failures(sites: &BTreeSet<String>, outcomes: &SiteOutcomes) -> String {
    let describe_site = |site: &String| match outcomes.get(site) {
        Some(outcome) => Some((site.clone(), outcome.as_ref().err()?.clone())),
        None => Some((site.clone(), "offline".into())),
    };
    SitesUnavailable(sites.iter().filter_map(describe_site).collect()).to_string()
}
