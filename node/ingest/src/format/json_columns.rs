//! Derives the columns of one JSON list: the members of its items, then those that they inherit.

use anyhow::Result;
use indexmap::IndexMap;
use serde_json::Value;

use super::column_names::add_geometry_columns;
use super::json_features::{RecordParts, is_geometry};
use super::json_lists::{ListRoute, get_single_value, visit_items};
use super::nested_names::{
    MemberPath, apply_selected_names, find_selected_role, is_generic_name, match_role, name_columns,
};
use super::origin::Origin;
use crate::limits::MAX_COLUMNS;
use crate::schema::roles::{Role, is_possible_id};

/// Flags that a source may write only in its invalid records, each with the value that marks them.
pub const SPARSE_FLAGS: [(&str, bool); 2] = [("invalid", true), ("valid", false)];

pub enum ColumnSource {
    /// A member of the row's item.
    Member(MemberPath),
    /// A member of the ancestor at this depth; 0 is the record.
    Inherited(usize, MemberPath),
    /// Index into a point's coordinates.
    Axis(usize),
    /// A feature's id. A track without one is named after its file.
    Feature,
    /// The time of a track point.
    Time,
}

/// The table that one list would yield.
pub struct ListTable {
    pub route: ListRoute,
    pub names: Vec<String>,
    pub sources: Vec<ColumnSource>,
    /// Number of leading columns that are not inherited.
    pub own_column_count: usize,
    /// Number of items in the sample that are valid objects.
    pub item_count: usize,
    /// Whether a member of the items has a timestamp as its value, whatever its name.
    pub has_timestamp_value: bool,
}

/// For each member that is a column, whether a sampled value is a timestamp.
type Members = IndexMap<MemberPath, bool, foldhash::fast::RandomState>;

/// The roles that a set of column names implies, each with its rank.
pub struct MatchedRoles(Vec<(Role, usize)>);

impl MatchedRoles {
    pub fn from_names(names: &[String], origin: &Origin<'_>) -> Self {
        Self(names.iter().filter_map(|name| match_role(name, origin)).collect())
    }

    pub fn get_best_rank(&self, role: Role) -> Option<usize> {
        self.0.iter().filter(|(other, _)| *other == role).map(|(_, rank)| *rank).min()
    }

    pub fn has_time(&self) -> bool {
        self.0.iter().any(|(role, _)| matches!(role, Role::Time | Role::Date))
    }

    pub fn has_position(&self) -> bool {
        self.0.iter().filter(|(role, _)| role.is_axis()).count() >= 2
    }
}

impl ListTable {
    pub fn from_sample(route: ListRoute, records: &[&Value], origin: &Origin<'_>) -> Result<Self> {
        let depth = route.len();
        let mut members = vec![Members::default(); depth + 1];
        let mut previous_ancestors = vec![std::ptr::null(); depth];
        let [mut has_geometry, mut has_tracks, mut has_feature_id] = [false; 3];
        let mut item_count = 0;
        for &record in records {
            visit_items(&mut vec![record], &route, &mut |lineage| {
                let Some(&item) = lineage.get(depth) else { return Ok(()) };
                let Some(parts) = RecordParts::from_record(item) else { return Ok(()) };
                item_count += 1;
                has_geometry |= parts.geometry.is_some();
                has_tracks |= parts.track.is_some();
                has_feature_id |= item["type"] == "Feature" && !item["id"].is_null();
                add_members(parts.members, &mut Vec::new(), &mut members[depth], origin);
                for (index, previous) in previous_ancestors.iter_mut().enumerate() {
                    if !std::ptr::eq(*previous, lineage[index]) {
                        *previous = lineage[index];
                        add_members(lineage[index], &mut Vec::new(), &mut members[index], origin);
                    }
                }
                Ok(())
            })?;
        }
        for (name, _) in SPARSE_FLAGS {
            if find_selected_role(name, origin) == Some(Role::Valid)
                && !members
                    .iter()
                    .flat_map(Members::keys)
                    .any(|path| path.last().is_some_and(|leaf| leaf.eq_ignore_ascii_case(name)))
            {
                members[depth].insert(vec![name.into()], false);
            }
        }
        let has_timestamp_value = members[depth].values().any(|&is_timestamp| is_timestamp);
        let paths: Vec<MemberPath> = members[depth].keys().cloned().collect();
        let mut names = name_columns(&paths);
        let mut sources: Vec<ColumnSource> = paths.into_iter().map(ColumnSource::Member).collect();
        if has_geometry {
            add_geometry_columns(&mut names);
            sources.extend([ColumnSource::Axis(0), ColumnSource::Axis(1)]);
        }
        if has_tracks && !names.iter().any(|name| matches!(Role::match_name(name), Some((Role::Time, _)))) {
            names.push("time".into());
            sources.push(ColumnSource::Time);
        }
        if has_tracks || has_feature_id {
            // A point's id is usually a sequence number, so it gets a name that is not recognised as a
            // vehicle.
            names.push(if has_tracks { "feature" } else { "feature_id" }.into());
            sources.push(ColumnSource::Feature);
        }
        let own_column_count = names.len();
        let mut table = Self { route, names, sources, own_column_count, item_count, has_timestamp_value };
        for (index, members) in members.into_iter().take(depth).enumerate().rev() {
            let paths = members.into_keys().filter(|path| !path.starts_with(&table.route[index])).collect();
            table.inherit_members(index, paths, index == 0 && records.len() == 1, origin);
        }
        let full_paths: Vec<MemberPath> =
            table.sources.iter().map(|source| table.get_full_path(source)).collect();
        apply_selected_names(&mut table.names, &full_paths, origin);
        let columns = table.names.into_iter().zip(table.sources);
        (table.names, table.sources) = columns
            .filter(|(name, source)| !name.is_empty() || !matches!(source, ColumnSource::Inherited(..)))
            .unzip();
        Ok(table)
    }

