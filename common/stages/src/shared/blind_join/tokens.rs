//! The two rounds in which each site learns which of its tokens another site has too.

use std::collections::BTreeMap;

use foldhash::HashMap;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::spans::{BlindedVehicle, get_gap_resolution, validate_gap};
use super::trips::{TripPass, TripRules};
use crate::shared::global_catalog::GlobalCatalog;
use crate::shared::key_counts::{KeyCountBuilder, KeyCounts};
use myrmex_engine::{Disclosure, Partition, Partitioning, Phase, Resolution, SiteCatalog};
use myrmex_model::collections::merge_sorted_by;
use myrmex_model::record::Pass;
use myrmex_model::time::Duration;
use myrmex_model::vehicle::Pseudonym;
use myrmex_model::{Error, Result};

pub struct TokenPhase;

#[derive(Default)]
pub struct TokenState {
    first_vehicle: Option<Pseudonym>,
    /// In the order of the scan.
    tokens: Vec<u64>,
    /// By the site's index of a checkpoint, or of a class after the last checkpoint. Empty if nothing is suppressed.
    label_counts: KeyCounts<0>,
}

/// Identifies a partition by vehicle in each round of the join.
fn get_first_vehicle(partition: &Partition<'_>) -> Option<Pseudonym> {
    partition.iter_plates().next().map(|(_, plate)| plate.vehicle)
}

impl Phase for TokenPhase {
    const NAME: &str = "join tokens";
    const DISCLOSURE: Disclosure = Disclosure::VehicleSummaries;
    const IS_STATEFUL: bool = true;
    /// The trip gap.
    type Broadcast = Duration;
    /// By site name. A site sorts its tokens, so that their order does not link them.
    type Partial = BTreeMap<String, Vec<u64>>;
    type State = TokenState;

    fn get_partitioning(_: &Duration) -> Partitioning {
        Partitioning::ByVehicle { by_instant: true }
    }

    fn get_resolutions(&trip_gap: &Duration) -> Vec<Resolution> {
        vec![get_gap_resolution(trip_gap)]
    }

    fn map(&trip_gap: &Duration, partition: &Partition<'_>, state: &mut TokenState) -> Result<Self::Partial> {
        validate_gap(trip_gap)?;
        let site = partition.site;
        let mut tokens = Vec::new();
        let mut labels = KeyCountBuilder::new(partition.min_vehicles);
        partition.scan_passes(|passes| {
            let vehicle = BlindedVehicle::new(partition, passes);
            let blocks = vehicle.iter_spans(trip_gap).flat_map(|(_, blocks)| blocks);
            tokens.extend(blocks.map(|block| vehicle.derive_token(block)));
            if partition.min_vehicles > 1 {
                for pass in passes {
                    labels.add_key(pass.checkpoint.into());
                    labels.add_key(site.checkpoints.len() as u64 + u64::from(site.get_class_index(pass)));
                }
                labels.finish_vehicle();
            }
        })?;
        *state = TokenState {
            first_vehicle: get_first_vehicle(partition),
            tokens: tokens.clone(),
            label_counts: labels.build(),
        };
        Ok([(site.name.clone(), tokens)].into())
    }

    /// Only the partitions of one site have a name in common, and [`Self::finalize_partial`] sorts their tokens.
    fn combine(into: &mut Self::Partial, other: Self::Partial) {
        for (site_name, tokens) in other {
            into.entry(site_name).or_default().extend(tokens);
        }
    }

    fn finalize_partial(partial: &mut Self::Partial) {
        partial.values_mut().for_each(|tokens| tokens.par_sort_unstable());
    }
}

/// The tokens that more than one site has, at the coordinator.
pub struct SharedTokens {
    pub count: usize,
    /// By site index: whether each of the site's tokens is shared.
    flags: Vec<Vec<bool>>,
    /// By site index: for each of the site's shared tokens, its index among all shared tokens.
    pub indexes: Vec<Vec<u32>>,
}

