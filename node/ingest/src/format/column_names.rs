//! Derives flat column names from nested fields and geometries.

use crate::schema::roles::Role;

/// Appends the coordinate columns of a geometry, and clears the names of other coordinate columns.
pub(super) fn add_geometry_columns(names: &mut Vec<String>) {
    let is_axis = |name: &&mut String| Role::match_name(name).is_some_and(|(role, _)| role.is_axis());
    names.iter_mut().filter(is_axis).for_each(String::clear);
    names.extend(["lon", "lat"].map(String::from));
}

/// Names each nested column by its last path component if that is unique, and otherwise by its dotted path.
pub(super) fn shorten_names(paths: &[Vec<String>]) -> Vec<String> {
    let is_unique =
        |path: &Vec<String>| paths.iter().filter(|other| other.last() == path.last()).count() == 1;
    paths
        .iter()
        .map(|path| path.last().filter(|_| is_unique(path)).cloned().unwrap_or_else(|| path.join(".")))
        .collect()
}
