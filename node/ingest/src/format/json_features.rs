//! Separates the geometry of a JSON object from its other members: GeoJSON and Moving Features.

use serde_json::Value;

/// Properties that list the time of each point of a line.
const TIME_LIST_NAMES: [&str; 5] = ["datetimes", "coordTimes", "times", "timestamps", "time"];

/// Members of a temporal geometry that list its parts. MobilityDB writes `sequences`.
pub const PART_LIST_NAMES: [&str; 3] = ["prisms", "members", "sequences"];

/// The coordinates and the time of each point.
type Track<'v> = Vec<(&'v Value, &'v Value)>;

/// The components of a record.
pub struct RecordParts<'v> {
    pub members: &'v Value,
    pub geometry: Option<&'v Value>,
    /// Set if the geometry is a track.
    pub track: Option<Track<'v>>,
}

pub fn is_feature(record: &Value) -> bool {
    record["type"] == "Feature" || ["geometry", "properties"].iter().all(|name| record.get(name).is_some())
}

fn is_temporal_geometry(value: &Value) -> bool {
    value["type"].as_str().is_some_and(|kind| kind.starts_with("Moving"))
        && (value["coordinates"].is_array() || PART_LIST_NAMES.iter().any(|name| value[name].is_array()))
}

/// Whether `value` is a GeoJSON or Moving Features geometry, whose members are neither columns nor rows.
pub fn is_geometry(value: &Value) -> bool {
    let kind = value["type"].as_str().unwrap_or_default().trim_prefix("Multi");
    (["Point", "LineString", "Polygon"].contains(&kind) && value["coordinates"].is_array())
        || is_temporal_geometry(value)
}

impl<'v> RecordParts<'v> {
    /// Returns `None` if `record` is not an object, or is a track whose time count differs from its point
    /// count.
    pub fn from_record(record: &'v Value) -> Option<Self> {
        let object = record.as_object()?;
        let is_feature = is_feature(record);
        let members = if is_feature { &record["properties"] } else { record };
        let geometry = object.get("temporalGeometry").or_else(|| match is_feature {
            true => Some(&record["geometry"]),
            false if is_temporal_geometry(record) => Some(record),
            false => object
                .values()
                .find(|member| member["coordinates"].is_array() || is_temporal_geometry(member)),
        });
        let mut track = Vec::new();
        if let Some(geometry) = geometry.filter(|geometry| geometry["type"] != "Point") {
            add_track(geometry, members, &mut track)?;
        }
        Some(Self { members, geometry, track: (!track.is_empty()).then_some(track) })
    }
}

fn add_track<'v>(geometry: &'v Value, properties: &'v Value, track: &mut Track<'v>) -> Option<()> {
    if let Some(parts) = PART_LIST_NAMES.iter().find_map(|name| geometry[name].as_array()) {
        return parts.iter().try_for_each(|part| add_track(part, properties, track));
    }
    // MobilityDB 1.0 writes a single instant without lists.
    if geometry["datetimes"].is_string() {
        track.push((&geometry["coordinates"], &geometry["datetimes"]));
        return Some(());
    }
    let is_multiple = geometry["type"] == "MultiLineString";
    let flatten_list = |list: &'v Value| -> Vec<&'v Value> {
        let items = |list: &'v Value| list.as_array().into_iter().flatten();
        if is_multiple { items(list).flat_map(items).collect() } else { items(list).collect() }
    };
    let points = flatten_list(&geometry["coordinates"]);
    let lists = [&geometry["datetimes"], &properties["coordinateProperties"]["times"]].into_iter();
    match lists
        .chain(TIME_LIST_NAMES.iter().map(|name| &properties[name]))
        .find(|list| list.is_array())
        .map(flatten_list)
    {
        Some(times) if times.len() != points.len() => return None,
        Some(times) => track.extend(points.into_iter().zip(times)),
        // A fourth coordinate is a time.
        None if points.first().is_some_and(|point| point[3].is_number()) => {
            track.extend(points.into_iter().map(|point| (point, &point[3])))
        }
        None => {}
    }
    Some(())
}
