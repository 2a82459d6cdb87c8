//! Asks the online sites whether their policies allow a job, before it is queued.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Result, ensure};
use myrmex_net::hub::Hub;
use myrmex_proto::{JobSpec, SubmitRequest};

use super::vehicle_requests::send_to_reachable_sites;
use crate::driver::SitesUnavailable;

/// A slower site checks the job only when it runs.
const CHECK_TIMEOUT: Duration = Duration::from_secs(3);

/// Fails if a site refuses `request`, unless the request allows a partial result and another site remains.
pub(super) async fn check_site_policies(request: &SubmitRequest, operator: &str, hub: &Hub) -> Result<()> {
    let SubmitRequest { id, stage, params, filter, reason, sites, allow_partial, .. } = request.clone();
    let job = JobSpec {
        id,
        stage,
        params,
        filter,
        reason,
        operator: operator.into(),
        is_policy_check: true,
        ..JobSpec::default()
    };
    let sites = sites.into_iter().collect();
    let responses = send_to_reachable_sites(hub, &sites, job, None, CHECK_TIMEOUT).await?;
    let failures = responses.into_iter().flat_map(|response| response.failures);
    let refusals: BTreeMap<_, _> = failures
        .filter(|failure| !failure.is_protocol_violation)
        .map(|failure| (failure.site, failure.reason))
        .collect();
    let is_allowed = refusals.is_empty() || allow_partial && refusals.len() < sites.len();
    ensure!(is_allowed, "the job was not queued: {}", SitesUnavailable(refusals));
    Ok(())
}
