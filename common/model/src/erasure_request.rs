//! The bounds on one erasure in a cluster, which the coordinator and each site enforce.

use crate::redaction::Redactor;
use crate::vehicle::normalise_plate;
use crate::{Error, Result};

pub const MAX_ID_COUNT: usize = 20;
const MAX_ID_BYTES: usize = 128;

/// A shorter id may equal a word or a number of any reason by coincidence.
const MIN_DISTINCTIVE_ID_CHARS: usize = 4;

/// The error never contains an id.
pub fn validate_erasure_request(raw_ids: &[String], reason: &str) -> Result<()> {
    let is_invalid = |raw_id: &String| !(1..=MAX_ID_BYTES).contains(&normalise_plate(raw_id).len());
    let is_in_reason = |raw_id: &String| {
        raw_id.chars().count() >= MIN_DISTINCTIVE_ID_CHARS
            && Redactor::new(std::slice::from_ref(raw_id), []).has_match(reason)
    };
    let message = if !(1..=MAX_ID_COUNT).contains(&raw_ids.len()) {
        format!("an erasure takes 1 to {MAX_ID_COUNT} ids, not {}", raw_ids.len())
    } else if raw_ids.iter().any(is_invalid) {
        format!("a vehicle's id must have 1 to {MAX_ID_BYTES} bytes")
    } else if reason.trim().is_empty() {
        "an erasure needs a reason, but --reason is blank".into()
    } else if raw_ids.iter().any(is_in_reason) {
        "--reason is logged, so it must not contain an id that is erased".into()
    } else {
        return Ok(());
    };
    Err(Error::Invalid(message))
}
