//! Finds the misread spellings of vehicles, with the registry's misread source.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use myrmex_engine::{Disclosure, MisreadPair, PrivacyLimits, Registry};
use myrmex_model::record_filter::RecordFilter;
use myrmex_model::vehicle::{PseudonymKey, normalise_plate};
use myrmex_storage::spill_buffer::SpillSettings;
use myrmex_storage::{Snapshot, is_shard};
use myrmex_support::keyfile::LOCAL_KEY;

use crate::execution::{Worker, WorkerExecutor, WorkerSettings};

/// Returns the normalized spellings that have an ASCII letter or digit in place of one character of `raw_id`.
/// They include every misread under the default confusable characters.
pub fn list_substitutions(raw_id: &str) -> Vec<String> {
    let id = normalise_plate(raw_id);
    let mut spellings = Vec::new();
    for (offset, original) in id.char_indices() {
        let (prefix, suffix) = (&id[..offset], &id[offset + original.len_utf8()..]);
        let substitutes = ('0'..='9').chain('A'..='Z').filter(|&substitute| substitute != original);
        spellings.extend(substitutes.map(|substitute| format!("{prefix}{substitute}{suffix}")));
    }
    spellings
}

/// Returns the spellings that `pairs`, which are pseudonyms under `key`, attribute to one of `raw_ids`. A
/// forged pair can name no spelling that differs in more than one character.
pub fn select_misreads(raw_ids: &[String], pairs: &[MisreadPair], key: &PseudonymKey) -> Vec<String> {
    let mut misreads = BTreeSet::new();
    for raw_id in raw_ids {
        let vehicle = key.pseudonymise_plate(raw_id).vehicle;
        let reads =
            BTreeSet::from_iter(pairs.iter().filter(|pair| pair.vehicle == vehicle).map(|pair| pair.read));
        let spellings = list_substitutions(raw_id).into_iter();
        misreads
            .extend(spellings.filter(|spelling| reads.contains(&key.pseudonymise_plate(spelling).vehicle)));
    }
    misreads.into_iter().collect()
}

pub fn has_passes(data_directory: &Path) -> Result<bool> {
    let manifest =
        is_shard(data_directory).then(|| myrmex_storage::read_manifest(data_directory)).transpose()?;
    Ok(manifest.is_some_and(|manifest| !manifest.chunks.is_empty() && !manifest.header.kind.is_fixes()))
}

/// Returns the misreads of `raw_ids` that the shard's own passes show. Nothing leaves the process.
pub fn find_local_misreads(
    data_directory: &Path,
    raw_ids: &[String],
    registry: &Registry,
    spill: SpillSettings,
) -> Result<Vec<String>> {
    let Some(source) = registry.get_misread_source() else { return Ok(Vec::new()) };
    if !has_passes(data_directory)? {
        return Ok(Vec::new());
    }
    let find_pairs = || {
        let settings = WorkerSettings {
            key: LOCAL_KEY,
            min_vehicles: 1,
            limits: PrivacyLimits::UNRESTRICTED,
            read_budget: Arc::default(),
            job_salt: 0,
            spill,
        };
        let snapshot = Snapshot::open(data_directory)?;
        let worker = Worker::open("site", snapshot, &RecordFilter::default(), settings, &|_| Ok(()))?;
        if worker.coverage().records == 0 {
            return Ok(Vec::new());
        }
        let stage = registry.get_stage(source.stage)?;
        let executor = WorkerExecutor {
            worker,
            registry,
            max_disclosure: Disclosure::VehicleSummaries,
            on_round: &mut |_, _, _| Ok(()),
        };
        let output = executor.run_stage(stage, &stage.parse(&[])?)?;
        anyhow::Ok((source.read_pairs)(&output)?)
    };
    let pairs = find_pairs().context("cannot search for misreads, so nothing was deleted")?;
    Ok(select_misreads(raw_ids, &pairs, &LOCAL_KEY))
}
