//! Reads the tracks and the timed points of a KML file. A placemark's extended data are further columns.

use anyhow::{Result, ensure};
use quick_xml::events::BytesStart;
use serde_json::{Map, Value};

use super::json_records::JsonRecordWriter;
use super::nested_names::match_role;
use super::origin::Origin;
use super::receiver::{SkipReason, SourceEvent, TableReceiver};
use super::xml::{ElementVisitor, XmlReader, iter_attributes};
use crate::limits::MAX_RECORD_BYTES;
use crate::schema::roles::Role;

#[derive(Default)]
struct Placemark {
    name: String,
    extended_data: Map<String, Value>,
    /// The time of `points`.
    time: Option<String>,
    /// Coordinate tuples, as text.
    points: Vec<String>,
    /// Parallel to `track_points`, once each track has ended.
    track_times: Vec<String>,
    track_points: Vec<String>,
    /// Total size of the elements so far.
    bytes: usize,
}

struct KmlParser<'a> {
    origin: &'a Origin<'a>,
    records: JsonRecordWriter<'a>,
    placemark: Placemark,
    /// The name of the open `Data` or `SimpleData` element.
    data_name: String,
    record_count: u64,
    waypoint_count: u64,
    line_count: u64,
}

pub fn read_kml(reader: XmlReader<'_>, origin: &Origin<'_>, receiver: &mut dyn TableReceiver) -> Result<()> {
    let mut parser = KmlParser {
        origin,
        records: JsonRecordWriter::new("KML", origin, receiver),
        placemark: Placemark::default(),
        data_name: String::new(),
        record_count: 0,
        waypoint_count: 0,
        line_count: 0,
    };
    reader.visit_elements(&mut parser)?;
    let KmlParser { records, record_count, waypoint_count, line_count, .. } = parser;
    if record_count > 0 {
        records.finish()?;
    }
    receiver.receive_event(SourceEvent::IgnoredItems("waypoint", waypoint_count));
    receiver.receive_event(SourceEvent::IgnoredItems("untimed line", line_count));
    ensure!(record_count > 0, SkipReason::NoTrack);
    Ok(())
}

impl ElementVisitor for KmlParser<'_> {
    fn enter_element(&mut self, path: &str, tag: &BytesStart<'_>) {
        if path.ends_with("/Data") || path.ends_with("/SimpleData") {
            self.data_name = iter_attributes(tag)
                .find(|(name, _)| *name == "name")
                .map_or_default(|(_, value)| value.into());
        }
    }

    fn leave_element(&mut self, path: &str, text: &str) -> Result<()> {
        let Some((_, path)) = path.split_once("/Placemark") else { return Ok(()) };
        let placemark = &mut self.placemark;
        placemark.bytes += path.len() + text.len();
        ensure!(placemark.bytes <= MAX_RECORD_BYTES, "one placemark is larger than the limit of 32 MiB");
        match path {
            "" => self.write_placemark()?,
            "/name" => placemark.name = text.into(),
            "/TimeStamp/when" | "/TimeSpan/begin" => placemark.time = Some(text.into()),
            "/ExtendedData/Data/value" | "/ExtendedData/SchemaData/SimpleData" => {
                placemark.extended_data.insert(self.data_name.clone(), text.into());
            }
            _ if path.ends_with("/Point/coordinates") => placemark.points.push(text.into()),
            _ if path.ends_with("/Track/when") => placemark.track_times.push(text.into()),
            _ if path.ends_with("/Track/coord") => placemark.track_points.push(text.into()),
            _ if path.ends_with("/Track") => ensure!(
                placemark.track_times.len() == placemark.track_points.len(),
                "the track \"{:.40}\" has {} <when> and {} <coord> elements, which must be equally many",
                placemark.name,
                placemark.track_times.len(),
                placemark.track_points.len()
            ),
            _ => self.line_count += u64::from(path.ends_with("/LineString")),
        }
        Ok(())
    }
}

impl KmlParser<'_> {
    fn write_placemark(&mut self) -> Result<()> {
        let Placemark { name, mut extended_data, time, points, track_times, track_points, .. } =
            std::mem::take(&mut self.placemark);
        // The placemark's own time and position take precedence over copies in its extended data.
        let has_own_time = time.is_some() || !track_times.is_empty();
        let mut has_time = has_own_time;
        extended_data.retain(|name, _| match match_role(name, self.origin) {
            Some((Role::Time | Role::Date, _)) => {
                has_time = true;
                !has_own_time
            }
            role => !role.is_some_and(|(role, _)| role.is_axis()),
        });
        let is_checkpoint = self.origin.is_checkpoint_file();
        extended_data.insert(if is_checkpoint { "name" } else { "track" }.into(), name.into());
        if !has_time && !is_checkpoint {
            self.waypoint_count += points.len() as u64;
            return Ok(());
        }
        // A point beside a track only positions its icon.
        let points = points.iter().filter(|_| track_points.is_empty()).map(|point| (point, time.as_ref()));
        for (point, time) in points.chain(track_points.iter().zip(track_times.iter().map(Some))) {
            let mut record = Map::new();
            record.extend(time.map(|time| ("time".into(), time.as_str().into())));
            let mut coordinates = point.split([',', ' ', '\t', '\n']).filter(|text| !text.is_empty());
            record.extend(["lon", "lat"].map(|axis| (axis.into(), coordinates.next().into())));
            record.extend(extended_data.clone());
            self.record_count += 1;
            self.records.add_record(record.into(), Some(self.record_count))?;
        }
        Ok(())
    }
}
