//! Moves a chain of `--since` jobs to the current pseudonym epoch, before the sites refuse its own.
//!
//! A comparison needs the pseudonyms of its baseline, and no site translates pseudonyms between epochs. A job
//! that compared in an earlier epoch is therefore followed by its *renewal*: the same job in the current epoch,
//! without a comparison. The next job of the chain compares with the renewal.

use anyhow::Result;
use jiff::Timestamp;
use myrmex_model::pseudonym_epoch::PseudonymEpoch;
use myrmex_proto::{JobDetail, JobState, SubmitRequest};
use serde_json::{Map, Value};

use crate::store::{Store, is_reveal};

fn format_renewal_id(request: &SubmitRequest) -> String {
    format!("{}-renewal", request.id)
}

/// Queues the renewal of `job`, if it needs one. A reveal is never repeated.
pub(super) fn queue_renewal(store: &Store, job: u64) -> Result<()> {
    let JobDetail { entry: Some(entry), request: Some(request), .. } = store.get_job(job)? else {
        return Ok(());
    };
    let pseudonym_epoch = PseudonymEpoch::from_timestamp(Timestamp::now()).0;
    let is_chained = request.since.is_some() && request.pseudonyms_of.is_none() && !is_reveal(&request);
    if !is_chained || entry.state() != JobState::Done || request.pseudonym_epoch >= pseudonym_epoch {
        return Ok(());
    }
    let mut options: Map<String, Value> = serde_json::from_str(request.options.as_deref().unwrap_or("{}"))?;
    options.shift_remove("since");
    let renewal = SubmitRequest {
        id: format_renewal_id(&request),
        since: None,
        options: Some(Value::Object(options).to_string()),
        pseudonym_epoch,
        ..request
    };
    let renewal = store.insert_job(&renewal, &entry.operator)?;
    tracing::info!(job = renewal, renews = job, "job submitted");
    Ok(())
}

/// Replaces the baseline of `request` by its renewal, if that has a complete result.
pub(super) fn prefer_renewed_baseline(store: &Store, request: &mut SubmitRequest) -> Result<()> {
    let Some(baseline) = request.since.filter(|_| request.pseudonyms_of.is_none()) else { return Ok(()) };
    let renewal_id = format_renewal_id(&store.get_job(baseline)?.request.unwrap_or_default());
    if let Some(renewal) = store.find_job_by_id(&renewal_id)? {
        let JobDetail { entry, files, .. } = store.get_job(renewal)?;
        if entry.unwrap_or_default().state() == JobState::Done && !files.is_empty() {
            request.since = Some(renewal);
        }
    }
    Ok(())
}
