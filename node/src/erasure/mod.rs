//! Erases vehicles from a site's data directory, for `myrmex-node forget` and for the cluster's `forget`.

pub(crate) mod history;
pub(crate) mod misreads;

use std::path::Path;

use anyhow::Result;
use jiff::Timestamp;
use myrmex_model::pseudonym_epoch::PseudonymEpoch;
use myrmex_model::redaction::Redactor;
use myrmex_model::vehicle::{Pseudonym, PseudonymKey};
use myrmex_storage::ErasureCounts;
use myrmex_support::audit_log;
use serde_json::{Value, json};

/// The ids that an operator gave, and the misread spellings of them.
pub(crate) struct ErasureTargets<'a> {
    pub ids: &'a [String],
    pub misreads: &'a [String],
}

impl ErasureTargets<'_> {
    pub fn list_spellings(&self) -> Vec<String> {
        [self.ids, self.misreads].concat()
    }

    /// Masks the vehicles in the earlier lines of the audit log. Returns their pseudonyms in all epochs, which
    /// requires `key`.
    pub fn mask_audit_log(
        &self,
        data_directory: &Path,
        key: Option<&PseudonymKey>,
    ) -> Result<Vec<Pseudonym>> {
        // The misreads of an earlier erasure of these ids can no longer be attributed, but are still blocked.
        let similar: Vec<String> = self.ids.iter().flat_map(|id| misreads::list_substitutions(id)).collect();
        let mut spellings = self.list_spellings();
        spellings.extend(myrmex_storage::select_forgotten_ids(data_directory, similar)?);
        spellings.sort_unstable();
        spellings.dedup();
        let mut pseudonyms = Vec::new();
        for epoch in PseudonymEpoch::iter_usable(Timestamp::now()) {
            if let Some(key) = key.map(|key| key.derive_epoch_key(epoch)) {
                pseudonyms.extend(spellings.iter().map(|spelling| key.pseudonymise_plate(spelling).vehicle));
            }
        }
        // Sorting hides which pseudonyms belong to one spelling or epoch.
        pseudonyms.sort_unstable();
        audit_log::mask_vehicles(data_directory, &Redactor::new(&spellings, pseudonyms.iter().copied()))?;
        Ok(pseudonyms)
    }

    /// Returns the fields of the audit line, which identify no vehicle.
    pub fn build_audit_details(&self, counts: &ErasureCounts) -> Value {
        json!({
            "vehicles": self.ids.len(),
            "misreads": self.misreads.len(),
            "records": counts.record_count,
            "rejected_rows": counts.rejected_row_count,
        })
    }
}
