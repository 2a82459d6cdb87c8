//! Names the columns of nested members, and matches `--columns` against their dotted paths.

use super::column_names::shorten_names;
use super::origin::Origin;
use crate::schema::names::{normalize_name, split_trip_end};
use crate::schema::roles::{ColumnSelector, Role};

/// The names of the members that lead to a nested member.
pub type MemberPath = Vec<String>;

/// Returns the role for which `--columns` gives `name`.
pub fn find_selected_role(name: &str, origin: &Origin<'_>) -> Option<Role> {
    let mut selections = origin.get_selections().iter();
    let is_match = |selector: &ColumnSelector| {
        selector.to_index().is_none() && !selector.find_candidates(&[name.to_owned()]).is_empty()
    };
    selections.find(|(_, selector)| is_match(selector)).map(|(&role, _)| role)
}

/// Like [`Role::match_name`], except that a selection by `--columns` has rank 0 and excludes other columns.
pub fn match_role(name: &str, origin: &Origin<'_>) -> Option<(Role, usize)> {
    let by_name = || Role::match_name(name).filter(|(role, _)| !origin.get_selections().contains_key(role));
    find_selected_role(name, origin).map(|role| (role, 0)).or_else(by_name)
}

/// Whether `name` may identify any kind of object, so that only its parent tells what it identifies.
pub fn is_generic_name(name: &str) -> bool {
    ["id", "name"].iter().any(|generic| name.eq_ignore_ascii_case(generic))
}

/// Names each column by the shortest suffix of its path that retains its meaning: `vehicle.id` is the
/// vehicle, `position.lat` is `lat`, and `hook.id` is not `id`.
pub fn name_columns(paths: &[MemberPath]) -> Vec<String> {
    let is_time = |name: &String| matches!(Role::match_name(name), Some((Role::Time, _)));
    // The object that holds the time is the record itself.
    let holds_time = |parent: &[String]| {
        paths
            .iter()
            .filter_map(|path| path.split_last())
            .any(|(leaf, other)| other == parent && is_time(leaf))
    };
    let holds_record_member = |parent: &[String]| {
        let is_record_member = |leaf: &String| {
            let role = Role::match_name(leaf).filter(|_| !is_generic_name(leaf)).map(|(role, _)| role);
            matches!(role, Some(Role::Vehicle | Role::Time | Role::Checkpoint | Role::Lon | Role::X))
        };
        paths.iter().any(|path| path.starts_with(parent) && path.last().is_some_and(is_record_member))
    };
    let name_column = |(path, short_name): (&MemberPath, String)| {
        let [.., parent, leaf] = &path[..] else { return short_name };
        let qualified_name = format!("{parent}.{leaf}");
        let is_generic = is_generic_name(leaf);
        let is_trip_end =
            |name: &String| split_trip_end(&normalize_name(name)).any(|(.., rest)| rest.is_empty());
        if let Some(start) = path[..path.len() - 1].iter().rposition(is_trip_end)
            && Role::match_trip_name(&path[start..].join(".")).is_some()
        {
            return path[start..].join(".");
        }
        match Role::match_name(&qualified_name) {
            // Only its parent shows that the flag of a permit is not that of the record.
            Some((Role::Valid, _)) if !holds_record_member(&path[..path.len() - 1]) => qualified_name,
            Some(_) if is_generic || Role::match_name(leaf).is_none() => qualified_name,
            _ if is_generic && !holds_time(&path[..path.len() - 1]) => path.join("."),
            _ => short_name,
        }
    };
    paths.iter().zip(shorten_names(paths)).map(name_column).collect()
}

/// Renames each column that `--columns` gives by another suffix of its path to that suffix. A role that
/// already matches a name is left as it is.
pub fn apply_selected_names(names: &mut [String], paths: &[MemberPath], origin: &Origin<'_>) {
    if origin.get_selections().is_empty() {
        return;
    }
    let matched_roles: Vec<Role> = names.iter().filter_map(|name| find_selected_role(name, origin)).collect();
    let is_unmatched = |suffix: &String| {
        find_selected_role(suffix, origin).is_some_and(|role| !matched_roles.contains(&role))
    };
    for (name, path) in names.iter_mut().zip(paths) {
        if let Some(suffix) = (0..path.len()).map(|start| path[start..].join(".")).find(is_unmatched) {
            *name = suffix;
        }
    }
}
