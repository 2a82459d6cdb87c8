//! The content of `summary.json`.

use std::collections::BTreeMap;

use myrmex_engine::{InferredParameter, StageOutput};
use myrmex_model::coverage::Coverage;
use myrmex_model::pseudonym_epoch::PseudonymEpoch;
use myrmex_model::record_filter::RecordFilter;
use myrmex_model::vehicle_list::SEALED_VEHICLES_KEY;
use serde::Serialize;
use serde_json::{Map, Value};

#[derive(Serialize)]
pub struct Summary {
    pub stage: &'static str,
    /// The job number, on a cluster.
    pub job: Option<u64>,
    pub params: Value,
    pub inferred: Vec<InferredParameter>,
    #[serde(rename = "scope")]
    pub filter: RecordFilter,
    /// Number of stored records that `filter` selects.
    pub records: u64,
    pub duplicates: u64,
    pub rejected: u64,
    pub rejected_by_reason: BTreeMap<String, u64>,
    /// Number of rounds of all phases, excluding reveals.
    pub rounds: u32,
    /// Whether every site took part to the end.
    pub complete: bool,
    /// The omitted sites, as a map from name to reason.
    pub missing: BTreeMap<String, String>,
    /// Whether vehicle ids are pseudonyms.
    pub pseudonyms: bool,
    /// The fingerprint of the pseudonym key.
    pub key: Option<String>,
    /// The epoch of the pseudonyms, on a cluster.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pseudonym_epoch: Option<u32>,
    #[serde(rename = "headlines")]
    pub summary_lines: Vec<String>,
    #[serde(rename = "advice")]
    pub hints: Vec<String>,
    /// Notes from ingest, and on pseudonyms.
    pub notes: Vec<String>,
    #[serde(rename = "figures")]
    pub metrics: Map<String, Value>,
    pub sites: Vec<SiteSummary>,
    /// The files of this result.
    pub files: Vec<String>,
}

#[derive(Serialize)]
pub struct SiteSummary {
    pub name: String,
    /// Measured on the connection.
    pub bytes_sent: u64,
    /// Real ids and evidence rows; not part of `bytes_sent`.
    pub bytes_revealed: u64,
    /// The site's suppression threshold: the minimum vehicle count of an aggregate.
    pub min_vehicles: u32,
    #[serde(flatten)]
    pub coverage: Coverage,
}

/// Converts the long name of an option to its key in [`Summary::params`].
pub(super) fn option_to_param_key(option: &str) -> String {
    option.replace('-', "_")
}

/// Returns a warning if a job has continued the pseudonyms of an earlier `epoch`.
fn format_expiry_hint(epoch: PseudonymEpoch) -> Option<String> {
    let origin = match epoch {
        PseudonymEpoch::PERMANENT => "from before the upgrade".into(),
        _ if epoch == PseudonymEpoch::from_timestamp(jiff::Timestamp::now()) => return None,
        _ => format!("of {epoch}"),
    };
    Some(format!(
        "This result continues the pseudonyms {origin}, which by default expire 90 days after that."
    ))
}

impl Summary {
    pub(crate) fn new(
        stage: &'static str,
        mut params: Value,
        rounds: u32,
        sites: Vec<SiteSummary>,
        output: &StageOutput,
    ) -> Self {
        params.as_object_mut().map(|params| params.shift_remove(SEALED_VEHICLES_KEY));
        for InferredParameter { option, value, .. } in &output.inferred {
            params[option_to_param_key(option)] =
                value.parse().map_or_else(|_| value.as_str().into(), Value::Number);
        }
        let total = |count: fn(&Coverage) -> u64| sites.iter().map(|site| count(&site.coverage)).sum();
        let mut rejected_by_reason = BTreeMap::new();
        for (reason, rows) in sites.iter().flat_map(|site| &site.coverage.rejected_by_reason) {
            *rejected_by_reason.entry(reason.clone()).or_default() += rows;
        }
        Self {
            stage,
            job: None,
            params,
            inferred: output.inferred.clone(),
            filter: RecordFilter::default(),
            records: total(|coverage| coverage.records),
            duplicates: total(|coverage| coverage.duplicates),
            rejected: total(|coverage| coverage.rejected),
            rejected_by_reason,
            rounds,
            complete: true,
            missing: BTreeMap::new(),
            pseudonyms: false,
            key: None,
            pseudonym_epoch: None,
            summary_lines: output.summary_lines.clone(),
            hints: output.hints.clone(),
            notes: Vec::new(),
            metrics: output.metrics.clone(),
            sites,
            files: Vec::new(),
        }
    }

    /// Marks the result as partial, if any site is `missing`.
    pub(crate) fn with_missing_sites(mut self, missing: BTreeMap<String, String>) -> Self {
        if !missing.is_empty() {
            let sites: Vec<String> =
                missing.iter().map(|(site, reason)| format!("{site} ({reason})")).collect();
            self.hints.insert(0, format!("This result is partial. It lacks {}.", sites.join(", ")));
        }
        Self { complete: missing.is_empty(), missing, ..self }
    }

    pub(crate) fn with_job_number(mut self, job: u64) -> Self {
        let empty_sites: Vec<&str> =
            self.sites.iter().filter(|site| site.coverage.records == 0).map(|site| &*site.name).collect();
        if self.filter.selects_all_records() && !empty_sites.is_empty() {
            self.hints
                .push(format!("These sites hold no records, and added nothing: {}.", empty_sites.join(", ")));
        }
        if self.pseudonyms {
            self.notes.push(format!(
                "Vehicles stand under pseudonyms. Where the sites allow it, `myrmex reveal {job}` gets their real ids and records."
            ));
            self.hints.extend(self.pseudonym_epoch.map(PseudonymEpoch).and_then(format_expiry_hint));
        }
        Self { job: Some(job), ..self }
    }
}
