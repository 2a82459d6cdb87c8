//! Handles the tasks that are about named vehicles and belong to no stage: lookups and erasures.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use myrmex_engine::{Disclosure, MisreadPair, Registry};
use myrmex_model::codec;
use myrmex_model::erasure_request::validate_erasure_request;
use myrmex_model::redaction::Redactor;
use myrmex_model::vehicle::{Pseudonym, PseudonymKey};
use myrmex_model::vehicle_list::MAX_VEHICLE_COUNT;
use myrmex_proto::{JobSpec, SealedErasure, VehicleAction, VehicleReport, VehicleRequest};
use myrmex_storage::spill_buffer::SpillSettings;
use myrmex_storage::{ErasureCounts, is_shard};
use serde_json::json;

use crate::erasure::{ErasureTargets, history, misreads};
use crate::policy::{Policy, audit, pseudonym_lifetime};
use crate::sealed_ids;

pub(super) struct VehicleTask<'a> {
    pub data_directory: &'a Path,
    pub registry: &'a Registry,
    pub key: Option<&'a PseudonymKey>,
    pub spill: SpillSettings,
    pub job: &'a JobSpec,
    pub request: &'a VehicleRequest,
    /// The encoded [`MisreadPair`]s of the cluster. Without them, an erasure searches the site's own passes.
    pub misread_pairs: Option<&'a [u8]>,
}

impl VehicleTask<'_> {
    /// `end_job` is called before an erasure. The erasure holds the returned guard, which must exclude jobs
    /// and other erasures.
    pub fn execute<Guard>(&self, end_job: impl FnOnce() -> Guard) -> Result<VehicleReport> {
        let read_policy = || Policy::read_from_directory(self.data_directory, self.registry);
        let report = read_policy().and_then(|policy| match self.request.action() {
            VehicleAction::LookUp => self.look_up_pseudonyms(&policy, 1),
            VehicleAction::Seal => self.seal_job_ids(&policy),
            VehicleAction::Check => self.check_ids(&policy),
            VehicleAction::Erase => self.erase_vehicles(&policy, end_job),
            VehicleAction::ListErasures => Ok(VehicleReport {
                erasures: history::read_erasures(self.data_directory)?,
                ..VehicleReport::default()
            }),
        });
        report.inspect_err(|error| {
            // The request is refused even if the audit log cannot be written.
            let _ = self.write_audit_event("refused", json!({ "why": format!("{error:#}") }));
        })
    }

    fn write_audit_event(&self, event: &str, details: serde_json::Value) -> Result<()> {
        let reason = Redactor::new(&self.request.ids, []).mask_text(&self.job.reason);
        audit::append_event(self.data_directory, event, &JobSpec { reason, ..self.job.clone() }, details)
    }

    fn derive_job_key(&self, policy: &Policy) -> Result<PseudonymKey> {
        let key = self.key.context("it has no pseudonym key: start its node with --pseudonym-key")?;
        Ok(key.derive_epoch_key(pseudonym_lifetime::authorize_epoch(
            self.job,
            policy,
            Some(self.data_directory),
        )?))
    }

    /// An id that is a pseudonym stays as it is.
    fn look_up_pseudonyms(&self, policy: &Policy, max_id_count: usize) -> Result<VehicleReport> {
        policy.check_stage(&self.job.stage, self.registry)?;
        policy.check_disclosure(Disclosure::Records)?;
        ensure!(!self.job.reason.trim().is_empty(), "a reveal needs a reason");
        let id_count = self.request.ids.len();
        ensure!(
            (1..=max_id_count).contains(&id_count),
            "a lookup takes from 1 to {max_id_count} ids, not {id_count}"
        );
        let key = self.derive_job_key(policy)?;
        let convert_id = |id: &String| id.parse().unwrap_or_else(|_| key.pseudonymise_plate(id).vehicle);
        let pseudonyms: Vec<Pseudonym> = self.request.ids.iter().map(convert_id).collect();
        let vehicles = Vec::from_iter(pseudonyms.iter().map(Pseudonym::to_string));
        self.write_audit_event("lookup", json!({ "vehicles": vehicles }))?;
        let pseudonyms = pseudonyms.into_iter().map(|pseudonym| pseudonym.0).collect();
        Ok(VehicleReport { pseudonyms, ..VehicleReport::default() })
    }

    fn seal_job_ids(&self, policy: &Policy) -> Result<VehicleReport> {
        let report = self.look_up_pseudonyms(policy, MAX_VEHICLE_COUNT)?;
        let key = self.derive_job_key(policy)?;
        let sealed = sealed_ids::seal_ids(&key, sealed_ids::JOB_CONTEXT, &self.request.ids)?;
        Ok(VehicleReport { sealed_ids: sealed.into(), ..report })
    }

    fn authorize_erasure(&self, policy: &Policy, ids: &[String]) -> Result<()> {
        ensure!(policy.forget, "its policy does not allow an erasure by the coordinator (forget = false)");
        Ok(validate_erasure_request(ids, &self.job.reason)?)
    }

    /// Changes nothing, and so discloses no pseudonym.
    fn check_ids(&self, policy: &Policy) -> Result<VehicleReport> {
        let ids = &self.request.ids;
        self.authorize_erasure(policy, ids)?;
        self.write_audit_event("forget-check", json!({ "vehicles": ids.len() }))?;
        let sealed = self.key.map(|key| sealed_ids::seal_ids(key, &self.job.id, ids)).transpose()?;
        Ok(VehicleReport {
            matches: myrmex_storage::match_vehicles(self.data_directory, ids)?,
            has_passes: misreads::has_passes(self.data_directory)?,
            sealed_ids: sealed.unwrap_or_default().into(),
            ..VehicleReport::default()
        })
    }

    /// Is idempotent, so that a lost response can be requested again.
    fn erase_vehicles<Guard>(
        &self,
        policy: &Policy,
        end_job: impl FnOnce() -> Guard,
    ) -> Result<VehicleReport> {
        let &Self { data_directory, key, job, request, .. } = self;
        let ids = &match &request.ids[..] {
            [] => sealed_ids::open_ids(key, &job.id, &request.sealed_ids)?,
            ids => ids.to_vec(),
        };
        self.authorize_erasure(policy, ids)?;
        let _guard = end_job();
        let misreads = &match self.misread_pairs {
            Some(encoded) => {
                let pairs: Vec<MisreadPair> = codec::decode(encoded)?;
                misreads::select_misreads(ids, &pairs, &self.derive_job_key(policy)?)
            }
            None => misreads::find_local_misreads(data_directory, ids, self.registry, self.spill.clone())?,
        };
        let targets = ErasureTargets { ids, misreads };
        let counts = if is_shard(data_directory) {
            myrmex_storage::forget_vehicles(data_directory, &targets.list_spellings(), true)?
        } else {
            ErasureCounts::default()
        };
        self.write_audit_event("forget", targets.build_audit_details(&counts))?;
        let pseudonyms = targets.mask_audit_log(data_directory, key)?;
        if !request.sealed_ids.is_empty() {
            let erasure = SealedErasure {
                id: job.id.clone(),
                operator: job.operator.clone(),
                vehicle_count: ids.len() as u32,
                sealed_ids: request.sealed_ids.clone(),
            };
            history::add_erasure(data_directory, erasure)?;
        }
        Ok(VehicleReport {
            pseudonyms: pseudonyms.into_iter().map(|pseudonym| pseudonym.0).collect(),
            matches: counts.matches.into_iter().take(ids.len()).collect(),
            record_count: counts.record_count,
            ..VehicleReport::default()
        })
    }
}
