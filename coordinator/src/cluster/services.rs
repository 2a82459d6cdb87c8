//! The coordinator's gRPC services: `Enrol` for unauthenticated peers, and `Operator`.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use myrmex_net::connection::Peer;
use myrmex_net::format_error_chain;
use myrmex_proto::enrol_server::Enrol;
use myrmex_proto::operator_server::Operator;
use myrmex_proto::{
    CancelRequest, DiscardRequest, ErasuresRequest, ErasuresResponse, FetchRequest, FetchResponse,
    ForgetRequest, ForgetResponse, InviteRequest, InviteResponse, IssuedCertificate, JobDetail, JobEntry,
    JobsRequest, JobsResponse, JoinRequest, LoginRequest, LoginResponse, Member, MembersRequest,
    MembersResponse, RenewRequest, RevokeRequest, RevokeResponse, Role, ShowRequest, SubmitRequest,
};
use tonic::{Request, Response, Status};

use super::coordinator::Coordinator;
use crate::store::list_member_entries;

type RpcResult<T> = Result<Response<T>, Status>;

pub struct GrpcServices(pub Arc<Coordinator>);

/// Converts `result` to a gRPC response. An error that is not a `Status` becomes the non-retryable
/// `FailedPrecondition`.
fn to_rpc_result<T>(result: anyhow::Result<T>) -> RpcResult<T> {
    result.map(Response::new).map_err(|error| {
        error.downcast().unwrap_or_else(|error| Status::failed_precondition(format_error_chain(&error)))
    })
}

impl GrpcServices {
    /// Returns the calling operator. It is looked up on every call, so that revocation is immediate.
    fn authenticate_operator<T>(&self, request: &Request<T>) -> Result<Member, Status> {
        let key = Peer::from_request(request).key;
        let member = self
            .0
            .hub
            .find_member(|member| Some(&member.key) == key.as_ref() && member.role() == Role::Operator);
        member
            .ok_or_else(|| Status::permission_denied("only an operator who has not been revoked may do this"))
    }

    async fn run_as_operator<In: Send + 'static, Out: Send + 'static>(
        &self,
        request: Request<In>,
        work: impl FnOnce(&Coordinator, In, &str) -> anyhow::Result<Out> + Send + 'static,
    ) -> RpcResult<Out> {
        let operator = self.authenticate_operator(&request)?.name;
        to_rpc_result(
            self.0.run_blocking(move |coordinator| work(coordinator, request.into_inner(), &operator)).await,
        )
    }
}

#[tonic::async_trait]
impl Enrol for GrpcServices {
    async fn join(&self, request: Request<JoinRequest>) -> RpcResult<IssuedCertificate> {
        let joined = to_rpc_result(
            self.0.run_blocking(move |coordinator| coordinator.join_member(request.get_ref())).await,
        );
        joined.inspect_err(|rejection| tracing::warn!(error = rejection.message(), "rejected a join request"))
    }

    async fn renew(&self, request: Request<RenewRequest>) -> RpcResult<IssuedCertificate> {
        to_rpc_result(self.0.renew_certificate(&request.get_ref().signing_request))
    }
}

#[tonic::async_trait]
impl Operator for GrpcServices {
    async fn invite(&self, request: Request<InviteRequest>) -> RpcResult<InviteResponse> {
        self.run_as_operator(request, |coordinator, request, operator| {
            let token = coordinator.invite_member(&request, operator)?;
            tracing::info!(member = request.name, role = request.role().name(), operator, "invited");
            Ok(InviteResponse { token })
        })
        .await
    }

    async fn members(&self, request: Request<MembersRequest>) -> RpcResult<MembersResponse> {
        self.run_as_operator(request, |coordinator, _, _| {
            Ok(MembersResponse { members: list_member_entries(&coordinator.store, &coordinator.hub)? })
        })
        .await
    }

    async fn revoke(&self, request: Request<RevokeRequest>) -> RpcResult<RevokeResponse> {
        self.run_as_operator(request, |coordinator, request, operator| {
            let revoked = coordinator.revoke_member(&request.name, operator)?;
            tracing::info!(member = request.name, operator, "revoked");
            Ok(revoked)
        })
        .await
    }

    async fn submit(&self, request: Request<SubmitRequest>) -> RpcResult<JobEntry> {
        let operator = self.authenticate_operator(&request)?.name;
        let submit = async {
            let job = self.0.queue.submit_job(request.into_inner(), operator.clone()).await?;
            self.0.run_blocking(move |coordinator| get_job_entry(coordinator, job, &operator)).await
        };
        to_rpc_result(submit.await)
    }

    async fn jobs(&self, request: Request<JobsRequest>) -> RpcResult<JobsResponse> {
        self.run_as_operator(request, |coordinator, request, operator| {
            let jobs = coordinator.store.list_visible_jobs(request.last, operator)?;
            Ok(JobsResponse { jobs: jobs.into_iter().filter_map(|detail| detail.entry).collect() })
        })
        .await
    }

    async fn show(&self, request: Request<ShowRequest>) -> RpcResult<JobDetail> {
        self.authenticate_operator(&request)?;
        if let &ShowRequest { job, after_version: Some(seen_version), .. } = request.get_ref() {
            self.0.queue.wait_for_change(job, seen_version).await;
        }
        self.run_as_operator(request, |coordinator, request, operator| {
            coordinator.queue.get_job_detail(request.job, request.from_step, operator)
        })
        .await
    }

    async fn cancel(&self, request: Request<CancelRequest>) -> RpcResult<JobEntry> {
        self.run_as_operator(request, |coordinator, CancelRequest { job }, operator| {
            coordinator.queue.cancel_job(job, operator)?;
            get_job_entry(coordinator, job, operator)
        })
        .await
    }

    async fn fetch(&self, request: Request<FetchRequest>) -> RpcResult<FetchResponse> {
        self.run_as_operator(request, |coordinator, FetchRequest { job, file, part }, operator| {
            Ok(FetchResponse { compressed: coordinator.store.fetch_part(job, &file, part, operator)?.into() })
        })
        .await
    }

    async fn discard(&self, request: Request<DiscardRequest>) -> RpcResult<JobEntry> {
        self.run_as_operator(request, |coordinator, DiscardRequest { job }, operator| {
            coordinator.queue.discard_result(job, operator)?;
            get_job_entry(coordinator, job, operator)
        })
        .await
    }

    async fn forget(&self, request: Request<ForgetRequest>) -> RpcResult<ForgetResponse> {
        let operator = self.authenticate_operator(&request)?.name;
        let entry = self.0.forget_vehicles(request.into_inner(), operator).await;
        to_rpc_result(entry.map(|entry| ForgetResponse { entry }))
    }

    async fn erasures(&self, request: Request<ErasuresRequest>) -> RpcResult<ErasuresResponse> {
        self.run_as_operator(request, |coordinator, _, _| {
            Ok(ErasuresResponse { erasures: coordinator.store.list_erasures()? })
        })
        .await
    }

    async fn login(&self, request: Request<LoginRequest>) -> RpcResult<LoginResponse> {
        let operator = self.authenticate_operator(&request)?;
        let &LoginRequest { token, ttl_seconds } = request.get_ref();
        let console = self.0.console.as_ref().context("the coordinator runs with --console off");
        to_rpc_result(
            console
                .and_then(|console| console.issue_login(operator, token, Duration::from_secs(ttl_seconds))),
        )
    }
}

fn get_job_entry(coordinator: &Coordinator, job: u64, operator: &str) -> anyhow::Result<JobEntry> {
    Ok(coordinator.store.get_visible_job(job, operator)?.entry.unwrap_or_default())
}
