//! The phase that finds the vehicle of a `--vehicle` option. It runs after plate correction, so that a misread
//! leads to the vehicle that it is attributed to.

use std::collections::BTreeMap;

use foldhash::HashSet;

use myrmex_engine::{Disclosure, Job, Partition, Partitioning, Phase};
use myrmex_model::record::Pass;
use myrmex_model::vehicle::{Pseudonym, normalise_plate};
use myrmex_model::{Error, Result};

/// Sites can disagree on whether an id is a misread. A site sees only part of the evidence, so the id is a vehicle
/// of its own only if it has more than this many uncorrected passes for each corrected one.
const MAX_UNCORRECTED_RATIO: u64 = 2;

#[derive(Clone, Copy)]
pub struct ResolvedVehicle {
    pub vehicle: Pseudonym,
    /// Whether the given id is a misread of `vehicle`.
    pub is_corrected: bool,
}

impl ResolvedVehicle {
    /// `id` is a plate in any spelling, or a pseudonym.
    pub fn look_up_id(id: &str, job: &mut Job<'_>) -> Result<Self> {
        let candidates = job.run_round::<VehicleLookupPhase>(&id.to_owned())?.into_iter();
        let best = candidates.max_by_key(|&((_, is_corrected), pass_count)| {
            (pass_count.saturating_mul(if is_corrected { MAX_UNCORRECTED_RATIO } else { 1 }), is_corrected)
        });
        best.map(|((vehicle, is_corrected), _)| Self { vehicle, is_corrected }).ok_or_else(|| {
            Error::Invalid(format!(
                "no site has a record of {id}: check its spelling, and --from, --to, --area and --checkpoints"
            ))
        })
    }

    pub fn format_hint(self) -> Option<String> {
        self.is_corrected.then(|| {
            "The id of --vehicle is a misread, so the result is about the vehicle that it was corrected to.".into()
        })
    }
}

pub struct VehicleLookupPhase;

impl Phase for VehicleLookupPhase {
    const NAME: &str = "lookup";
    const DISCLOSURE: Disclosure = Disclosure::Records;
    type Broadcast = String;
    /// The number of passes read as the id, by their vehicle and whether they were corrected. It is 0 for fixes.
    type Partial = BTreeMap<(Pseudonym, bool), u64>;
    type State = ();

    fn get_partitioning(_: &String) -> Partitioning {
        Partitioning::ByVehicle { by_instant: false }
    }

    fn get_audited_vehicles(id: &String) -> Vec<Pseudonym> {
        id.parse().into_iter().collect()
    }

    fn map(id: &String, partition: &Partition<'_>, (): &mut ()) -> Result<Self::Partial> {
        let normalised_id = normalise_plate(id);
        let pseudonym = id.parse().ok();
        let mut pass_counts = Self::Partial::new();
        let mut plate_indexes = HashSet::default();
        for (index, plate) in partition.iter_plates() {
            if Some(plate.read_pseudonym) == pseudonym || normalise_plate(&plate.read) == normalised_id {
                pass_counts.insert((plate.vehicle, plate.is_misread), 0);
                plate_indexes.insert(index);
            }
        }
        if !plate_indexes.is_empty() && !partition.site.kind.is_fixes() {
            partition.scan_unordered(|passes: &[Pass]| {
                for pass in passes.iter().filter(|pass| plate_indexes.contains(&pass.plate)) {
                    let plate = partition.get_plate(pass);
                    *pass_counts.entry((plate.vehicle, plate.is_misread)).or_default() += 1;
                }
            })?;
        }
        Ok(pass_counts)
    }

    fn combine(into: &mut Self::Partial, other: Self::Partial) {
        for (candidate, pass_count) in other {
            let sum = into.entry(candidate).or_default();
            *sum = sum.saturating_add(pass_count);
        }
    }
}