impl SharedTokens {
    pub fn find(catalog: &GlobalCatalog, site_tokens: &BTreeMap<String, Vec<u64>>) -> Result<Self> {
        let mut lists = Vec::new();
        for (site_name, tokens) in site_tokens {
            let site_index = catalog.get_site_index(site_name)? as u32;
            if !tokens.is_sorted() {
                return Err(Error::Malformed(format!("the tokens of site {site_name} are not sorted")));
            }
            lists.push((site_index, tokens));
        }
        let lists = lists
            .into_par_iter()
            .map(|(site_index, tokens)| Vec::from_iter(tokens.iter().map(|&token| (token, site_index))));
        let all_tokens = lists.with_max_len(1).reduce(Vec::new, |mut left, right| {
            merge_sorted_by(&mut left, right, |left, right| left.0.cmp(&right.0));
            left
        });
        let site_count = catalog.sites.len();
        let mut shared =
            Self { count: 0, flags: vec![Vec::new(); site_count], indexes: vec![Vec::new(); site_count] };
        for holders in all_tokens.chunk_by(|left, right| left.0 == right.0) {
            let is_shared = holders.len() > 1;
            for &(_, site_index) in holders {
                shared.flags[site_index as usize].push(is_shared);
                shared.indexes[site_index as usize].extend(is_shared.then_some(shared.count as u32));
            }
            shared.count += usize::from(is_shared);
        }
        Ok(shared)
    }

    pub fn build_selection(&self, catalog: &GlobalCatalog, trip_gap: Duration) -> Selection {
        let mut names = Vec::from_iter(catalog.checkpoints.iter().map(|checkpoint| &checkpoint.name));
        names.sort_unstable();
        let get_rank = |name| names.partition_point(|&other| other < name) as u32;
        let name_ranks = catalog.checkpoints.iter().map(|checkpoint| get_rank(&checkpoint.name)).collect();
        let by_site = catalog.sites.iter().zip(&self.flags).map(|(entry, flags)| {
            let selection = SiteSelection {
                checkpoints: entry.checkpoints.clone(),
                classes: entry.classes.iter().map(|&class| class as u16).collect(),
                shared_flags: flags
                    .chunks(u64::BITS as usize)
                    .map(|flags| flags.iter().rfold(0, |word, &flag| word << 1 | u64::from(flag)))
                    .collect(),
            };
            (entry.site.name.clone(), selection)
        });
        Selection { trip_rules: TripRules { gap: trip_gap, name_ranks }, by_site: by_site.collect() }
    }
}

#[derive(Serialize, Deserialize)]
pub struct Selection {
    pub trip_rules: TripRules,
    by_site: BTreeMap<String, SiteSelection>,
}

#[derive(Serialize, Deserialize)]
struct SiteSelection {
    /// The global index of each of the site's checkpoints and classes.
    checkpoints: Vec<u32>,
    classes: Vec<u16>,
    /// One bit for each of the site's tokens. Flags, and not tokens, so that no site can test another's vehicles.
    shared_flags: Vec<u64>,
}

pub struct SelectionPhase;

const UNSHARED: u32 = u32::MAX;

/// What a site knows of the join.
pub struct SiteJoin {
    pub trip_rules: TripRules,
    checkpoints: Vec<u32>,
    classes: Vec<u16>,
    /// By the first vehicle of a partition, and in the order of its scan: the index of each token among the site's
    /// shared tokens, or [`UNSHARED`]. Empty if the site has sent no token.
    token_indexes: HashMap<Option<Pseudonym>, Vec<u32>>,
    /// Whether enough vehicles have a label, indexed like [`TokenState::label_counts`].
    common_labels: Vec<bool>,
}

impl Phase for SelectionPhase {
    const NAME: &str = "join selection";
    const DISCLOSURE: Disclosure = Disclosure::Aggregates;
    const IS_STATEFUL: bool = true;
    type Broadcast = Selection;
    type Partial = ();
    type State = Option<SiteJoin>;

    fn get_partitioning(_: &Selection) -> Partitioning {
        Partitioning::CatalogOnly
    }

    fn map(selection: &Selection, partition: &Partition<'_>, state: &mut Option<SiteJoin>) -> Result<()> {
        let site = partition.site;
        let trip_rules = selection.trip_rules.clone();
        validate_gap(trip_rules.gap)?;
        let token_states = partition.get_phase_states::<TokenPhase>();
        let token_count: usize = token_states.iter().map(|state| state.tokens.len()).sum();
        let entry = site.get_site_entry(&selection.by_site, |entry| {
            entry.shared_flags.len() == token_count.div_ceil(u64::BITS as usize)
                && entry.checkpoints.len() == site.checkpoints.len()
                && entry.classes.len() == site.classes.len()
                && entry.checkpoints.iter().all(|&index| (index as usize) < trip_rules.name_ranks.len())
        })?;
        *state = Some(SiteJoin {
            trip_rules,
            checkpoints: entry.checkpoints.clone(),
            classes: entry.classes.clone(),
            token_indexes: index_shared_tokens(token_states, token_count, &entry.shared_flags),
            common_labels: find_common_labels(partition, token_states),
        });
        Ok(())
    }

