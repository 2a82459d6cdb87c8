//! The hub's side of one attached node or relay. Any protocol violation closes the connection.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use myrmex_engine::PhaseEntry;
use myrmex_model::codec;
use myrmex_proto::{
    Member, MemberStatus, NodeMessage, Role, TaskReport, TaskResponse, hub_message, node_message,
};
use tokio::sync::oneshot;
use tokio::time::Instant;
use tonic::{Code, Streaming};

use crate::connection::Peer;
use crate::framing::{Assignment, FrameBuffer, Outbox};
use crate::reply::{Reply, SiteProgressCallback};
use crate::{format_error_chain, run_blocking};
use myrmex_support::lock_mutex;

pub struct Child {
    pub member: Member,
    pub peer: Peer,
    pub outbox: Arc<Outbox<hub_message::Body>>,
    pub reported_statuses: Mutex<Vec<MemberStatus>>,
    tasks: Mutex<TaskTable>,
}

#[derive(Default)]
struct TaskTable {
    sent_count: u64,
    pending: HashMap<u64, (oneshot::Sender<(TaskResponse, Bytes)>, SiteProgressCallback)>,
    /// `Some` once the stream has ended; the inner value is the protocol violation that ended it, if any.
    closed: Option<Option<String>>,
}

impl Child {
    pub fn new(member: Member, peer: Peer, outbox: Arc<Outbox<hub_message::Body>>) -> Self {
        Self { member, peer, outbox, reported_statuses: Mutex::default(), tasks: Mutex::default() }
    }

    /// Receives messages until the stream ends. An error is a protocol violation.
    pub async fn receive_messages(
        &self,
        mut incoming: Streaming<NodeMessage>,
        max_bytes: usize,
        on_status_change: impl Fn(),
    ) -> Result<()> {
        let mut frames = FrameBuffer::with_limit(max_bytes);
        loop {
            let message = match incoming.message().await {
                Ok(Some(received)) => received.body,
                // An oversized message has the code `OutOfRange`. Invalid protobuf can be recognized only by
                // its text: tonic-prost converts the `DecodeError` to `Status::internal` with no error source,
                // and a stream that is cut off within a message, which is no violation, has the same code and
                // no source either.
                Err(status) if status.code() == Code::OutOfRange || status.message().contains("decode") => {
                    bail!("{}", status.message())
                }
                Ok(None) | Err(_) => return Ok(()),
            };
            match message {
                Some(node_message::Body::Frame(frame)) => {
                    ensure!(
                        !lock_mutex(&self.tasks).pending.is_empty(),
                        "received a frame while no task is pending"
                    );
                    frames.append_frame(&frame)?;
                }
                Some(node_message::Body::Statuses(reported_statuses)) => {
                    *lock_mutex(&self.reported_statuses) = reported_statuses.statuses;
                    on_status_change();
                }
                Some(node_message::Body::Progress(progress)) => {
                    let on_progress =
                        lock_mutex(&self.tasks).pending.get(&progress.task_id).map(|task| task.1.clone());
                    on_progress.with_context(|| {
                        format!("received progress for task {}, which is not pending", progress.task_id)
                    })?(&progress.site, progress.completed_fraction.clamp(0.0, 1.0));
                }
                Some(node_message::Body::Response(response)) => {
                    let partial = frames.take_payload();
                    let decompressed_bytes = codec::read_decompressed_size(&partial).unwrap_or(0);
                    ensure!(
                        decompressed_bytes <= max_bytes,
                        "the partial decompresses to {decompressed_bytes} bytes, over the limit of {max_bytes}"
                    );
                    let (reply_channel, _) =
                        lock_mutex(&self.tasks).pending.remove(&response.task_id).with_context(|| {
                            format!("received a response to task {}, which is not pending", response.task_id)
                        })?;
                    // The receiver is gone if the job was cancelled.
                    let _ = reply_channel.send((response, partial));
                }
                None => {}
            }
        }
    }

    pub fn close(&self, violation: Option<String>) {
        if let Some(violation) = &violation {
            tracing::warn!(
                member = self.member.name,
                violation,
                "closed the connection for a protocol violation"
            );
        }
        let mut tasks = lock_mutex(&self.tasks);
        tasks.closed.get_or_insert(violation);
        tasks.pending.clear();
        self.peer.close();
    }

    /// Sends `assignment` and waits for the reply. `phase` is that of its last step.
    pub async fn execute_task(
        &self,
        assignment: Assignment,
        phase: Option<PhaseEntry>,
        on_progress: SiteProgressCallback,
    ) -> Reply {
        let started = Instant::now();
        let initial_byte_count = self.peer.bytes_received();
        let (reply_sender, reply_channel) = oneshot::channel();
        self.send_task(&assignment, reply_sender, on_progress.clone());
        if let Ok((mut response, payload)) = reply_channel.await {
            let milliseconds = started.elapsed().as_millis() as u64;
            let bytes = self.peer.bytes_received() - initial_byte_count;
            if self.member.role() == Role::Relay {
                response.relays.push(TaskReport {
                    name: self.member.name.clone(),
                    milliseconds,
                    bytes,
                    ..TaskReport::default()
                });
            } else {
                response.relays.clear();
                response.covered.iter_mut().for_each(|report| {
                    report.milliseconds = milliseconds;
                    report.bytes = bytes;
                });
            }
            match validate_reply(response, payload, &assignment.sites, phase).await {
                Ok(reply) => {
                    reply.response.covered.iter().for_each(|report| on_progress(&report.name, 1.0));
                    return reply;
                }
                Err(error) => self.close(Some(format_error_chain(&error))),
            }
        }
        let mut reply = Reply::default();
        if let Some(Some(violation)) = &lock_mutex(&self.tasks).closed {
            let reason = format!("{} violated the protocol: {violation}", self.member.name);
            reply.response = assignment.into_failure(&reason, true);
        }
        reply
    }

    fn send_task(
        &self,
        assignment: &Assignment,
        reply_sender: oneshot::Sender<(TaskResponse, Bytes)>,
        on_progress: SiteProgressCallback,
    ) {
        let mut tasks = lock_mutex(&self.tasks);
        if tasks.closed.is_none() {
            tasks.sent_count += 1;
            let task = assignment.to_task(tasks.sent_count);
            tasks.pending.insert(task.task_id, (reply_sender, on_progress));
            let broadcasts = assignment.steps.iter().map(|(_, broadcast)| broadcast);
            self.outbox.send_with_payloads(
                broadcasts,
                hub_message::Body::Frame,
                hub_message::Body::Task(task),
            );
        }
    }
}

/// Checks that `response` names only `requested_sites`, and decodes the partial on arrival, while a decoding
/// error can still be attributed to its sender.
async fn validate_reply(
    response: TaskResponse,
    payload: Bytes,
    requested_sites: &[String],
    phase: Option<PhaseEntry>,
) -> Result<Reply> {
    let mut remaining_sites: BTreeSet<&String> = requested_sites.iter().collect();
    let mut reported_sites = response
        .covered
        .iter()
        .map(|report| &report.name)
        .chain(response.failures.iter().map(|failure| &failure.site));
    if let Some(site) = reported_sites.find(|site| !remaining_sites.remove(*site)) {
        bail!("the response names a site that is not in the task: {site:.64}");
    }
    let mut reply = Reply { response, payload: payload.clone(), partial: None };
    if let Some(phase) = phase.filter(|_| !reply.response.covered.is_empty()) {
        reply.partial = Some(run_blocking(move || Ok((phase.decode)(&payload)?)).await?);
    }
    Ok(reply)
}
