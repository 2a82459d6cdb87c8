//! The connection of a node or relay to its upstream hub.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::stream::BoxStream;
use futures_util::{FutureExt, StreamExt};
use myrmex_model::codec::MAX_BYTES;
use myrmex_proto::fleet_client::FleetClient;
use myrmex_proto::{
    ActiveJob, Member, MemberStatus, MemberStatusList, NodeMessage, Progress, TaskResponse, hub_message,
    node_message,
};
use tokio::task::JoinSet;
use tokio::time::Instant;
use tonic::transport::Channel;

use crate::enrolment::{Credentials, is_refusal};
use crate::framing::{Assignment, FrameBuffer, Outbox};
use crate::reply::SiteProgressCallback;
use crate::transport::Backoff;
use crate::{HEARTBEAT_INTERVAL, format_error_chain};

/// Handles the tasks that arrive on an uplink: a source node, or a relay with its own hub.
pub trait Responder: Send + Sync + 'static {
    /// Yields the current statuses of this member and its descendants, and then every change of them.
    fn watch_statuses(&self) -> BoxStream<'static, Vec<MemberStatus>>;

    fn get_statuses(&self) -> Vec<MemberStatus> {
        self.watch_statuses().next().now_or_never().flatten().unwrap_or_default()
    }

    /// Returns the response and its encoded partial. The future is dropped when the connection is lost.
    fn handle_task(
        self: Arc<Self>,
        assignment: Assignment,
        on_progress: SiteProgressCallback,
    ) -> BoxFuture<'static, (TaskResponse, Bytes)>;

    fn set_active_job(self: Arc<Self>, active_job: ActiveJob);

    fn set_members(&self, members: Vec<Member>);
}

/// Handles tasks until the connection ends. Calls `on_attached` once the hub has accepted the stream.
pub async fn attach_to_hub(
    channel: Channel,
    responder: Arc<dyn Responder>,
    on_attached: impl FnOnce(),
) -> Result<()> {
    let (outbox, outgoing) = Outbox::new();
    let outgoing = outgoing.map(|body| NodeMessage { body });
    let mut incoming = FleetClient::new(channel).attach(outgoing).await?.into_inner();
    on_attached();

    let mut status_updates = responder.watch_statuses();
    let mut heartbeats = tokio::time::interval(HEARTBEAT_INTERVAL);
    let mut frames = FrameBuffer::with_limit(MAX_BYTES);
    let mut in_flight = JoinSet::new();
    loop {
        let received = tokio::select! {
            received = incoming.message() => received.map_err(|status| {
                tracing::debug!(%status, "the stream failed");
                anyhow!("the connection was lost")
            })?,
            Some(statuses) = status_updates.next() => {
                outbox.send_message(Some(node_message::Body::Statuses(MemberStatusList { statuses })));
                continue;
            }
            _ = heartbeats.tick() => {
                outbox.send_message(None);
                continue;
            }
            Some(result) = in_flight.join_next() => {
                result?;
                continue;
            }
        };
        match received.map(|received| received.body) {
            Some(Some(hub_message::Body::Frame(frame))) => frames.append_frame(&frame)?,
            Some(Some(hub_message::Body::Task(task))) => {
                let task_id = task.task_id;
                let assignment = Assignment::from_task(task, frames.take_payload())?;
                in_flight.spawn(start_task(task_id, assignment, &responder, outbox.clone()));
            }
            Some(Some(hub_message::Body::ActiveJob(active_job))) => {
                responder.clone().set_active_job(active_job)
            }
            Some(Some(hub_message::Body::Members(list))) => responder.set_members(list.members),
            Some(None) => {}
            None => bail!("the server closed the stream"),
        }
    }
}

/// Calls `responder` before the future is polled, so that it sees tasks in order with the other messages.
fn start_task(
    task_id: u64,
    assignment: Assignment,
    responder: &Arc<dyn Responder>,
    outbox: Arc<Outbox<Option<node_message::Body>>>,
) -> impl Future<Output = ()> + use<> {
    let (progress_sender, mut progress_receiver) = tokio::sync::mpsc::unbounded_channel();
    let on_progress: SiteProgressCallback = Arc::new(move |site, completed_fraction| {
        // A task can outlive its connection, in which case the receiver is gone.
        let _ = progress_sender.send(Progress { task_id, site: site.into(), completed_fraction });
    });
    let mut in_flight = responder.clone().handle_task(assignment, on_progress);
    async move {
        let (response, partial) = loop {
            tokio::select! {
                result = &mut in_flight => break result,
                Some(progress) = progress_receiver.recv() => outbox.send_message(Some(node_message::Body::Progress(progress))),
            }
        };
        let response = Some(node_message::Body::Response(TaskResponse { task_id, ..response }));
        outbox.send_with_payloads([&partial], |frame| Some(node_message::Body::Frame(frame)), response);
    }
}

/// Reconnects and renews the certificate until the coordinator refuses this member, and returns that refusal.
/// `on_link_change` receives `Ok` on each attachment, and the error message on each failure.
pub async fn maintain_uplink(
    credentials: &Credentials,
    responder: Arc<dyn Responder>,
    on_link_change: impl Fn(Result<(), String>),
) -> anyhow::Error {
    let refusal = tokio::select! {
        refusal = run_reconnect_loop(credentials, responder, on_link_change) => refusal,
        refusal = run_renewal_loop(credentials) => refusal,
    };
    anyhow!(format_error_chain(&refusal))
}

async fn run_reconnect_loop(
    credentials: &Credentials,
    responder: Arc<dyn Responder>,
    on_link_change: impl Fn(Result<(), String>),
) -> anyhow::Error {
    let mut backoff = Backoff::default();
    loop {
        let dial_time = Instant::now();
        let mut was_attached = false;
        let on_attached = || {
            was_attached = true;
            tracing::info!(upstream = credentials.get_identity().address, "connected");
            on_link_change(Ok(()));
        };
        let session =
            async { attach_to_hub(credentials.connect().await?, responder.clone(), on_attached).await };
        let Err(error) = session.await else { continue };
        // A relay's member list may be stale, so only a refusal from the coordinator is final.
        if is_refusal(&error)
            && let Err(renewal_error) = credentials.renew_certificate().await
            && is_refusal(&renewal_error)
        {
            return renewal_error;
        }
        if was_attached && dial_time.elapsed() > HEARTBEAT_INTERVAL {
            backoff = Backoff::default();
        }
        if was_attached || backoff.should_log_failure() {
            tracing::warn!(error = format_error_chain(&error), "not connected; retrying");
        }
        on_link_change(Err(format_error_chain(&error)));
        backoff.sleep().await;
    }
}

/// A relay's children check its certificate, so it must not expire while the relay stays attached.
async fn run_renewal_loop(credentials: &Credentials) -> anyhow::Error {
    loop {
        let time_until_renewal = credentials.get_identity().renew_at.duration_since(jiff::Timestamp::now());
        let delay = Duration::try_from(time_until_renewal).unwrap_or(HEARTBEAT_INTERVAL);
        tokio::time::sleep(delay.min(Duration::from_secs(60))).await;
        match credentials.renew_if_due().await {
            Err(refusal) if is_refusal(&refusal) => return refusal,
            _ => {}
        }
    }
}
