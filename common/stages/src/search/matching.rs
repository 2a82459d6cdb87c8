//! The phase in which a site selects and counts the matching records, and the phase that then sends them.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::id_matcher::{IdMatch, IdMatcher, IdQuery};
use super::intersection::build_token_context;
use super::visit::Visit;
use crate::shared::reveal::{Reveal, RevealRequest, RevealResponse};
use myrmex_engine::{Disclosure, Partition, Partitioning, Phase, RecordSelection, VehicleSelector};
use myrmex_model::format::{format_count, format_thousands};
use myrmex_model::vehicle::{Plate, Pseudonym};
use myrmex_model::{Error, Result};

/// Up to this many vehicles may be most of a site, such as a small fleet.
const MAX_UNCHECKED_VEHICLE_COUNT: usize = 10;

const NARROWING_HINT: &str = "narrow it with more characters of the plate, or with more or shorter visits";

#[derive(Serialize, Deserialize)]
pub struct MatchRequest {
    pub ids: Option<IdQuery>,
    pub visitors: Option<Visitors>,
    pub max_record_count: u64,
}

/// The vehicles that made all `visits`.
#[derive(Serialize, Deserialize)]
pub struct Visitors {
    pub visits: Vec<Visit>,
    pub tokens: BTreeSet<u64>,
    pub includes_all_records: bool,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct VehicleMatch {
    /// The most certain match, unless the search has no `--vehicle`.
    pub id_match: Option<IdMatch>,
    pub record_count: u64,
}

impl VehicleMatch {
    fn add_matches(&mut self, id_matches: impl IntoIterator<Item = IdMatch>) {
        self.id_match = id_matches.into_iter().chain(self.id_match).min();
    }
}

#[derive(Default, Serialize, Deserialize)]
pub struct Matches {
    pub vehicles: BTreeMap<Pseudonym, VehicleMatch>,
    /// The indexes of the values of `--vehicle` that have a match.
    pub matched_values: BTreeSet<u32>,
    /// Whether a site stopped reading at `max_record_count`.
    is_truncated: bool,
    /// The sites of which the search would return most records. They list no vehicles.
    majority_matched_sites: BTreeSet<String>,
}

impl Matches {
    /// Fails if the search is too broad.
    pub fn validate_size(&self, max_record_count: u64) -> Result<()> {
        let record_count =
            self.vehicles.values().fold(0, |sum, entry| entry.record_count.saturating_add(sum));
        if self.is_truncated || record_count > max_record_count {
            return Err(build_limit_error(max_record_count));
        }
        if self.majority_matched_sites.is_empty() {
            return Ok(());
        }
        Err(Error::Invalid(format!(
            "the search would return most of the records of {} ({}): {NARROWING_HINT}",
            format_count(self.majority_matched_sites.len(), "site"),
            Vec::from_iter(self.majority_matched_sites.iter().map(String::as_str)).join(", ")
        )))
    }
}

pub fn build_limit_error(max_record_count: u64) -> Error {
    Error::Invalid(format!(
        "the search would return more than {} records: {NARROWING_HINT}, or raise --max-records",
        format_thousands(max_record_count)
    ))
}

/// Returns `None` if the records exceed `max_record_count`.
fn select_records(
    request: &MatchRequest,
    matcher: Option<&IdMatcher<'_>>,
    partition: &Partition<'_>,
) -> Result<Option<RevealResponse>> {
    let max_record_count = request.max_record_count;
    match (&request.visitors, matcher) {
        (Some(Visitors { visits, tokens, includes_all_records }), _) => {
            let context = build_token_context(visits);
            let is_visitor = |plate: &Plate| tokens.contains(&plate.secret.derive_token(&context));
            let site_visits =
                Vec::from_iter(visits.iter().filter_map(|visit| visit.resolve_checkpoint(partition.site)));
            let selection = RecordSelection {
                vehicles: VehicleSelector::ByPlate(&is_visitor),
                visits: (!includes_all_records).then_some(&site_visits),
                max_record_count,
            };
            RevealResponse::from_selection(partition, &selection)
        }
        (None, Some(matcher)) => matcher.with_selector(|vehicles| {
            RevealResponse::from_selection(
                partition,
                &RecordSelection { vehicles, visits: None, max_record_count },
            )
        }),
        (None, None) => Err(Error::Malformed("the search has neither ids nor visitors".into())),
    }
}

/// Sends pseudonyms and counts. The records stay in its state, so that the shard is read once.
pub struct MatchPhase;

impl Phase for MatchPhase {
    const NAME: &str = "match";
    const DISCLOSURE: Disclosure = Disclosure::Records;
    const IS_STATEFUL: bool = true;
    type Broadcast = MatchRequest;
    type Partial = Matches;
    type State = RevealResponse;

