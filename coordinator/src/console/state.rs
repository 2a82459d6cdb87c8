//! The state that all request handlers of the console share.

use std::sync::Arc;
use std::time::Duration;

use myrmex_proto::Member;

use super::listener::ConsoleAddress;
use super::secrets::SecretStore;
use crate::jobs::{JobBackend, JobQueue};

pub struct Console {
    pub(super) queue: Arc<JobQueue>,
    pub(super) address: ConsoleAddress,
    pub(super) links: SecretStore<LoginLink>,
    pub(super) sessions: SecretStore<Member>,
    pub(super) tickets: SecretStore<DownloadTicket>,
}

/// The state extractor of all handlers.
pub type ConsoleState = axum::extract::State<Arc<Console>>;

/// The operator and the session that a single-use link authorizes.
#[derive(Clone)]
pub struct LoginLink {
    pub operator: Member,
    pub session_lifetime: Duration,
}

/// A single-use download authorization. A browser cannot stream to disk with an `Authorization` header.
#[derive(Clone)]
pub struct DownloadTicket {
    pub operator: Member,
    pub job: u64,
    pub name: String,
}

impl Console {
    pub(super) fn new(queue: Arc<JobQueue>, address: ConsoleAddress) -> Self {
        Self {
            queue,
            address,
            links: SecretStore::default(),
            sessions: SecretStore::default(),
            tickets: SecretStore::default(),
        }
    }

    pub(super) fn is_local(&self) -> bool {
        matches!(self.queue.backend, JobBackend::Local(..))
    }
}
