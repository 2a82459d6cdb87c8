//! The state that the coordinator's services share, with its metrics and its record of member statuses.

use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use myrmex_net::hub::Hub;
use myrmex_net::run_blocking;
use myrmex_net::service::metrics::Metrics;
use myrmex_proto::{JobState, Member, MemberStatus, Role};

use super::authority::CertificateAuthority;
use super::erasure::ErasureQueue;
use crate::console::Console;
use crate::jobs::JobQueue;
use crate::store::Store;

/// Interval at which `last_seen` is stored for connected members.
const LAST_SEEN_INTERVAL: Duration = Duration::from_secs(60);

pub struct Coordinator {
    pub data_directory: PathBuf,
    pub store: Arc<Store>,
    pub hub: Arc<Hub>,
    pub authority: CertificateAuthority,
    pub advertised: String,
    pub membership_lock: Mutex<()>,
    pub queue: Arc<JobQueue>,
    pub erasures: ErasureQueue,
    pub console: Option<Arc<Console>>,
}

impl Coordinator {
    pub async fn run_blocking<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let this = self.clone();
        run_blocking(move || work(&this)).await
    }

    pub async fn persist_member_statuses(self: &Arc<Self>) -> Result<()> {
        let mut changes = self.hub.subscribe_changes();
        let mut previous = self.hub.get_online_members();
        loop {
            let is_due = tokio::time::timeout(LAST_SEEN_INTERVAL, changes.changed()).await.is_err();
            let current = self.hub.get_online_members();
            let disconnected = previous.iter().filter(|(name, _)| !current.contains_key(*name));
            let changed =
                current.iter().filter(|(name, status)| is_due || previous.get(*name) != Some(status));
            let statuses: Vec<MemberStatus> =
                disconnected.chain(changed).map(|(_, status)| status.clone()).collect();
            if let Err(error) =
                self.run_blocking(move |this| this.store.save_member_statuses(&statuses)).await
            {
                tracing::warn!(error = format!("{error:#}"), "cannot store the member statuses");
            }
            previous = current;
        }
    }

    pub fn collect_metrics(&self, metrics: &mut Metrics) -> Result<()> {
        let members = self.store.list_members()?;
        let members =
            members.iter().filter(|stored| stored.is_active() && stored.member.role() != Role::Operator);
        let online_members = self.hub.get_online_members();
        let online = members.clone().map(|stored| {
            let Member { name, .. } = &stored.member;
            (
                vec![("name", name.clone()), ("role", stored.member.role().name().into())],
                online_members.contains_key(name).into(),
            )
        });
        metrics.add_gauge("member_online", "Whether a node or relay is attached", online);
        let last_statuses = members
            .filter_map(|stored| online_members.get(&stored.member.name).or(stored.status.as_ref()).cloned());
        metrics.add_site_gauges(&last_statuses.collect::<Vec<_>>());

        let job_counts = self.store.count_jobs_by_state()?;
        let count_jobs = |state| job_counts.get(&state).map_or(0.0, |&job_count| job_count as f64);
        metrics.add_gauge(
            "jobs",
            "Jobs by their state",
            JobState::ALL.map(|state| (vec![("state", state.name().into())], count_jobs(state))),
        );
        let received =
            self.hub.list_received_bytes().into_iter().map(|(name, bytes)| (vec![("name", name)], bytes));
        metrics.add_counter("received_bytes", "What has arrived on a child's present connection", received);
        Ok(())
    }
}