    fn get_partitioning(_: &MatchRequest) -> Partitioning {
        Partitioning::CatalogOnly
    }

    fn map(request: &MatchRequest, partition: &Partition<'_>, state: &mut RevealResponse) -> Result<Matches> {
        *state = RevealResponse::default();
        let matcher =
            request.ids.as_ref().map(|query| IdMatcher::open_query(query, partition)).transpose()?;
        let Some(selected) = select_records(request, matcher.as_ref(), partition)? else {
            return Ok(Matches { is_truncated: true, ..Matches::default() });
        };
        let mut matches = Matches::default();
        for (vehicle, raw_id) in selected.iter_spellings() {
            let id_matches = matcher.as_ref().map_or_default(|matcher| matcher.list_matches(vehicle, raw_id));
            matches.matched_values.extend(id_matches.iter().map(|&(_, index)| index));
            let entry = matches.vehicles.entry(vehicle).or_default();
            entry.record_count = selected.count_records(vehicle) as u64;
            entry.add_matches(id_matches);
        }
        let record_count = (selected.rows.len() + selected.fixes.len()) as u64;
        if matches.vehicles.len() > MAX_UNCHECKED_VEHICLE_COUNT
            && 2 * record_count > partition.count_unfiltered_records()?
        {
            return Ok(Matches {
                majority_matched_sites: [partition.site.name.clone()].into(),
                ..Matches::default()
            });
        }
        *state = selected;
        Ok(matches)
    }

    fn combine(into: &mut Matches, other: Matches) {
        for (vehicle, VehicleMatch { id_match, record_count }) in other.vehicles {
            let entry = into.vehicles.entry(vehicle).or_default();
            entry.record_count = entry.record_count.saturating_add(record_count);
            entry.add_matches(id_match);
        }
        into.matched_values.extend(other.matched_values);
        into.is_truncated |= other.is_truncated;
        into.majority_matched_sites.extend(other.majority_matched_sites);
    }
}

/// Sends the ids and records that [`MatchPhase`] has selected. Its broadcast names the vehicles for the audit log.
pub struct FetchPhase;

impl Phase for FetchPhase {
    const NAME: &str = "fetch matches";
    const DISCLOSURE: Disclosure = Disclosure::Records;
    type Broadcast = RevealRequest;
    type Partial = RevealResponse;
    type State = ();

    fn get_partitioning(_: &RevealRequest) -> Partitioning {
        Partitioning::CatalogOnly
    }

    fn get_audited_vehicles(request: &RevealRequest) -> Vec<Pseudonym> {
        Reveal::get_audited_vehicles(request)
    }

    fn map(request: &RevealRequest, partition: &Partition<'_>, (): &mut ()) -> Result<RevealResponse> {
        let selected = partition.get_phase_states::<MatchPhase>().first();
        Ok(selected.map_or_default(|selected| selected.select_requested(request)))
    }

    fn combine(into: &mut RevealResponse, other: RevealResponse) {
        Reveal::combine(into, other);
    }
}
