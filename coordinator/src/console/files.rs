//! Serves a result's files and the data of its report.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::http::header::{CONTENT_DISPOSITION, CONTENT_TYPE};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use futures_util::stream;
use myrmex_proto::Member;
use serde_json::{Value, json};

use super::api_error::{ApiError, ApiResult};
use super::state::{Console, ConsoleState, DownloadTicket};
use crate::jobs::JobQueue;
use crate::result::REPORT_FILE;
use crate::store::WithheldError;

const TICKET_LIFETIME: Duration = Duration::from_secs(60);

impl Console {
    async fn require_file(&self, job: u64, name: &str, operator: &Member) -> ApiResult<()> {
        let detail = self.get_job(job, u32::MAX, operator).await?;
        if detail.withheld {
            return Err(ApiError::new(StatusCode::FORBIDDEN, WithheldError(job).to_string()));
        }
        let has_file = detail.files.iter().any(|file| file == name);
        has_file
            .then_some(())
            .ok_or_else(|| ApiError::new(StatusCode::NOT_FOUND, format!("job {job} has no file {name}")))
    }

    async fn stream_attachment(&self, job: u64, name: String, operator: Member) -> ApiResult<Response> {
        // After this check `name` is a file name chosen by a stage, and is safe in a header.
        self.require_file(job, &name, &operator).await?;
        let headers = [
            (CONTENT_TYPE, "application/octet-stream".to_owned()),
            (CONTENT_DISPOSITION, format!("attachment; filename=\"{name}\"")),
        ];
        let queue = self.queue.clone();
        let parts = stream::try_unfold(0, move |part| {
            read_decompressed_part(queue.clone(), job, name.clone(), part, operator.name.clone())
        });
        Ok((headers, Body::from_stream(parts)).into_response())
    }
}

/// Returns the decompressed part and the next part index, or `None` past the end of the file.
async fn read_decompressed_part(
    queue: Arc<JobQueue>,
    job: u64,
    name: String,
    part: u32,
    operator: String,
) -> anyhow::Result<Option<(Vec<u8>, u32)>> {
    queue
        .run_blocking(move |queue| match &queue.store.fetch_part(job, &name, part, &operator)?[..] {
            [] => Ok(None),
            compressed => Ok(Some((zstd::decode_all(compressed)?, part + 1))),
        })
        .await
}

pub async fn download_file(
    State(console): ConsoleState,
    Extension(operator): Extension<Member>,
    Path((job, name)): Path<(u64, String)>,
) -> ApiResult<Response> {
    console.stream_attachment(job, name, operator).await
}

pub async fn issue_ticket(
    State(console): ConsoleState,
    Extension(operator): Extension<Member>,
    Path((job, name)): Path<(u64, String)>,
) -> ApiResult<Json<Value>> {
    console.require_file(job, &name, &operator).await?;
    let ticket = console.tickets.issue_secret(DownloadTicket { operator, job, name }, TICKET_LIFETIME)?;
    Ok(Json(json!({ "url": format!("/api/tickets/{ticket}") })))
}

pub async fn redeem_ticket(State(console): ConsoleState, Path(ticket): Path<String>) -> ApiResult<Response> {
    let ticket =
        console.tickets.consume_secret(&ticket).filter(|ticket| console.is_operator(&ticket.operator));
    let DownloadTicket { operator, job, name } = ticket.ok_or_else(|| {
        ApiError::new(StatusCode::UNAUTHORIZED, "this ticket has been used, or has expired")
    })?;
    console.stream_attachment(job, name, operator).await
}

pub async fn get_report_data(
    State(console): ConsoleState,
    Extension(operator): Extension<Member>,
    Path(job): Path<u64>,
) -> ApiResult<Response> {
    console.require_file(job, REPORT_FILE, &operator).await?;
    let data = console.queue.run_blocking(move |queue| queue.store.fetch_report_data(job, &operator.name));
    let data = data.await.map_err(ApiError::map_with_status(StatusCode::NOT_FOUND))?;
    Ok(([(CONTENT_TYPE, "application/json")], data).into_response())
}
