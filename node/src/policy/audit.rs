//! The events of jobs and of the shard in the site's audit log.

use std::path::Path;

use anyhow::Result;
use myrmex_model::pseudonym_epoch::PseudonymEpoch;
use myrmex_model::vehicle_list::SEALED_VEHICLES_KEY;
use myrmex_proto::JobSpec;
use myrmex_support::audit_log;
use serde_json::{Value, json};

/// Returns once the line is synced to disk. On an error, the caller must send no data.
pub fn append_event(data_directory: &Path, event: &str, job: &JobSpec, details: Value) -> Result<()> {
    let mut entry = json!({
        "job": job.number,
        "job_id": job.id,
        "stage": job.stage,
        "operator": job.operator,
        "reason": Some(&job.reason).filter(|reason| !reason.is_empty()),
    });
    if let (Value::Object(entry), Value::Object(details)) = (&mut entry, details) {
        entry.extend(details);
    }
    audit_log::append_event(data_directory, event, entry)
}

/// Returns the details of the event `opened`. They omit sealed ids, in which an erasure could mask nothing.
pub fn describe_opened_job(job: &JobSpec, min_vehicles: u32, epoch: PseudonymEpoch) -> Value {
    let [mut params, filter] =
        [&job.params, &job.filter].map(|json| serde_json::from_str::<Value>(json).unwrap_or_default());
    params.as_object_mut().map(|params| params.shift_remove(SEALED_VEHICLES_KEY));
    json!({ "params": params, "scope": filter, "min_vehicles": min_vehicles, "pseudonym_epoch": epoch.0 })
}

/// Appends an event of the shard, such as an erasure. `details` must hold no vehicle id.
pub fn append_shard_event(data_directory: &Path, event: &str, details: Value) -> Result<()> {
    audit_log::append_event(data_directory, event, details)
}
