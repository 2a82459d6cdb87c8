//! Reads the track points of a GPX file. Route points and waypoints are not fixes and are skipped.

use anyhow::{Result, ensure};
use quick_xml::events::BytesStart;

use super::origin::Origin;
use super::receiver::{SkipReason, SourceEvent, TableReceiver};
use super::track_writer::{TrackPoint, TrackWriter};
use super::xml::{ElementVisitor, XmlReader, iter_attributes};

struct GpxParser<'a> {
    writer: TrackWriter<'a>,
    point: TrackPoint,
    route_point_count: u64,
    waypoint_count: u64,
}

pub fn read_gpx(reader: XmlReader<'_>, origin: &Origin<'_>, receiver: &mut dyn TableReceiver) -> Result<()> {
    let writer = TrackWriter::begin_table("GPX", origin, receiver)?;
    let mut parser =
        GpxParser { writer, point: TrackPoint::default(), route_point_count: 0, waypoint_count: 0 };
    reader.visit_elements(&mut parser)?;
    let GpxParser { writer, route_point_count, waypoint_count, .. } = parser;
    let point_count = writer.finish()?;
    receiver.receive_event(SourceEvent::IgnoredItems("route point", route_point_count));
    receiver.receive_event(SourceEvent::IgnoredItems("waypoint", waypoint_count));
    ensure!(point_count > 0, SkipReason::NoTrack);
    Ok(())
}

impl ElementVisitor for GpxParser<'_> {
    fn enter_element(&mut self, path: &str, tag: &BytesStart<'_>) {
        match path {
            "/trk" => self.point.track.clear(),
            "/trk/trkseg/trkpt" | "/trk/trkpt" => {
                self.point.clear_fix();
                for (name, value) in iter_attributes(tag) {
                    match name {
                        "lon" => self.point.lon.push_str(&value),
                        "lat" => self.point.lat.push_str(&value),
                        _ => {}
                    }
                }
            }
            "/rte/rtept" => self.route_point_count += 1,
            "/wpt" => self.waypoint_count += 1,
            _ => {}
        }
    }

    fn leave_element(&mut self, path: &str, text: &str) -> Result<()> {
        match path {
            "/trk/name" => text.clone_into(&mut self.point.track),
            "/trk/trkseg/trkpt/time" | "/trk/trkpt/time" => {
                text.clone_into(&mut self.point.time);
                // The schema defines all times as UTC.
                let is_clock_digit = |c: char| c.is_ascii_digit() || c == ':' || c == '.';
                if !text.ends_with('Z')
                    && text.split_once(':').is_some_and(|(_, rest)| rest.chars().all(is_clock_digit))
                {
                    self.point.time.push('Z');
                }
            }
            "/trk/trkseg/trkpt/fix" | "/trk/trkpt/fix" if text == "none" => self.point.lat.clear(),
            "/trk/trkseg/trkpt" | "/trk/trkpt" => self.writer.write_point(&self.point, None)?,
            _ => {}
        }
        Ok(())
    }
}
