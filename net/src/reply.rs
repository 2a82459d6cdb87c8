//! What a child returns for a task: progress while it runs, and then one reply.

use std::sync::Arc;

use bytes::Bytes;
use myrmex_engine::AnyPartial;
use myrmex_proto::TaskResponse;

/// Receives a site's name and the completed fraction of its task, from 0 to 1.
pub type SiteProgressCallback = Arc<dyn Fn(&str, f32) + Send + Sync>;

/// One child's reply to a task.
#[derive(Default)]
pub struct Reply {
    pub response: TaskResponse,
    /// The encoded partial; `partial` is its decoded form. Both are absent when a job opens or no site is
    /// covered.
    pub payload: Bytes,
    pub partial: Option<AnyPartial>,
}
