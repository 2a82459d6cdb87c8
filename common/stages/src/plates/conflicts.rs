//! The conflicts among the clone candidates' reads: two reads of one plate that are too far apart for the time
//! between them. Clones and clock skew both cause them.

use std::collections::BTreeMap;

use super::candidate_reads::ReadsBySite;
use super::conflict_rule::{ConflictRule, Violation};
use super::read_request::CandidateRead;
use crate::shared::global_catalog::{GlobalCatalog, get_checked};
use myrmex_model::Result;
use myrmex_model::time::{Duration, HOUR, SECOND};
use myrmex_model::vehicle::Pseudonym;

/// Conflicts within this time of each other count as one occasion.
pub const OCCASION_GAP: Duration = HOUR;

/// The maximum number of later reads that one read is compared with.
const MAX_COMPARED_READS: usize = 64;

#[derive(Clone, Copy)]
pub struct Conflict {
    pub reads: [CandidateRead; 2],
    /// The reads' indexes in [`VehicleConflicts::reads`].
    pub indexes: [usize; 2],
    pub sites: [usize; 2],
    pub metres: Option<f64>,
    pub violation: Violation,
}

impl Conflict {
    pub fn get_checkpoints(&self) -> [u32; 2] {
        self.reads.map(|read| read.checkpoint)
    }

    pub fn get_gap_seconds(&self) -> u64 {
        ((self.reads[1].instant - self.reads[0].instant) / SECOND).unsigned_abs()
    }
}

/// Returns the checkpoints that all `conflicts` involve.
pub fn find_common_checkpoints(conflicts: &[Conflict]) -> impl Iterator<Item = u32> {
    let first = conflicts.first().into_iter().flat_map(Conflict::get_checkpoints);
    first
        .filter(|checkpoint| conflicts.iter().all(|conflict| conflict.get_checkpoints().contains(checkpoint)))
}

pub struct VehicleConflicts {
    /// The reliable reads, sorted by time, with global checkpoint indexes.
    pub reads: Vec<CandidateRead>,
    /// Sorted by their indexes.
    pub conflicts: Vec<Conflict>,
}

impl VehicleConflicts {
    /// `reads` are pairs of a read and its site's index.
    fn new(rule: &ConflictRule<'_>, mut reads: Vec<(CandidateRead, usize)>) -> Self {
        reads.sort_unstable();
        let reliable_reads = rule.filter_reliable_reads(&reads, |(read, _)| (read.checkpoint, read.instant));
        let (reads, sites): (Vec<CandidateRead>, Vec<usize>) = reliable_reads.copied().unzip();
        let check_pair = |indexes: [usize; 2]| {
            let [a, b] = indexes.map(|index| reads[index]);
            let checkpoints = [a.checkpoint, b.checkpoint];
            let violation = rule.check_transition(checkpoints, b.instant - a.instant)?;
            let sites = indexes.map(|index| sites[index]);
            Some(Conflict { reads: [a, b], indexes, sites, metres: rule.get_metres(checkpoints), violation })
        };
        let list_pairs =
            |first: usize| (first + 1..reads.len()).take(MAX_COMPARED_READS).map(move |later| [first, later]);
        let conflicts = (0..reads.len()).flat_map(list_pairs).filter_map(check_pair).collect();
        Self { reads, conflicts }
    }

    pub fn has_severe_conflict(&self) -> bool {
        self.conflicts.iter().any(|conflict| conflict.violation.is_severe())
    }

    /// Returns whether the reads at two indexes, in either order, conflict.
    pub fn has_conflict(&self, a: usize, b: usize) -> bool {
        self.conflicts.binary_search_by_key(&[a.min(b), a.max(b)], |conflict| conflict.indexes).is_ok()
    }
}

/// Has an entry for each candidate of which a read was received.
pub type ConflictSet = BTreeMap<Pseudonym, VehicleConflicts>;

pub fn find_conflicts(
    rule: &ConflictRule<'_>,
    catalog: &GlobalCatalog,
    candidate_reads: ReadsBySite,
) -> Result<ConflictSet> {
    let mut by_vehicle = BTreeMap::<Pseudonym, Vec<(CandidateRead, usize)>>::new();
    for (site_name, site_reads) in candidate_reads {
        let site = catalog.get_site_index(&site_name)?;
        for (vehicle, reads) in site_reads {
            for read in reads.into_iter().filter(|read| read.instant.as_millis().unsigned_abs() < 1 << 60) {
                let checkpoint =
                    get_checked("checkpoint", &catalog.sites[site].checkpoints, read.checkpoint)?;
                by_vehicle.entry(vehicle).or_default().push((CandidateRead { checkpoint, ..read }, site));
            }
        }
    }
    Ok(by_vehicle.into_iter().map(|(vehicle, reads)| (vehicle, VehicleConflicts::new(rule, reads))).collect())
}