    fn get_full_path(&self, source: &ColumnSource) -> MemberPath {
        match source {
            ColumnSource::Member(path) => [&self.route.concat()[..], path].concat(),
            ColumnSource::Inherited(depth, path) => [&self.route[..*depth].concat()[..], path].concat(),
            _ => Vec::new(),
        }
    }

    /// Appends the members `paths` of the ancestor at `depth`. One that may describe the ancestor instead of
    /// the row, such as the time of an export, gets the prefix `parent_`, so that its name implies no role.
    /// `is_envelope` is whether the ancestor is the whole file.
    fn inherit_members(
        &mut self,
        depth: usize,
        paths: Vec<MemberPath>,
        is_envelope: bool,
        origin: &Origin<'_>,
    ) {
        let names = name_columns(&paths);
        let inner = MatchedRoles::from_names(&self.names, origin);
        let has_position = inner.has_position() || MatchedRoles::from_names(&names, origin).has_position();
        let may_have_id = inner.get_best_rank(Role::Vehicle).is_some()
            || self.names.iter().any(|name| is_possible_id(name));
        for (name, path) in names.into_iter().zip(paths) {
            let role = match_role(&name, origin);
            let is_overridden = |role, rank| inner.get_best_rank(role).is_some_and(|best| best <= rank);
            let applies_to_rows = match role {
                None => !self.names.contains(&name),
                Some((role @ (Role::Time | Role::Date), _)) => {
                    !self.has_timestamp_value && inner.get_best_rank(role).is_none()
                }
                // The `id` or `device` above a list of passes is that of the message or the camera.
                Some((Role::Vehicle, 1..)) if !has_position => false,
                Some((Role::Vehicle, 1..)) if is_envelope && is_generic_name(&name) => !may_have_id,
                // If the ids of several ancestors compete with those of their items, the user must choose.
                Some((Role::Vehicle, 1..)) if !is_envelope => true,
                Some((Role::Checkpoint, 1..)) => false,
                Some((role, rank)) => !is_overridden(role, rank),
            };
            self.names.push(match (applies_to_rows, role) {
                // A constant cannot distinguish vehicles, so it must not keep the file from naming its track.
                (false, _) | (_, None) if is_envelope && has_position => String::new(),
                (true, _) => name,
                (false, _) => format!("parent_{}", path.join("_")),
            });
            self.sources.push(ColumnSource::Inherited(depth, path));
        }
    }
}

/// Adds each member of `object`, at any depth, that is neither a list nor a geometry. A list of one value
/// counts as that value if its name has a role.
fn add_members(object: &Value, path: &mut MemberPath, members: &mut Members, origin: &Origin<'_>) {
    for (name, member) in object.as_object().into_iter().flatten() {
        path.push(name.clone());
        let member = get_single_value(member)
            .filter(|_| match_role(&path.join("."), origin).is_some())
            .unwrap_or(member);
        match member {
            Value::Array(_) => {}
            Value::Object(_) if is_geometry(member) || name == "temporalGeometry" => {}
            Value::Object(_) => add_members(member, path, members, origin),
            _ if let Some(has_timestamp) = members.get_mut(path) => {
                *has_timestamp = *has_timestamp || is_timestamp(member)
            }
            _ if members.len() > MAX_COLUMNS => {}
            _ => drop(members.insert(path.clone(), is_timestamp(member))),
        }
        path.pop();
    }
}

/// Whether `value` resembles a date with a time of day, or Unix time from 2001 to 2096.
fn is_timestamp(value: &Value) -> bool {
    let is_unix_time =
        |number: f64| [1e9, 1e12, 1e15, 1e18].iter().any(|&start| (start..4.0 * start).contains(&number));
    match value {
        Value::String(text) if text.contains(':') => {
            text.starts_with(|first: char| first.is_ascii_digit())
                && text.contains(['-', '/', ' '])
                && text.bytes().filter(u8::is_ascii_digit).count() >= 9
        }
        Value::String(text) => text.parse().is_ok_and(is_unix_time),
        _ => value.as_f64().is_some_and(is_unix_time),
    }
}
