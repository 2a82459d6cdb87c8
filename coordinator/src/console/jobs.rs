//! The API handlers that submit, list, follow and cancel jobs.

use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use axum::{Extension, Json};
use myrmex_proto::{JobDetail, Member};
use serde::Deserialize;
use serde_json::{Value, json};

use super::api_error::{ApiError, ApiResult};
use super::form::JobForm;
use super::state::{Console, ConsoleState};
use crate::jobs::JobQueue;
use crate::jobs::options::job_to_json;

impl Console {
    pub(super) async fn get_job(&self, job: u64, from_step: u32, operator: &Member) -> ApiResult<JobDetail> {
        let operator = operator.name.clone();
        self.queue
            .run_blocking(move |queue| queue.get_job_detail(job, from_step, &operator))
            .await
            .map_err(ApiError::map_with_status(StatusCode::NOT_FOUND))
    }

    async fn describe_job(&self, job: u64, from_step: u32, operator: &Member) -> ApiResult<Json<Value>> {
        let detail = self.get_job(job, from_step, operator).await?;
        let version = detail.version;
        let mut job = job_to_json(detail)?;
        job["version"] = version.into();
        Ok(Json(job))
    }

    /// Applies `change` and returns the updated job, or status 409 if the job's state does not allow it.
    async fn update_job(
        &self,
        job: u64,
        operator: Member,
        change: fn(&JobQueue, u64, &str) -> anyhow::Result<()>,
    ) -> ApiResult<Json<Value>> {
        self.get_job(job, u32::MAX, &operator).await?;
        let name = operator.name.clone();
        let changed = self.queue.run_blocking(move |queue| change(queue, job, &name)).await;
        changed.map_err(ApiError::map_with_status(StatusCode::CONFLICT))?;
        self.describe_job(job, 0, &operator).await
    }
}

/// Validates a form. Invalid options are reported in the body of a 200 response.
pub async fn validate_form(State(console): ConsoleState, Json(form): Json<JobForm>) -> Json<Value> {
    Json(
        form.parse(&console)
            .map_or_else(|rejection| json!(rejection), |(_, defaults)| json!({ "defaults": defaults })),
    )
}

pub async fn submit_job(
    State(console): ConsoleState,
    Extension(operator): Extension<Member>,
    Json(form): Json<JobForm>,
) -> ApiResult<(StatusCode, Json<Value>)> {
    let (request, _) = form.parse(&console)?;
    let job = console.queue.submit_job(request, operator.name.clone()).await;
    let job = job.map_err(ApiError::map_with_status(StatusCode::BAD_REQUEST))?;
    Ok((StatusCode::CREATED, console.describe_job(job, 0, &operator).await?))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ListQuery {
    last: Option<u32>,
}

pub async fn list_jobs(
    State(console): ConsoleState,
    Extension(operator): Extension<Member>,
    Query(ListQuery { last }): Query<ListQuery>,
) -> ApiResult<Json<Value>> {
    let jobs = console.queue.run_blocking(move |queue| {
        let jobs = queue.store.list_visible_jobs(last.unwrap_or(100), &operator.name)?.into_iter();
        jobs.map(job_to_json).collect::<anyhow::Result<Vec<_>>>()
    });
    let mut jobs = jobs.await?;
    for job in jobs.iter_mut().filter_map(Value::as_object_mut) {
        job.shift_remove("rounds");
        job.shift_remove("fetches");
    }
    Ok(Json(jobs.into()))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct FollowQuery {
    after: Option<u64>,
    #[serde(default)]
    from_step: u32,
}

pub async fn show_job(
    State(console): ConsoleState,
    Extension(operator): Extension<Member>,
    Path(job): Path<u64>,
    Query(FollowQuery { after, from_step }): Query<FollowQuery>,
) -> ApiResult<Json<Value>> {
    if let Some(version) = after {
        console.queue.wait_for_change(job, version).await;
    }
    console.describe_job(job, from_step, &operator).await
}

pub async fn cancel_job(
    State(console): ConsoleState,
    Extension(operator): Extension<Member>,
    Path(job): Path<u64>,
) -> ApiResult<Json<Value>> {
    console.update_job(job, operator, JobQueue::cancel_job).await
}

pub async fn discard_result(
    State(console): ConsoleState,
    Extension(operator): Extension<Member>,
    Path(job): Path<u64>,
) -> ApiResult<Json<Value>> {
    console.update_job(job, operator, JobQueue::discard_result).await
}
