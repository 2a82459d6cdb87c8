//! The phase in which sites clean, compress and write their tracks.

use super::compress::TrackCompressor;
use super::track_sample::{MAX_SAMPLES, TrackSample};
use crate::shared::track_scan::scan_tracks;
use myrmex_engine::{CsvWriter, Disclosure, Partition, Partitioning, Phase, SiteRows};
use myrmex_model::Result;
use myrmex_model::track::{self, CleaningOptions, CleaningStats, CoordinateSystem, TrackPoint};

/// Bytes reserved for one CSV row, excluding the vehicle name.
const ROW_BYTES: usize = 48;

pub struct PreparePhase;

impl Phase for PreparePhase {
    const NAME: &str = "prepare";
    const DISCLOSURE: Disclosure = Disclosure::Aggregates;
    const IS_STATEFUL: bool = true;
    /// The cleaning options, and the tolerance in metres if tracks are compressed.
    type Broadcast = (CleaningOptions, Option<f64>);
    /// The cleaning statistics and the number of fixes written.
    type Partial = (CleaningStats, u64);
    type State = Vec<TrackSample>;

    fn get_partitioning(_: &Self::Broadcast) -> Partitioning {
        Partitioning::ByVehicle { by_instant: true }
    }

    fn map(
        (cleaning, tolerance): &Self::Broadcast,
        partition: &Partition<'_>,
        samples: &mut Vec<TrackSample>,
    ) -> Result<Self::Partial> {
        let coordinate_system = CoordinateSystem::from_record_kind(partition.site.kind);
        let [x, y] = coordinate_system.axis_names();
        let mut rows = SiteRows::new("fixes", &["vehicle", "time", x, y, "mark"]);
        let mut written_count = 0;
        let mut compressor = tolerance.map(|metres| TrackCompressor::new(coordinate_system, metres));
        samples.clear();
        let cleaning_stats = scan_tracks(partition, cleaning, |track| {
            let name = CsvWriter::quote_field(track.name);
            rows.text.bytes.reserve(track.points.len() * (name.len() + ROW_BYTES));
            let mut sample =
                (samples.len() < MAX_SAMPLES).then(|| TrackSample::from_track(&track, &partition.site.name));
            let mut write = |point: &TrackPoint| {
                write_row(&mut rows.text, &name, point, partition.site.has_zone);
                written_count += 1;
                if let Some(sample) = &mut sample {
                    sample.add_point(point);
                }
            };
            for leg in track::split_at_jumps(track.points) {
                match &mut compressor {
                    Some(compressor) => {
                        compressor.compress_leg(leg).iter().for_each(|&retained| write(&leg[retained]))
                    }
                    None => leg.iter().for_each(&mut write),
                }
            }
            samples.extend(sample);
            rows.end_vehicle(track.name, track.points[0].instant);
        })?;
        partition.tables.write_rows(&partition.site.name, rows)?;
        Ok((cleaning_stats, written_count))
    }

    fn combine((cleaning_stats, written_count): &mut Self::Partial, other: Self::Partial) {
        cleaning_stats.add_counts(&other.0);
        *written_count = written_count.saturating_add(other.1);
    }
}

#[inline]
fn write_row(text: &mut CsvWriter, name: &str, point: &TrackPoint, has_zone: bool) {
    text.write_raw_field(name.as_bytes());
    text.write_time(point.wall_clock(), has_zone.then_some(point.utc_offset_minutes));
    point.coordinates.iter().for_each(|&axis| text.write_number(axis));
    match point {
        TrackPoint { follows_jump: true, .. } => text.write_raw_field(b"jump"),
        TrackPoint { is_interpolated: true, .. } => text.write_raw_field(b"interpolated"),
        _ => text.write_raw_field(b""),
    }
    text.end_row();
}