    fn combine((): &mut (), (): ()) {}
}

/// Returns [`SiteJoin::token_indexes`]. `shared_flags` are in the order of the sorted tokens.
fn index_shared_tokens(
    states: &[TokenState],
    token_count: usize,
    shared_flags: &[u64],
) -> HashMap<Option<Pseudonym>, Vec<u32>> {
    let mut tokens = Vec::with_capacity(token_count);
    tokens.extend(states.iter().flat_map(|state| &state.tokens).copied().zip(0u32..));
    tokens.par_sort_unstable_by_key(|&(token, _)| token);
    let mut indexes = vec![UNSHARED; token_count];
    let is_shared = |rank: usize| shared_flags[rank / 64] >> (rank % 64) & 1 == 1;
    for (rank, index) in (0..token_count).filter(|&rank| is_shared(rank)).zip(0..) {
        indexes[tokens[rank].1 as usize] = index;
    }
    let mut indexes = indexes.into_iter();
    states
        .iter()
        .map(|state| (state.first_vehicle, indexes.by_ref().take(state.tokens.len()).collect()))
        .collect()
}

fn find_common_labels(partition: &Partition<'_>, token_states: &[TokenState]) -> Vec<bool> {
    let mut counts = KeyCounts::default();
    token_states.iter().for_each(|state| counts.merge_disjoint(state.label_counts.clone()));
    counts.suppress_small_cells(partition.min_vehicles);
    let label_count = partition.site.checkpoints.len() + partition.site.classes.len().max(1);
    let mut common_labels = vec![partition.min_vehicles <= 1; label_count];
    counts.iter_cells().for_each(|(label, _)| common_labels[label as usize] = true);
    common_labels
}

impl SiteJoin {
    /// Fails unless the job has run [`SelectionPhase`].
    pub fn get<'a>(partition: &Partition<'a>) -> Result<&'a Self> {
        let join = partition.get_phase_states::<SelectionPhase>().first().and_then(Option::as_ref);
        join.ok_or_else(|| Error::Malformed(format!("site {} has not run the join", partition.site.name)))
    }

    /// Calls `visit` for each span of a partition with the indexes of its shared tokens. A span is exported if it has
    /// any. The records must not have changed since [`TokenPhase`].
    pub fn scan_spans(
        &self,
        partition: &Partition<'_>,
        mut visit: impl FnMut(&BlindedVehicle<'_>, &[Pass], &[u32]),
    ) -> Result<()> {
        let token_indexes = self.token_indexes.get(&get_first_vehicle(partition));
        let mut remaining_indexes = token_indexes.map_or(&[][..], Vec::as_slice);
        let mut is_consistent = true;
        let mut shared_indexes = Vec::new();
        partition.scan_passes(|passes| {
            let vehicle = BlindedVehicle::new(partition, passes);
            for (span, blocks) in vehicle.iter_spans(self.trip_rules.gap) {
                let indexes = remaining_indexes.split_off(..blocks.count());
                is_consistent &= indexes.is_some();
                shared_indexes.clear();
                shared_indexes.extend(indexes.into_iter().flatten().filter(|&&index| index != UNSHARED));
                visit(&vehicle, span, &shared_indexes);
            }
        })?;
        if self.token_indexes.is_empty() || (is_consistent && remaining_indexes.is_empty()) {
            return Ok(());
        }
        Err(Error::Malformed("the records or the trip gap changed between the rounds of the join".into()))
    }

    pub fn to_trip_pass(&self, site: &SiteCatalog, pass: &Pass) -> TripPass {
        TripPass {
            instant: pass.instant,
            checkpoint: self.checkpoints[pass.checkpoint as usize],
            utc_offset_minutes: pass.utc_offset_minutes,
            class: self.classes.get(usize::from(site.get_class_index(pass))).copied().unwrap_or(0),
        }
    }

    /// Like [`Self::to_trip_pass`], without a label that would single out fewer than `min_vehicles` vehicles: a pass
    /// at such a checkpoint is dropped, and such a class is unknown.
    pub fn to_exported_pass(&self, site: &SiteCatalog, pass: &Pass) -> Option<TripPass> {
        let mut exported = self.to_trip_pass(site, pass);
        if !self.common_labels[site.checkpoints.len() + usize::from(site.get_class_index(pass))] {
            exported.class = 0;
        }
        self.common_labels[pass.checkpoint as usize].then_some(exported)
    }
}
