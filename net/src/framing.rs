//! Broadcasts and partials are sent as frames before the message that they belong to, so that gRPC's message
//! limit does not cap their size.

use std::sync::{Arc, Mutex};

use anyhow::{Result, ensure};
use bytes::Bytes;
use myrmex_proto::{JobSpec, SiteFailure, Step, Task, TaskResponse};
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tokio_stream::wrappers::UnboundedReceiverStream;

use myrmex_support::lock_mutex;

/// Well under gRPC's limit of 4 MiB for one message.
const FRAME_BYTES: usize = 1 << 20;

/// The sending half of a stream. Send errors are ignored: the reader of the other half detects closure.
pub struct Outbox<M>(Mutex<UnboundedSender<M>>);

impl<M> Outbox<M> {
    pub fn new() -> (Arc<Self>, UnboundedReceiverStream<M>) {
        let (sender, receiver) = unbounded_channel();
        (Arc::new(Self(Mutex::new(sender))), receiver.into())
    }

    pub fn send_message(&self, message: M) {
        let _ = lock_mutex(&self.0).send(message);
    }

    /// Sends `payloads` as frames and then `message`, with no other message interleaved.
    pub fn send_with_payloads<'a>(
        &self,
        payloads: impl IntoIterator<Item = &'a Bytes>,
        frame: fn(Bytes) -> M,
        message: M,
    ) {
        let frames = payloads
            .into_iter()
            .flat_map(|payload| payload.chunks(FRAME_BYTES).map(|part| payload.slice_ref(part)));
        let sender = lock_mutex(&self.0);
        let _ = frames.map(frame).chain([message]).try_for_each(|message| sender.send(message));
    }
}

/// Accumulates frames until the message that they belong to arrives.
pub struct FrameBuffer {
    bytes: Vec<u8>,
    max_bytes: usize,
}

impl FrameBuffer {
    pub fn with_limit(max_bytes: usize) -> Self {
        Self { bytes: Vec::new(), max_bytes }
    }

    pub fn append_frame(&mut self, frame: &[u8]) -> Result<()> {
        ensure!(
            self.bytes.len() + frame.len() <= self.max_bytes,
            "the frames are over the limit of {} bytes",
            self.max_bytes
        );
        self.bytes.extend_from_slice(frame);
        Ok(())
    }

    pub fn take_payload(&mut self) -> Bytes {
        std::mem::take(&mut self.bytes).into()
    }
}

/// A [`Task`] with its broadcasts.
#[derive(Clone)]
pub struct Assignment {
    pub job: JobSpec,
    pub sites: Vec<String>,
    /// The phase name and encoded broadcast of each step.
    pub steps: Vec<(String, Bytes)>,
}

impl Assignment {
    pub fn from_task(task: Task, mut broadcasts: Bytes) -> Result<Self> {
        let steps = task.steps.into_iter().map(|Step { phase, broadcast_bytes }| {
            ensure!(
                broadcast_bytes <= broadcasts.len() as u64,
                "phase {phase} declares a broadcast of {broadcast_bytes} bytes, but {} were received",
                broadcasts.len()
            );
            Ok((phase, broadcasts.split_to(broadcast_bytes as usize)))
        });
        Ok(Self {
            steps: steps.collect::<Result<_>>()?,
            job: task.job.unwrap_or_default(),
            sites: task.sites,
        })
    }

    pub fn to_task(&self, task_id: u64) -> Task {
        let steps = self
            .steps
            .iter()
            .map(|(phase, broadcast)| Step { phase: phase.clone(), broadcast_bytes: broadcast.len() as u64 });
        Task { task_id, job: Some(self.job.clone()), sites: self.sites.clone(), steps: steps.collect() }
    }

    /// Returns the phase name of the last step, for logs and listings.
    pub fn get_phase_name(&self) -> &str {
        self.steps.last().map_or("open", |(phase, _)| phase)
    }

    /// Returns a response in which every site fails with `reason`.
    pub fn into_failure(self, reason: &str, is_violation: bool) -> TaskResponse {
        let failures = self.sites.into_iter().map(|site| SiteFailure {
            site,
            reason: reason.into(),
            is_protocol_violation: is_violation,
        });
        TaskResponse { failures: failures.collect(), ..TaskResponse::default() }
    }

    /// Returns, for each step, a hash of that step and all earlier ones.
    pub fn compute_digests(&self) -> Vec<blake3::Hash> {
        let mut hasher = blake3::Hasher::new();
        let digest = |(phase, broadcast): &(String, Bytes)| {
            hasher
                .update(blake3::hash(phase.as_bytes()).as_bytes())
                .update(blake3::hash(broadcast).as_bytes())
                .finalize()
        };
        self.steps.iter().map(digest).collect()
    }
}
