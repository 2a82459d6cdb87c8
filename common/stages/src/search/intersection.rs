//! Finds the vehicles that made all visits, by a token that identifies a vehicle within one search only.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::id_matcher::{IdMatcher, IdQuery};
use super::visit::{MAX_VISIT_COUNT, Visit};
use crate::shared::global_catalog::GlobalCatalog;
use myrmex_engine::{Disclosure, Job, Partition, Partitioning, Phase, RecordSelection, VehicleSelector};
use myrmex_model::record::Pass;
use myrmex_model::suggestions::suggest_checkpoints;
use myrmex_model::{Error, Result};

/// Separates these tokens from those of other phases.
const TOKEN_DOMAIN: i64 = i64::from_le_bytes(*b"visited ");

/// Returns the context from which a vehicle's token derives. Searches with other times have other tokens.
pub fn build_token_context(visits: &[Visit]) -> Vec<i64> {
    let times = visits.iter().flat_map(|visit| [visit.from.as_millis(), visit.to.as_millis()]);
    std::iter::once(TOKEN_DOMAIN).chain(times).collect()
}

pub struct Intersection {
    pub tokens: BTreeSet<u64>,
    /// The indexes of the visits that have no pass.
    pub empty_visits: Vec<usize>,
}

/// Fails before any record is read if no site has the checkpoint of a visit.
pub fn intersect_visits(
    visits: &[Visit],
    ids: Option<IdQuery>,
    catalog: &GlobalCatalog,
    job: &mut Job<'_>,
) -> Result<Intersection> {
    let mut single_site_mask = 0;
    for (index, visit) in visits.iter().enumerate() {
        match catalog.sites.iter().filter_map(|entry| visit.resolve_checkpoint(&entry.site)).count() {
            0 => {
                let names = catalog.checkpoints.iter().map(|checkpoint| checkpoint.name.as_str());
                return Err(Error::Invalid(format!(
                    "no site with selected records has the checkpoint \"{}\" of --visited: {}",
                    visit.checkpoint,
                    suggest_checkpoints(&visit.checkpoint, names)
                )));
            }
            1 => single_site_mask |= 1 << index,
            _ => {}
        }
    }
    let request = VisitRequest { visits: visits.to_vec(), ids, single_site_mask };
    let VisitorMasks { by_token, nonempty_mask } = job.run_round::<VisitorPhase>(&request)?;
    let full_mask = u64::MAX >> (MAX_VISIT_COUNT - visits.len());
    Ok(Intersection {
        tokens: by_token.into_iter().filter(|&(_, mask)| mask == full_mask).map(|(token, _)| token).collect(),
        empty_visits: (0..visits.len()).filter(|index| nonempty_mask & 1 << index == 0).collect(),
    })
}

/// Bit `i` of a mask stands for `visits[i]`.
#[derive(Serialize, Deserialize)]
pub struct VisitRequest {
    visits: Vec<Visit>,
    ids: Option<IdQuery>,
    /// The visits whose checkpoint is at one site only, which can therefore drop the vehicles that miss them.
    single_site_mask: u64,
}

#[derive(Default, Serialize, Deserialize)]
pub struct VisitorMasks {
    by_token: BTreeMap<u64, u64>,
    /// The visits that have a pass.
    nonempty_mask: u64,
}

pub struct VisitorPhase;

impl Phase for VisitorPhase {
    const NAME: &str = "visitors";
    const DISCLOSURE: Disclosure = Disclosure::Records;
    type Broadcast = VisitRequest;
    type Partial = VisitorMasks;
    type State = ();

    fn get_partitioning(_: &VisitRequest) -> Partitioning {
        Partitioning::CatalogOnly
    }

    fn map(request: &VisitRequest, partition: &Partition<'_>, (): &mut ()) -> Result<VisitorMasks> {
        let visits = request.visits.iter().zip(0..MAX_VISIT_COUNT);
        let (visits, bits): (Vec<_>, Vec<u64>) = visits
            .filter_map(|(visit, index)| Some((visit.resolve_checkpoint(partition.site)?, 1 << index)))
            .unzip();
        let context = build_token_context(&request.visits);
        let mut masks = VisitorMasks::default();
        let mut scan_visits = |vehicles: VehicleSelector<'_>| {
            let selection = RecordSelection { vehicles, visits: Some(&visits), max_record_count: u64::MAX };
            partition.scan_selection(&selection, |pass: &Pass, plate| {
                let made_visits = visits.iter().zip(&bits).filter(|(visit, _)| visit.contains_record(pass));
                let mask: u64 = made_visits.map(|(_, bit)| bit).sum();
                *masks.by_token.entry(plate.secret.derive_token(&context)).or_default() |= mask;
                masks.nonempty_mask |= mask;
            })
        };
        match &request.ids {
            Some(query) => IdMatcher::open_query(query, partition)?.with_selector(scan_visits)?,
            None => scan_visits(VehicleSelector::All)?,
        };
        let required_mask = request.single_site_mask & bits.iter().sum::<u64>();
        masks.by_token.retain(|_, mask| *mask & required_mask == required_mask);
        Ok(masks)
    }

    fn combine(into: &mut VisitorMasks, other: VisitorMasks) {
        into.nonempty_mask |= other.nonempty_mask;
        for (token, mask) in other.by_token {
            *into.by_token.entry(token).or_default() |= mask;
        }
    }
}
