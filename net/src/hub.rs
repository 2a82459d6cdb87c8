//! The service that nodes and relays attach to. The coordinator has one, and so has each relay.
//!
//! A hub neither waits for offline sites nor retries: it returns the replies, and the job driver decides.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use anyhow::Result;

use futures_util::future::BoxFuture;
use futures_util::stream::{BoxStream, StreamExt};
use myrmex_engine::{PhaseEntry, Registry};
use myrmex_model::codec::PROTOCOL_VERSION;
use myrmex_proto::fleet_server::{Fleet, FleetServer};
use myrmex_proto::{ActiveJob, HubMessage, Member, MemberList, MemberStatus, NodeMessage, Role, hub_message};
use tokio::sync::watch;
use tonic::{Request, Response, Status, Streaming};

use crate::child::Child;
use crate::connection::Peer;
use crate::framing::{Assignment, Outbox};
use crate::reply::{Reply, SiteProgressCallback};
use crate::{HEARTBEAT_INTERVAL, format_error_chain, membership};
use myrmex_support::lock_mutex;

/// A task that was sent to one child, with the sites that it is for.
pub struct DispatchedTask {
    pub sites: Vec<String>,
    pub reply: BoxFuture<'static, Reply>,
}

pub struct Hub {
    /// Empty for the coordinator.
    name: String,
    pub registry: Arc<Registry>,
    max_response_bytes: usize,
    state: Mutex<HubState>,
    /// Carries no value, because borrowing one would take a second lock and risk a lock-order inversion.
    changes: watch::Sender<()>,
}

#[derive(Default)]
struct HubState {
    /// `None` at a relay until it has reached the coordinator.
    members: Option<Vec<Member>>,
    active_job: ActiveJob,
    children: BTreeMap<String, Arc<Child>>,
    online_members: Arc<BTreeMap<String, MemberStatus>>,
    /// The child through which each present member is reached.
    routes: BTreeMap<String, Arc<Child>>,
    /// The sites that get no task of a stage, because they have an erasure to run first.
    suspended_sites: BTreeSet<String>,
}

impl Hub {
    pub fn new(name: &str, registry: Arc<Registry>, max_response_bytes: usize) -> Arc<Self> {
        Arc::new(Self {
            name: name.into(),
            registry,
            max_response_bytes,
            state: Mutex::default(),
            changes: watch::Sender::default(),
        })
    }

    pub fn create_service(self: &Arc<Self>) -> FleetServer<impl Fleet + use<>> {
        FleetServer::new(HubService(self.clone()))
    }

    /// Returns all members that are attached, directly or through a relay.
    pub fn get_online_members(&self) -> Arc<BTreeMap<String, MemberStatus>> {
        lock_mutex(&self.state).online_members.clone()
    }

    /// Returns a receiver that is notified when a status or the membership may have changed.
    pub fn subscribe_changes(&self) -> watch::Receiver<()> {
        self.changes.subscribe()
    }

    pub fn list_members(&self) -> Vec<Member> {
        lock_mutex(&self.state).members.clone().unwrap_or_default()
    }

    pub fn find_member(&self, predicate: impl Fn(&Member) -> bool) -> Option<Member> {
        lock_mutex(&self.state).members.iter().flatten().find(|member| predicate(member)).cloned()
    }

    /// Returns the bytes received from each child since it attached.
    pub fn list_received_bytes(&self) -> Vec<(String, u64)> {
        lock_mutex(&self.state)
            .children
            .iter()
            .map(|(name, child)| (name.clone(), child.peer.bytes_received()))
            .collect()
    }

    /// Replaces the member list, and disconnects the children that are not in it.
    pub fn set_members(&self, members: Vec<Member>) {
        let mut state = lock_mutex(&self.state);
        state.children.retain(|_, child| {
            let is_member = members.contains(&child.member);
            if is_member {
                send_subtree(child, &members)
            } else {
                child.close(None)
            }
            is_member
        });
        state.members = Some(members);
        self.rebuild_routes(&mut state);
    }

    pub fn set_active_job(&self, active_job: ActiveJob) {
        let mut state = lock_mutex(&self.state);
        if state.active_job != active_job {
            state.children.values().for_each(|child| {
                child.outbox.send_message(hub_message::Body::ActiveJob(active_job.clone()))
            });
            state.active_job = active_job;
        }
    }

    /// Replaces the sites that get vehicle requests, but no other task.
    pub fn set_suspended_sites(&self, sites: BTreeSet<String>) {
        lock_mutex(&self.state).suspended_sites = sites;
    }

    /// Rebuilds `online_members` and `routes`. Reported statuses of members other than the child and its descendants are ignored.
    fn rebuild_routes(&self, state: &mut HubState) {
        let mut online_members = BTreeMap::new();
        let mut routes = BTreeMap::new();
        for (name, child) in &state.children {
            let descendants =
                membership::list_descendants(state.members.as_deref().unwrap_or_default(), name);
            let allowed_names: BTreeSet<&String> =
                descendants.iter().map(|member| &member.name).chain([name]).collect();
            let reported_statuses = lock_mutex(&child.reported_statuses);
            let incompatible_relay = reported_statuses
                .iter()
                .find(|entry| entry.name == *name && entry.protocol_version != PROTOCOL_VERSION);
            for status in reported_statuses.iter().filter(|status| allowed_names.contains(&status.name)) {
                // Sites behind a relay with another protocol version are reported with that version.
                let protocol_version = incompatible_relay.unwrap_or(status).protocol_version;
                online_members
                    .insert(status.name.clone(), MemberStatus { protocol_version, ..status.clone() });
                routes.insert(status.name.clone(), child.clone());
            }
        }
        state.online_members = online_members.into();
        state.routes = routes;
        self.changes.send_replace(());
    }

