//! Reads the track points of Garmin's Training Center XML. A course is a planned route and is skipped.

use anyhow::{Result, ensure};
use quick_xml::events::BytesStart;

use super::origin::Origin;
use super::receiver::{SkipReason, SourceEvent, TableReceiver};
use super::track_writer::{TrackPoint, TrackWriter};
use super::xml::{ElementVisitor, XmlReader};

struct TcxParser<'a> {
    writer: TrackWriter<'a>,
    point: TrackPoint,
    route_point_count: u64,
}

pub fn read_tcx(reader: XmlReader<'_>, origin: &Origin<'_>, receiver: &mut dyn TableReceiver) -> Result<()> {
    let writer = TrackWriter::begin_table("TCX", origin, receiver)?;
    let mut parser = TcxParser { writer, point: TrackPoint::default(), route_point_count: 0 };
    reader.visit_elements(&mut parser)?;
    let TcxParser { writer, route_point_count, .. } = parser;
    let point_count = writer.finish()?;
    receiver.receive_event(SourceEvent::IgnoredItems("route point", route_point_count));
    ensure!(point_count > 0, SkipReason::NoTrack);
    Ok(())
}

impl ElementVisitor for TcxParser<'_> {
    fn enter_element(&mut self, path: &str, _: &BytesStart<'_>) {
        if path.ends_with("/Trackpoint") {
            self.point.clear_fix();
        }
    }

    fn leave_element(&mut self, path: &str, text: &str) -> Result<()> {
        match path.split_once("/Trackpoint").map(|(_, rest)| rest) {
            None if path.ends_with("/Activity/Id") => text.clone_into(&mut self.point.track),
            Some("/Time") => text.clone_into(&mut self.point.time),
            Some("/Position/LongitudeDegrees") => text.clone_into(&mut self.point.lon),
            Some("/Position/LatitudeDegrees") => text.clone_into(&mut self.point.lat),
            Some("") if path.starts_with("/Courses/") => self.route_point_count += 1,
            Some("") => self.writer.write_point(&self.point, None)?,
            _ => {}
        }
        Ok(())
    }
}
