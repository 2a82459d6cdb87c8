//! Selects the list of a JSON file whose items are the rows.

use std::cmp::Reverse;

use anyhow::{Result, bail, ensure};
use serde_json::Value;

use super::json_columns::{ListTable, MatchedRoles};
use super::json_lists::{find_routes, format_route};
use super::nested_names::{find_selected_role, is_generic_name, match_role};
use super::origin::Origin;
use super::receiver::SkipReason;
use crate::schema::roles::Role;

/// Names of the members that usually hold the rows. An empty list has no items to be recognised by.
const ROW_LIST_NAMES: [&str; 10] =
    ["features", "data", "records", "rows", "items", "results", "positions", "locations", "points", "entity"];

pub struct Selection {
    pub table: ListTable,
    /// Whether the names of the columns imply all required roles.
    pub is_complete: bool,
    /// The other lists, as `--table` takes them.
    pub alternatives: Vec<String>,
}

struct Candidate {
    table: ListTable,
    is_complete: bool,
    /// Number of columns that `--columns` selects, plus one if a name clearly denotes the vehicle.
    score: usize,
    has_own_time: bool,
    has_own_vehicle: bool,
    /// Whether the items have a time and a checkpoint or position without inheriting them.
    is_self_contained: bool,
}

impl Candidate {
    fn from_table(table: ListTable, origin: &Origin<'_>) -> Self {
        let all = MatchedRoles::from_names(&table.names, origin);
        let own = MatchedRoles::from_names(&table.names[..table.own_column_count], origin);
        let has_location =
            |roles: &MatchedRoles| roles.has_position() || roles.get_best_rank(Role::Checkpoint) == Some(0);
        let is_located =
            has_location(&all) || (own.has_time() && own.get_best_rank(Role::Checkpoint).is_some());
        let names_vehicle = table.names.iter().any(|name| match match_role(name, origin) {
            Some((Role::Vehicle, rank)) => rank == 0 || (all.has_position() && !is_generic_name(name)),
            _ => false,
        });
        let has_vehicle = all.has_position()
            || all.get_best_rank(Role::Vehicle).is_some()
            || origin
                .get_selections()
                .get(&Role::Vehicle)
                .is_some_and(|selector| selector.get_path_part().is_some());
        let selected_count = table.names.iter().filter_map(|name| find_selected_role(name, origin)).count();
        Self {
            is_complete: match origin.is_checkpoint_file() {
                true => all.has_position(),
                false => all.has_time() && is_located && has_vehicle,
            },
            score: usize::from(names_vehicle) + selected_count.min(origin.get_selections().len()),
            has_own_time: own.has_time() || table.has_timestamp_value,
            has_own_vehicle: own.get_best_rank(Role::Vehicle) == Some(0),
            is_self_contained: own.has_time() && has_location(&own),
            table,
        }
    }

    /// Whether reading only `best` could lose rows that this list holds.
    fn competes_with(&self, best: &Self) -> bool {
        let [route, best_route] = [&self.table.route, &best.table.route];
        let is_tied = self.is_complete && self.score == best.score && !route.starts_with(best_route);
        !best_route.starts_with(route) && (self.is_self_contained || is_tied)
    }
}

/// Returns the outermost list whose items, with the members that they inherit, are records. `--table`
/// overrides the choice.
pub fn select_list(records: &[&Value], origin: &Origin<'_>) -> Result<Selection> {
    let mut candidates = Vec::new();
    for route in find_routes(records) {
        candidates.push(Candidate::from_table(ListTable::from_sample(route, records, origin)?, origin));
    }
    candidates.retain(|candidate| candidate.table.item_count > 0);
    let mut labels: Vec<String> =
        candidates.iter().map(|candidate| format_route(&candidate.table.route)).collect();
    let index = match labels.iter().position(|label| Some(label) == origin.options.table.as_ref()) {
        Some(index) => index,
        None => find_best_index(&candidates, &labels)?,
    };
    let Candidate { table, is_complete, score, is_self_contained, .. } = candidates.swap_remove(index);
    labels.remove(index);
    let is_record =
        is_complete && (score > 0 || MatchedRoles::from_names(&table.names, origin).has_position());
    let is_nested = !table.route.is_empty() && is_self_contained;
    ensure!(
        is_record || is_nested || !matches!(records, [record] if has_empty_row_list(record)),
        SkipReason::NoRows
    );
    Ok(Selection { table, is_complete, alternatives: labels })
}

fn find_best_index(candidates: &[Candidate], labels: &[String]) -> Result<usize> {
    let indexed = || candidates.iter().enumerate().rev();
    let complete = indexed().filter(|(_, candidate)| candidate.is_complete);
    let Some((index, best)) =
        complete.max_by_key(|(_, candidate)| (candidate.score, Reverse(candidate.table.route.len())))
    else {
        // The columns of the most plausible table are the most useful in the error that follows.
        let closest =
            indexed().max_by_key(|(_, Candidate { table, score, has_own_time, has_own_vehicle, .. })| {
                (*score, *has_own_time, *has_own_vehicle, table.item_count * table.own_column_count)
            });
        return closest.map(|(index, _)| index).ok_or_else(|| {
            SkipReason::create_no_table_error(
                "the JSON has no objects, or only tracks whose time count differs from their point count",
            )
        });
    };
    if let Some(other_index) = candidates.iter().position(|other| other.competes_with(best)) {
        let [first, second] = [&labels[index], &labels[other_index]];
        bail!(
            "the JSON lists \"{first}\" and \"{second}\" could both hold the rows (\".\" is the top level): \
             give --table {first} or --table {second}, or end the path of their parent with * to read all its members"
        );
    }
    Ok(index)
}

fn has_empty_row_list(object: &Value) -> bool {
    let mut lists = ROW_LIST_NAMES.iter().filter_map(|name| object.get(name));
    lists.any(|list| list.as_array().map_or_else(|| has_empty_row_list(list), Vec::is_empty))
}
