//! A relay forwards each task to its children, combines their partials and sends the result upstream.
//!
//! It holds no records, no pseudonym key and no job state.

use std::sync::Arc;

use anyhow::Result;
use bytes::Bytes;
use futures_util::future::{BoxFuture, join_all};
use futures_util::stream::{BoxStream, StreamExt};
use myrmex_net::enrolment::Credentials;
use myrmex_net::framing::Assignment;
use myrmex_net::hub::Hub;
use myrmex_net::reply::{Reply, SiteProgressCallback};
use myrmex_net::service::{MAX_ENROL_BYTES, build_grpc_server};
use myrmex_net::transport::Listener;
use myrmex_net::uplink::Responder;
use myrmex_net::{format_error_chain, run_blocking, tls};
use myrmex_proto::enrol_client::EnrolClient;
use myrmex_proto::enrol_server::{Enrol, EnrolServer};
use myrmex_proto::{
    ActiveJob, IssuedCertificate, JoinRequest, Member, MemberStatus, RenewRequest, TaskResponse,
};
use tokio_stream::wrappers::WatchStream;
use tonic::transport::Channel;
use tonic::{Request, Response, Status};

pub struct Relay {
    pub hub: Arc<Hub>,
    pub status: MemberStatus,
}

impl Relay {
    pub async fn serve_children(&self, listener: Listener, credentials: Arc<Credentials>) -> Result<()> {
        let enrol =
            EnrolServer::new(EnrolProxy(credentials.clone())).max_decoding_message_size(MAX_ENROL_BYTES);
        let incoming = tls::accept_members(listener, move || Ok(credentials.get_identity()));
        Ok(build_grpc_server()
            .add_service(enrol)
            .add_service(self.hub.create_service())
            .serve_with_incoming(incoming)
            .await?)
    }

    async fn forward_task(
        &self,
        assignment: &Assignment,
        on_progress: &SiteProgressCallback,
    ) -> Result<(TaskResponse, Bytes)> {
        let phase = self.hub.get_last_phase(assignment)?;
        let name = assignment.get_phase_name();
        tracing::info!(job = assignment.job.number, phase = name, "task started");
        let replies =
            join_all(self.hub.dispatch_task(assignment, on_progress)?.into_iter().map(|task| task.reply))
                .await;
        let mut combined = TaskResponse::default();
        let mut partials = Vec::new();
        let mut last_payload = Bytes::new();
        for Reply { response: TaskResponse { task_id: _, covered, failures, relays }, payload, partial } in
            replies
        {
            combined.covered.extend(covered);
            combined.failures.extend(failures);
            combined.relays.extend(relays);
            if let Some(partial) = partial {
                partials.push(partial);
                last_payload = payload;
            }
        }
        let partial = match phase.filter(|_| partials.len() > 1) {
            Some(phase) => run_blocking(move || Ok((phase.combine)(partials)?)).await?.into(),
            None => last_payload,
        };
        tracing::info!(job = assignment.job.number, phase = name, bytes = partial.len(), "task completed");
        Ok((combined, partial))
    }
}

impl Responder for Relay {
    fn watch_statuses(&self) -> BoxStream<'static, Vec<MemberStatus>> {
        let own_status = self.status.clone();
        let hub = self.hub.clone();
        WatchStream::new(hub.subscribe_changes())
            .map(move |()| hub.get_online_members().values().chain([&own_status]).cloned().collect())
            .boxed()
    }

    fn handle_task(
        self: Arc<Self>,
        assignment: Assignment,
        on_progress: SiteProgressCallback,
    ) -> BoxFuture<'static, (TaskResponse, Bytes)> {
        Box::pin(async move {
            self.forward_task(&assignment, &on_progress).await.unwrap_or_else(|error| {
                let reason = format!("relay {}: {error:#}", self.status.name);
                (assignment.into_failure(&reason, false), Bytes::new())
            })
        })
    }

    fn set_active_job(self: Arc<Self>, active_job: ActiveJob) {
        self.hub.set_active_job(active_job);
    }

    fn set_members(&self, members: Vec<Member>) {
        self.hub.set_members(members);
    }
}

/// Forwards the enrolment requests of children upstream, because only the coordinator signs certificates.
struct EnrolProxy(Arc<Credentials>);

impl EnrolProxy {
    async fn connect_upstream(&self) -> Result<EnrolClient<Channel>, Status> {
        let unreachable = |error| {
            Status::unavailable(format!(
                "the relay cannot reach its upstream server: {}",
                format_error_chain(&error)
            ))
        };
        self.0.connect_enrol_client().await.map_err(unreachable)
    }
}

#[tonic::async_trait]
impl Enrol for EnrolProxy {
    async fn join(&self, request: Request<JoinRequest>) -> Result<Response<IssuedCertificate>, Status> {
        Ok(Response::new(self.connect_upstream().await?.join(request.into_inner()).await?.into_inner()))
    }

    async fn renew(&self, request: Request<RenewRequest>) -> Result<Response<IssuedCertificate>, Status> {
        Ok(Response::new(self.connect_upstream().await?.renew(request.into_inner()).await?.into_inner()))
    }
}
