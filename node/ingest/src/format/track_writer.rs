//! Emits the points of a format whose columns are fixed: GPX, TCX and NMEA.

use anyhow::Result;

use super::batch_writer::RowBatchWriter;
use super::origin::Origin;
use super::receiver::TableReceiver;

const COLUMNS: [&str; 4] = ["time", "lon", "lat", "track"];

/// The cells of one row, as text.
#[derive(Default)]
pub struct TrackPoint {
    pub time: String,
    pub lon: String,
    pub lat: String,
    /// The name of the track.
    pub track: String,
}

impl TrackPoint {
    /// Clears all cells except the name of the track.
    pub fn clear_fix(&mut self) {
        [&mut self.time, &mut self.lon, &mut self.lat].into_iter().for_each(String::clear);
    }
}

pub struct TrackWriter<'a> {
    writer: RowBatchWriter<'a>,
    point_count: u64,
}

impl<'a> TrackWriter<'a> {
    pub fn begin_table(
        format: &str,
        origin: &Origin<'_>,
        receiver: &'a mut dyn TableReceiver,
    ) -> Result<Self> {
        let writer = RowBatchWriter::begin_table(COLUMNS.map(String::from).into(), format, origin, receiver)?;
        Ok(Self { writer, point_count: 0 })
    }

    /// A rejected row is listed with its `line`, or without one, with the number of the point.
    pub fn write_point(&mut self, point: &TrackPoint, line: Option<u64>) -> Result<()> {
        self.point_count += 1;
        let cells = [&point.time, &point.lon, &point.lat, &point.track];
        self.writer.write_row(line.unwrap_or(self.point_count), |_, (_, column), batch| {
            batch.push_text(cells[column].as_bytes())
        })
    }

    /// Returns the number of points.
    pub fn finish(mut self) -> Result<u64> {
        self.writer.flush()?;
        Ok(self.point_count)
    }
}
