//! The phase that reveals the text of misread plates. A reveal by pseudonym cannot find the reads that were
//! corrected.

use std::collections::BTreeMap;

use super::correction::CorrectionPhase;
use super::misreads::Misread;
use myrmex_engine::{Disclosure, Job, Partition, Partitioning, Phase};
use myrmex_model::Result;
use myrmex_model::vehicle::{Pseudonym, normalise_plate};

pub struct RawPlatePhase;

impl RawPlatePhase {
    /// Returns the normalized text of each misread, or an empty map if the sites' policy forbids disclosing
    /// records.
    pub fn request_raw_plates(
        misreads: &[Misread],
        job: &mut Job<'_>,
    ) -> Result<BTreeMap<Pseudonym, String>> {
        let mut reads: Vec<Pseudonym> = misreads.iter().map(|misread| misread.read).collect();
        reads.sort_unstable();
        if reads.is_empty() || !job.allows_disclosure(Self::DISCLOSURE) {
            Ok(BTreeMap::new())
        } else {
            job.run_round::<Self>(&reads)
        }
    }
}

impl Phase for RawPlatePhase {
    const NAME: &str = "spellings";
    const DISCLOSURE: Disclosure = Disclosure::Records;
    /// Sorted.
    type Broadcast = Vec<Pseudonym>;
    type Partial = BTreeMap<Pseudonym, String>;
    type State = ();

    fn get_partitioning(_: &Vec<Pseudonym>) -> Partitioning {
        Partitioning::Unpartitioned
    }

    fn get_audited_vehicles(reads: &Vec<Pseudonym>) -> Vec<Pseudonym> {
        reads.clone()
    }

    fn map(reads: &Vec<Pseudonym>, partition: &Partition<'_>, (): &mut ()) -> Result<Self::Partial> {
        let mut raw_plates = BTreeMap::new();
        for state in partition.get_phase_states::<CorrectionPhase>() {
            for candidate in
                state.candidates.iter().filter(|candidate| reads.binary_search(&candidate.read).is_ok())
            {
                raw_plates.insert(
                    candidate.read,
                    normalise_plate(&partition.get_plate(&state.passes[candidate.pass_range.start].0).read),
                );
            }
        }
        Ok(raw_plates)
    }

    fn combine(into: &mut Self::Partial, mut other: Self::Partial) {
        into.append(&mut other);
    }
}
