//! The records of given vehicles, and the vehicles that made given *visits*: a checkpoint within a range of times.
//!
//! 1. With visits, `intersection` finds the vehicles that made all of them, by token.
//! 2. In `matching`, each site selects the records from its storage and counts them. A broad search ends here.
//! 3. The sites send the ids and records. If there are none, step 2 is repeated for near spellings.

mod id_matcher;
mod intersection;
mod matching;
mod output;
mod params;
mod result;
mod visit;
mod visualization;

pub use params::Params;

use std::cmp::Reverse;

use crate::shared::global_catalog::{CatalogPhase, GlobalCatalog};
use crate::shared::reveal::RevealResponse;
use id_matcher::{IdQuery, MAX_NEAR_VALUE_COUNT, Tolerance};
use intersection::{Intersection, VisitorPhase, intersect_visits};
use matching::{FetchPhase, MatchPhase, MatchRequest, Matches, VehicleMatch, Visitors, build_limit_error};
use myrmex_engine::{Job, PhaseRegistry, Stage, StageOutput};
use myrmex_model::Result;
use myrmex_model::vehicle::Pseudonym;
use result::SearchResult;

const MAX_SUGGESTION_COUNT: usize = 5;

pub struct Search;

impl Stage for Search {
    const NAME: &str = "search";
    const ABOUT: &str = "List the records of given vehicles, or the vehicles that passed given checkpoints";
    const IS_REVEAL: bool = true;
    const EXAMPLE_OPTIONS: &[&str] = &["--vehicle", "AB123CD"];
    type Params = Params;

    fn register_phases(phases: &mut PhaseRegistry) {
        phases
            .add_phase::<CatalogPhase>()
            .add_phase::<VisitorPhase>()
            .add_phase::<MatchPhase>()
            .add_phase::<FetchPhase>();
    }

    fn validate_params(params: &Params) -> Result<()> {
        params.validate_options()
    }

    fn run_job(params: &Params, job: &mut Job<'_>) -> Result<StageOutput> {
        let catalog = GlobalCatalog::collect_from_sites(job, false)?;
        let kind = catalog.get_record_kind()?;
        let ids = params.build_id_query()?;
        let mut request =
            MatchRequest { ids: ids.clone(), visitors: None, max_record_count: params.max_records };
        let mut empty_visits = Vec::new();
        if !params.visited.is_empty() {
            let tokens;
            Intersection { tokens, empty_visits } =
                intersect_visits(&params.visited, ids.clone(), &catalog, job)?;
            if tokens.len() as u64 > params.max_records {
                return Err(build_limit_error(params.max_records));
            }
            request.visitors = Some(Visitors {
                visits: params.visited.clone(),
                tokens,
                includes_all_records: params.all_records,
            });
        }
        let has_no_visitors = request.visitors.as_ref().is_some_and(|visitors| visitors.tokens.is_empty());
        let matches =
            if has_no_visitors { Matches::default() } else { job.run_round::<MatchPhase>(&request)? };
        matches.validate_size(params.max_records)?;
        let suggests_spellings = matches.vehicles.is_empty()
            && params.visited.is_empty()
            && params.vehicle.len() <= MAX_NEAR_VALUE_COUNT;
        let suggestions = match ids.filter(|_| suggests_spellings) {
            Some(ids) => find_near_spellings(ids, params.max_records, job)?,
            None => Vec::new(),
        };
        let requested = matches.vehicles.keys().map(|&vehicle| (vehicle, true));
        let requested = requested.chain(suggestions.iter().map(|&(vehicle, _)| (vehicle, false))).collect();
        let revealed = match matches.vehicles.is_empty() && suggestions.is_empty() {
            true => RevealResponse::default(),
            false => job.run_round::<FetchPhase>(&requested)?,
        };
        let result = SearchResult::new(catalog, kind, &matches, revealed)?;
        Ok(output::Report {
            params,
            matches: &matches,
            suggestions: &suggestions,
            empty_visits: &empty_visits,
        }
        .build_output(result))
    }
}

/// Returns the most similar vehicles, and of equally similar ones those with most records.
fn find_near_spellings(
    ids: IdQuery,
    max_record_count: u64,
    job: &mut Job<'_>,
) -> Result<Vec<(Pseudonym, VehicleMatch)>> {
    let ids = Some(IdQuery { tolerance: Tolerance::NearSpellings, ..ids });
    let matches = job.run_round::<MatchPhase>(&MatchRequest { ids, visitors: None, max_record_count })?;
    let mut suggestions = Vec::from_iter(matches.vehicles);
    suggestions.sort_by_key(|(_, entry)| (entry.id_match.map(|(kind, _)| kind), Reverse(entry.record_count)));
    suggestions.truncate(MAX_SUGGESTION_COUNT);
    Ok(suggestions)
}