    /// Returns the phase of the last step of `assignment`. A vehicle request has none.
    pub fn get_last_phase(&self, assignment: &Assignment) -> Result<Option<PhaseEntry>> {
        let last_step = assignment.steps.last().filter(|_| assignment.job.vehicle_request.is_none());
        let phase = last_step.map(|(phase, _)| self.registry.get_phase(&assignment.job.stage, phase));
        Ok(phase.transpose()?)
    }

    /// Creates one task per child for those sites of `assignment` that are online and not suspended.
    pub fn dispatch_task(
        &self,
        assignment: &Assignment,
        on_progress: &SiteProgressCallback,
    ) -> Result<Vec<DispatchedTask>> {
        let phase = self.get_last_phase(assignment)?;
        let state = lock_mutex(&self.state);
        let mut by_child = BTreeMap::<_, (Arc<Child>, Vec<String>)>::new();
        let is_allowed = |site: &&String| {
            assignment.job.vehicle_request.is_some() || !state.suspended_sites.contains(*site)
        };
        for (site, child) in assignment
            .sites
            .iter()
            .filter(is_allowed)
            .filter_map(|site| Some((site, state.routes.get(site)?)))
        {
            by_child
                .entry(&child.member.name)
                .or_insert_with(|| (child.clone(), Vec::new()))
                .1
                .push(site.clone());
        }
        let create_task = |(child, sites): (Arc<Child>, Vec<String>)| {
            let child_assignment = Assignment { sites: sites.clone(), ..assignment.clone() };
            let on_progress = on_progress.clone();
            DispatchedTask {
                sites,
                reply: Box::pin(
                    async move { child.execute_task(child_assignment, phase, on_progress).await },
                ),
            }
        };
        Ok(by_child.into_values().map(create_task).collect())
    }

    fn register_child(
        &self,
        peer: Peer,
        outbox: Arc<Outbox<hub_message::Body>>,
    ) -> Result<Arc<Child>, Status> {
        let state = &mut *lock_mutex(&self.state);
        let members = state
            .members
            .as_ref()
            .ok_or_else(|| Status::unavailable("the relay has not reached the coordinator yet"))?;
        let member = members.iter().find(|member| {
            Some(&member.key) == peer.key.as_ref()
                && member.via == self.name
                && member.role() != Role::Operator
        });
        let member = member.ok_or_else(|| {
            Status::permission_denied("only nodes and relays that were invited here may attach")
        })?;
        let child = Arc::new(Child::new(member.clone(), peer, outbox));
        send_subtree(&child, members);
        // Usually the previous connection has died without being detected.
        if let Some(previous) = state.children.insert(member.name.clone(), child.clone()) {
            tracing::warn!(
                member = member.name,
                "attached twice; if this repeats, two machines run from one data directory"
            );
            previous.close(None);
            self.rebuild_routes(state);
        }
        Ok(child)
    }

    async fn serve_connection(&self, child: Arc<Child>, incoming: Streaming<NodeMessage>) {
        tracing::info!(member = child.member.name, "attached");
        let heartbeat_loop = async {
            loop {
                child
                    .outbox
                    .send_message(hub_message::Body::ActiveJob(lock_mutex(&self.state).active_job.clone()));
                tokio::time::sleep(HEARTBEAT_INTERVAL).await;
            }
        };
        let result = tokio::select! {
            result = child.receive_messages(incoming, self.max_response_bytes, || self.rebuild_routes(&mut lock_mutex(&self.state))) => result,
            () = child.peer.wait_closed() => Ok(()),
            never = heartbeat_loop => never,
        };
        let state = &mut *lock_mutex(&self.state);
        state.children.retain(|_, other| !Arc::ptr_eq(other, &child));
        self.rebuild_routes(state);
        child.close(result.err().as_ref().map(format_error_chain));
        tracing::info!(member = child.member.name, "detached");
    }
}

fn send_subtree(child: &Child, members: &[Member]) {
    if child.member.role() == Role::Relay {
        let members =
            membership::list_descendants(members, &child.member.name).into_iter().cloned().collect();
        child.outbox.send_message(hub_message::Body::Members(MemberList { members }));
    }
}

struct HubService(Arc<Hub>);

#[tonic::async_trait]
impl Fleet for HubService {
    type AttachStream = BoxStream<'static, Result<HubMessage, Status>>;

    async fn attach(
        &self,
        request: Request<Streaming<NodeMessage>>,
    ) -> Result<Response<Self::AttachStream>, Status> {
        let hub = self.0.clone();
        let (outbox, outgoing) = Outbox::new();
        let child = hub.register_child(Peer::from_request(&request), outbox)?;
        // The task ends with the connection, which the server owns.
        tokio::spawn(async move { hub.serve_connection(child, request.into_inner()).await });
        Ok(Response::new(outgoing.map(|message| Ok(HubMessage { body: Some(message) })).boxed()))
    }
}
