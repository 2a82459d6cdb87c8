//! Finds and traverses the nested lists of objects in JSON records.

use std::sync::LazyLock;

use anyhow::Result;
use serde_json::{Map, Value};

use super::json_features::is_geometry;
use super::nested_names::MemberPath;
use super::origin::Origin;

/// Bounds the work for a document that has a list under each of many keys.
const MAX_LIST_COUNT: usize = 64;

/// The route from a record to a nested list: the member path to a list, then from one of its items to the
/// next list, and so on. The empty route denotes the records themselves.
pub type ListRoute = Vec<MemberPath>;

/// Formats `route` as `--table` takes it.
pub fn format_route(route: &[MemberPath]) -> String {
    if route.is_empty() { ".".into() } else { route.concat().join(".") }
}

#[inline]
pub fn get_member<'v>(object: &'v Value, path: &[String]) -> &'v Value {
    path.iter().fold(object, |parent, name| &parent[name])
}

/// Returns the item of a list that holds one string or number.
pub fn get_single_value(list: &Value) -> Option<&Value> {
    match &list.as_array()?[..] {
        [item @ (Value::String(_) | Value::Number(_))] => Some(item),
        _ => None,
    }
}

/// Returns the path of the object whose members `--table PATH.*` selects as a list.
pub fn find_keyed_path<'a>(origin: &Origin<'a>) -> Option<impl Iterator<Item = &'a str> + use<'a>> {
    Some(origin.options.table.as_ref()?.strip_suffix('*')?.split_terminator('.'))
}

/// Replaces the object at `path` of `record` by a list with a `key` and a `value` for each member that is an
/// object or a list.
pub fn expand_keys<'a>(record: &mut Value, mut path: impl Iterator<Item = &'a str>) {
    let mut is_top_level = true;
    let target = path.try_fold(record, |parent, name| {
        is_top_level = false;
        parent.get_mut(name)
    });
    if let Some(target) = target
        && let Value::Object(members) = target
    {
        let members =
            std::mem::take(members).into_iter().filter(|(_, value)| value.is_object() || value.is_array());
        let entries =
            members.map(|(key, value)| Value::from_iter([("key", key.into()), ("value", value)])).collect();
        *target = if is_top_level {
            Value::from_iter([("entries", Value::Array(entries))])
        } else {
            Value::Array(entries)
        };
    }
}

/// Returns the empty route, followed by that of each list of objects in `records`.
pub fn find_routes(records: &[&Value]) -> Vec<ListRoute> {
    let mut routes = vec![Vec::new()];
    for record in records.iter().filter(|record| !is_geometry(record)) {
        add_routes(record, &mut Vec::new(), &mut Vec::new(), &mut routes);
    }
    routes
}

fn add_routes(object: &Value, route: &mut ListRoute, path: &mut MemberPath, routes: &mut Vec<ListRoute>) {
    for (name, member) in object.as_object().into_iter().flatten() {
        let items = match member {
            Value::Array(items) if items.iter().any(Value::is_object) => Some(&items[..]),
            // A wrapped feature is a list of one.
            Value::Object(_) if member["type"] == "Feature" => Some(std::slice::from_ref(member)),
            Value::Object(_) if !is_geometry(member) && name != "temporalGeometry" => None,
            _ => continue,
        };
        path.push(name.clone());
        if let Some(items) = items {
            route.push(path.clone());
            if routes.len() <= MAX_LIST_COUNT && !routes.contains(route) {
                routes.push(route.clone());
            }
            for item in items.iter().filter(|item| !is_geometry(item)) {
                add_routes(item, route, &mut Vec::new(), routes);
            }
            route.pop();
        } else {
            add_routes(member, route, path, routes);
        }
        path.pop();
    }
}

/// Calls `visit` for each item at the end of `route`, with its ancestors followed by the item. `lineage`
/// initially holds the record.
///
/// An object in place of a list is a list of one. An absent list gives one empty item, so that its parent is
/// rejected as a row instead of being lost.
pub fn visit_items<'v>(
    lineage: &mut Vec<&'v Value>,
    route: &[MemberPath],
    visit: &mut impl FnMut(&[&'v Value]) -> Result<()>,
) -> Result<()> {
    static EMPTY_OBJECT: LazyLock<Value> = LazyLock::new(|| Map::new().into());
    let (Some(parent @ Value::Object(_)), [path, rest @ ..]) = (lineage.last().copied(), route) else {
        return visit(lineage);
    };
    let items = match get_member(parent, path) {
        Value::Array(items) => items,
        Value::Null => std::slice::from_ref(&*EMPTY_OBJECT),
        item => std::slice::from_ref(item),
    };
    for item in items {
        lineage.push(item);
        visit_items(lineage, rest, visit)?;
        lineage.pop();
    }
    Ok(())
}
