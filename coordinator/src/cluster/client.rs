//! An operator's gRPC client for the coordinator. It retries across lost connections and restarts.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use myrmex_net::enrolment::Credentials;
use myrmex_net::format_error_chain;
use myrmex_net::identity::Identity;
use myrmex_net::transport::{Backoff, Dialer};
use myrmex_proto::operator_client::OperatorClient;
use myrmex_proto::{FetchRequest, JobDetail, JobState, Role, ShowRequest};
use tokio::time::Instant;
use tonic::transport::Channel;
use tonic::{Code, Response, Status};

use crate::driver::progress::ProgressDisplay;
use crate::jobs::has_ended;
use crate::result::{Destination, PublishedResult, StagedResult};
use crate::store::WithheldError;

/// Retry timeout before the first response. It covers the startup of a coordinator.
const INITIAL_RETRY_TIMEOUT: Duration = Duration::from_secs(3);

/// Retry timeout while following a job. It covers a restart of the coordinator.
pub const FOLLOW_RETRY_TIMEOUT: Duration = Duration::from_secs(300);

/// Status codes with which the coordinator rejects a request that it understood.
const NON_RETRYABLE_CODES: [Code; 5] = [
    Code::PermissionDenied,
    Code::FailedPrecondition,
    Code::AlreadyExists,
    Code::OutOfRange,
    Code::Unimplemented,
];

pub struct Client {
    data: PathBuf,
    dial: Dialer,
    channel: Option<Channel>,
    /// How long a failing call is retried.
    pub retry_timeout: Duration,
}

impl Client {
    pub fn new(data: &Path, dial: Dialer) -> Self {
        Self { data: data.to_owned(), dial, channel: None, retry_timeout: INITIAL_RETRY_TIMEOUT }
    }

    /// Opens a channel. The identity is reread on each call, since a restarted coordinator may have a new address.
    pub async fn connect(&self) -> Result<Channel> {
        let data = self.data.display();
        let identity = Identity::read_from_directory(&self.data)?.with_context(|| {
            format!("{data} is not the directory of a coordinator or an operator: start `myrmex serve` on it, or `myrmex join` with a token")
        })?;
        if identity.role != Role::Operator {
            bail!(Status::permission_denied(format!(
                "{data} is the directory of {} {}, not of an operator",
                identity.role.name(),
                identity.name
            )));
        }
        Credentials::new(&self.data, identity, self.dial.clone()).connect().await
    }

    /// Runs `call`, and retries transient errors until the retry timeout. `call` must be idempotent.
    pub async fn call_with_retry<T>(
        &mut self,
        call: impl AsyncFn(&mut OperatorClient<Channel>) -> Result<Response<T>, Status>,
    ) -> Result<T> {
        let started = Instant::now();
        let mut backoff = Backoff::default();
        loop {
            let attempt = async {
                let channel = match self.channel.take() {
                    Some(channel) => channel,
                    None => self.connect().await?,
                };
                // The history of a job with many rounds and sites exceeds the default message size.
                let response =
                    call(&mut OperatorClient::new(channel.clone()).max_decoding_message_size(256 << 20))
                        .await?;
                anyhow::Ok((channel, response))
            };
            match attempt.await {
                Ok((channel, response)) => {
                    self.channel = Some(channel);
                    return Ok(response.into_inner());
                }
                Err(error)
                    if error
                        .downcast_ref()
                        .is_some_and(|status: &Status| NON_RETRYABLE_CODES.contains(&status.code())) =>
                {
                    return Err(error);
                }
                Err(error) if started.elapsed() >= self.retry_timeout => {
                    return Err(anyhow!(format_error_chain(&error)));
                }
                Err(_) => backoff.sleep().await,
            }
        }
    }

    pub async fn get_job(&mut self, job: u64) -> Result<JobDetail> {
        self.call_with_retry(async |operator| {
            operator.show(ShowRequest { job, ..ShowRequest::default() }).await
        })
        .await
    }

    /// Displays the progress of `job` until it ends. Fails if the job has no result.
    pub async fn follow_job(&mut self, job: u64) -> Result<JobDetail> {
        let mut detail = self.get_job(job).await?;
        ensure!(!detail.withheld, WithheldError(job));
        let mut progress = ProgressDisplay::default();
        self.retry_timeout = FOLLOW_RETRY_TIMEOUT;
        while !has_ended(&detail) {
            let request = ShowRequest { job, after_version: Some(detail.version), from_step: progress.step };
            let disconnect_message = || {
                format!(
                    "lost the connection to the coordinator; job {job} resumes when the coordinator runs, and `myrmex fetch {job}` gets its result"
                )
            };
            detail = self
                .call_with_retry(async |operator| operator.show(request).await)
                .await
                .with_context(disconnect_message)?;
            progress.show_rounds(&detail.rounds);
        }
        let entry = detail.entry.clone().unwrap_or_default();
        ensure!(entry.state().has_result(), "job {job} has no result: {}", entry.message.unwrap_or_default());
        ensure!(!detail.files.is_empty(), "the result of job {job} has been discarded, or has expired");
        Ok(detail)
    }

    pub async fn download_file(&mut self, job: u64, name: &str, writer: &mut impl Write) -> Result<()> {
        for part in 0.. {
            let fetched = self
                .call_with_retry(async |operator| {
                    operator.fetch(FetchRequest { job, file: name.into(), part }).await
                })
                .await?;
            if fetched.compressed.is_empty() {
                break;
            }
            zstd::stream::copy_decode(&fetched.compressed[..], &mut *writer)?;
        }
        Ok(())
    }

    /// Downloads the result files of a finished job, and publishes them at `destination`.
    pub async fn fetch_result(
        &mut self,
        detail: JobDetail,
        destination: &Destination,
    ) -> Result<PublishedResult> {
        let entry = detail.entry.unwrap_or_default();
        for name in &detail.files {
            ensure!(
                Path::new(name).file_name().is_some_and(|file_name| file_name == name.as_str()),
                "result file name {name} is not a single path component"
            );
            self.download_file(
                entry.job,
                name,
                &mut File::create_new(destination.staging_path().join(name))?,
            )
            .await?;
        }
        destination.publish_result(StagedResult {
            files: detail.files,
            private_files: Vec::new(),
            terminal_summary: detail.terminal_summary,
            complete: entry.state() == JobState::Done,
        })
    }
}
