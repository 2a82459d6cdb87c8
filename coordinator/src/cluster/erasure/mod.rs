//! `myrmex forget` at the coordinator. One task runs all erasures in turn: new ones (`request`), those that a
//! site missed while it was offline, and those that a restored store lacks.
//!
//! A site with a pending erasure gets no task of any job. It is confirmed only after the results that hold its
//! pseudonyms are purged, so an interrupted erasure is repeated as a whole.

mod completion;
mod request;

use std::collections::{BTreeSet, HashMap};
use std::convert::Infallible;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use myrmex_model::erasure_request::{MAX_ID_COUNT, validate_erasure_request};
use myrmex_net::{HEARTBEAT_INTERVAL, format_error_chain};
use myrmex_proto::{ErasureEntry, ForgetRequest, JobSpec, Role, VehicleAction};
use myrmex_support::lock_mutex;
use tokio::sync::{mpsc, watch};

use super::coordinator::Coordinator;
use crate::jobs::vehicle_requests::{build_vehicle_request, select_reachable_sites, send_vehicle_request};
use crate::store::PendingErasure;

/// How long a site may take to rewrite its shard. After that it stays pending, and is asked again.
const SITE_TIMEOUT: Duration = Duration::from_secs(3600);

const RETRY_INTERVAL: Duration = Duration::from_secs(5);

const RESTORED_REASON: &str = "repeated, since the coordinator's backup lacked it";

/// `None` while the request runs.
type RequestOutcome = Option<Result<(), String>>;

struct QueuedRequest {
    request: ForgetRequest,
    operator: String,
    outcome: watch::Sender<RequestOutcome>,
}

/// The requests of operators. Their ids exist only here, in memory.
pub struct ErasureQueue {
    sender: mpsc::UnboundedSender<QueuedRequest>,
    receiver: tokio::sync::Mutex<mpsc::UnboundedReceiver<QueuedRequest>>,
    /// By request id, until the operator has received the outcome.
    outcomes: Mutex<HashMap<String, watch::Receiver<RequestOutcome>>>,
}

impl Default for ErasureQueue {
    fn default() -> Self {
        let (sender, receiver) = mpsc::unbounded_channel();
        Self { sender, receiver: receiver.into(), outcomes: Mutex::default() }
    }
}

impl Coordinator {
    /// Queues `request` unless it is known, and returns its entry once the online sites have run it. Returns
    /// `None` after `HEARTBEAT_INTERVAL`, so that the connection does not time out.
    pub(super) async fn forget_vehicles(
        self: &Arc<Self>,
        request: ForgetRequest,
        operator: String,
    ) -> Result<Option<ErasureEntry>> {
        ensure!(!request.id.is_empty(), "the erasure request has an empty id");
        validate_erasure_request(&request.vehicles, &request.reason)?;
        let id = request.id.clone();
        let queue_request = || {
            let (outcome, receiver) = watch::channel(None);
            // The receiver lives as long as the sender.
            let _ = self.erasures.sender.send(QueuedRequest { request, operator, outcome });
            receiver
        };
        let mut receiver =
            lock_mutex(&self.erasures.outcomes).entry(id.clone()).or_insert_with(queue_request).clone();
        let _ = tokio::time::timeout(HEARTBEAT_INTERVAL, receiver.wait_for(Option::is_some)).await;
        let Some(outcome) = receiver.borrow().clone() else { return Ok(None) };
        lock_mutex(&self.erasures.outcomes).remove(&id);
        outcome.map_err(|message| anyhow!(message))?;
        self.run_blocking(move |this| this.store.find_erasure(&id)).await
    }

    /// Suspends the sites that have a pending erasure, and returns those erasures. Blocks.
    pub(super) fn suspend_pending_sites(&self) -> Result<Vec<PendingErasure>> {
        let pending = self.store.list_pending_erasures()?;
        self.hub.set_suspended_sites(pending.iter().flat_map(|erasure| erasure.sites.clone()).collect());
        Ok(pending)
    }

    fn list_node_names(&self) -> BTreeSet<String> {
        let members = self.hub.list_members().into_iter();
        members.filter(|member| member.role() == Role::Node).map(|member| member.name).collect()
    }

    /// Runs erasures for as long as the coordinator serves. A failure is logged, and retried.
    pub(super) async fn process_erasures(self: &Arc<Self>, was_restored: bool) -> Infallible {
        let mut requests = self.erasures.receiver.lock().await;
        let mut changes = self.hub.subscribe_changes();
        let mut queried_sites = BTreeSet::new();
        let mut has_pending = true;
        loop {
            if has_pending || was_restored {
                let resume = async {
                    if was_restored {
                        self.recover_erasures(&mut queried_sites).await?;
                    }
                    self.resume_pending_erasures().await
                };
                has_pending = resume.await.unwrap_or_else(|error| {
                    tracing::warn!(error = format_error_chain(&error), "cannot resume the pending erasures");
                    true
                });
            }
            tokio::select! {
                biased;
                Some(QueuedRequest { request, operator, outcome }) = requests.recv() => {
                    let result = self.execute_request(request, operator).await;
                    outcome.send_replace(Some(result.map_err(|error| format_error_chain(&error))));
                    has_pending = true;
                }
                _ = changes.changed() => {}
                () = tokio::time::sleep(RETRY_INTERVAL), if has_pending => {}
            }
        }
    }

    /// Sends each pending erasure to its sites that are online. Returns whether any was pending.
    async fn resume_pending_erasures(self: &Arc<Self>) -> Result<bool> {
        let pending = self.run_blocking(Self::suspend_pending_sites).await?;
        for PendingErasure { number, erasure, reason, sites } in &pending {
            let job = request::build_job_spec(&erasure.id, &erasure.operator, reason);
            let request = build_vehicle_request(&job, VehicleAction::Erase, &[], &erasure.sealed_ids);
            let outcomes = send_vehicle_request(&self.hub, sites, request, None, SITE_TIMEOUT).await?;
            if !outcomes.is_empty() {
                let _pause = self.queue.pause_jobs().await;
                self.complete_erasure(*number, &[], outcomes).await?;
            }
        }
        Ok(!pending.is_empty())
    }

    /// Asks each site that is not in `queried_sites` for its erasures, and makes those that the store lacks
    /// pending at all sites.
    async fn recover_erasures(self: &Arc<Self>, queried_sites: &mut BTreeSet<String>) -> Result<()> {
        let sites = select_reachable_sites(&self.hub, &(&self.list_node_names() - queried_sites));
        let request = build_vehicle_request(&JobSpec::default(), VehicleAction::ListErasures, &[], &[]);
        for (site, outcome) in send_vehicle_request(&self.hub, &sites, request, None, SITE_TIMEOUT).await? {
            let report =
                outcome.inspect_err(|error| tracing::warn!(site, error, "cannot list a site's erasures"));
            let erasures = report.unwrap_or_default().erasures.into_iter();
            for erasure in erasures.filter(|erasure| erasure.vehicle_count as usize <= MAX_ID_COUNT) {
                let id = erasure.id.clone();
                if self.run_blocking(move |this| this.store.find_erasure(&id)).await?.is_none() {
                    let _pause = self.queue.pause_jobs().await;
                    self.run_blocking(move |this| this.begin_erasure(&erasure, RESTORED_REASON)).await?;
                }
            }
            queried_sites.insert(site);
        }
        Ok(())
    }
}
