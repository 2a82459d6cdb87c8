//! The storage operations that differ between passes and fixes: columns, sort order and area filter.

use std::cmp::Ordering;
use std::sync::Arc;

use anyhow::Result;
use arrow_array::cast::AsArray;
use arrow_array::types::{Float32Type, Float64Type};
use arrow_array::{ArrayRef, Float32Array, Float64Array};
use bytemuck::Zeroable;
use myrmex_model::appearance::AppearanceCodec;
use myrmex_model::record::{Fix, Pass, Record, RecordKind, Speed};
use myrmex_model::record_filter::RecordFilter;
use myrmex_model::time::Instant;

use crate::column_codec::{
    BatchDecoder, SKIPPED_INDEX, TextDictionaries, build_column, build_dictionary_array, fill_from_column,
};
use crate::counting_sort::CountingSorter;
use crate::label_kind::LabelKind;

/// A column's name and values, and whether it may hold nulls.
pub type NamedColumn = (&'static str, ArrayRef, bool);

pub trait StoredRecord: Record {
    /// Returns a record with only `instant` set, for the decoder to complete.
    fn from_instant(instant: Instant) -> Self;

    fn set_plate(&mut self, plate: u32);

    fn set_utc_offset(&mut self, minutes: i16);

    fn as_pass(&self) -> Option<&Pass>;

    /// `ranks` maps old to new checkpoint indexes, direction indexes and appearances.
    fn remap_labels(self, ranks: [&[u32]; 3]) -> Self;

    /// Whether the record passes the area and the checkpoints of `filter`. `checkpoints` gives that for each of
    /// the site's checkpoints.
    fn is_at_selected_location(&self, filter: &RecordFilter, checkpoints: &[bool]) -> bool;

    /// The sort order of a chunk, in which duplicates are equal. It ignores the class, so that a record that
    /// was stored without one is still recognised. `vehicles` maps a plate index to its vehicle.
    fn compare_stored(&self, other: &Self, vehicles: &[u32], codec: AppearanceCodec) -> Ordering;

    /// Sorts `records` as `compare_stored` does, except for ties within one instant.
    fn presort_records(records: &mut [Self], vehicles: &[u32]);

    /// Returns the columns that are specific to this type of record.
    fn encode_columns(
        records: &[Self],
        texts: &TextDictionaries,
        kind: RecordKind,
    ) -> Result<Vec<NamedColumn>>;

    /// Returns `None` if the columns do not match those of `encode_columns`. Also decodes the class.
    fn decode_columns(decoder: &mut BatchDecoder<'_, Self>) -> Option<()>;

    /// Whether one of its texts was mapped to no index.
    fn is_skipped(&self) -> bool {
        self.plate() == SKIPPED_INDEX || self.appearance() == SKIPPED_INDEX as u16
    }
}

impl StoredRecord for Pass {
    fn from_instant(instant: Instant) -> Self {
        Self {
            instant,
            plate: SKIPPED_INDEX,
            checkpoint: SKIPPED_INDEX,
            speed: Speed::UNKNOWN,
            ..Self::zeroed()
        }
    }

    fn set_plate(&mut self, plate: u32) {
        self.plate = plate;
    }

    fn set_utc_offset(&mut self, minutes: i16) {
        self.utc_offset_minutes = minutes;
    }

    #[inline]
    fn as_pass(&self) -> Option<&Pass> {
        Some(self)
    }

    #[inline]
    fn remap_labels(self, [checkpoints, directions, appearances]: [&[u32]; 3]) -> Self {
        Self {
            checkpoint: checkpoints[self.checkpoint as usize],
            direction: directions[usize::from(self.direction)] as u16,
            appearance: appearances[usize::from(self.appearance)] as u16,
            ..self
        }
    }

    fn is_at_selected_location(&self, _: &RecordFilter, checkpoints: &[bool]) -> bool {
        checkpoints[self.checkpoint as usize]
    }

    #[inline]
    fn compare_stored(&self, other: &Self, vehicles: &[u32], codec: AppearanceCodec) -> Ordering {
        let get_instant_and_checkpoint =
            |pass: &Self| i128::from(pass.instant.as_millis()) << 32 | i128::from(pass.checkpoint);
        let get_tie_breaker = |pass: &Self| {
            (vehicles[pass.plate as usize], pass.direction, codec.get_colour(pass.appearance), pass.speed)
        };
        get_instant_and_checkpoint(self)
            .cmp(&get_instant_and_checkpoint(other))
            .then_with(|| get_tie_breaker(self).cmp(&get_tie_breaker(other)))
    }

    /// Most files are already sorted by time, and the sort allocates its buffer before it checks that.
    fn presort_records(passes: &mut [Self], _: &[u32]) {
        if !passes.is_sorted_by_key(|pass| pass.instant) {
            passes.sort_by_key(|pass| pass.instant);
        }
    }

    fn encode_columns(passes: &[Self], texts: &TextDictionaries, _: RecordKind) -> Result<Vec<NamedColumn>> {
        let [checkpoints, directions, colours, _] = &texts.labels;
        let checkpoint = build_column(passes, |pass| pass.checkpoint as i32, |_| true);
        let direction = build_column(passes, |pass| pass.direction.into(), |pass| pass.direction > 0);
        let get_colour = |pass: &Self| i32::from(texts.appearance_codec.get_colour(pass.appearance));
        let colour = build_column(passes, get_colour, |pass| get_colour(pass) > 0);
        let kmh = |pass: &Self| f32::from(pass.speed.to_tenths_kmh().unwrap_or(0)) / 10.0;
        let speeds: Float32Array = build_column(passes, kmh, |pass| pass.speed != Speed::UNKNOWN);
        Ok(vec![
            ("checkpoint", build_dictionary_array(checkpoints, checkpoint)?, false),
            ("direction", build_dictionary_array(directions, direction)?, true),
            ("speed", Arc::new(speeds), true),
            ("colour", build_dictionary_array(colours, colour)?, true),
        ])
    }

    fn decode_columns(decoder: &mut BatchDecoder<'_, Self>) -> Option<()> {
        if let Some(speeds) = decoder.batch.column_by_name("speed") {
            fill_from_column(decoder.records, speeds.as_primitive_opt::<Float32Type>()?, |pass, kmh| {
                pass.speed = Speed::from_kmh(kmh.into())
            });
        }
        decoder.batch.column_by_name("checkpoint")?;
        decoder.decode_text_column("checkpoint", Some(LabelKind::Checkpoint), |pass, index| {
            pass.checkpoint = index
        })?;
        decoder.decode_text_column("direction", Some(LabelKind::Direction), |pass, index| {
            pass.direction = index as u16
        })?;
        let codec = decoder.indexer.get_appearance_codec();
        decoder.decode_text_column("colour", Some(LabelKind::Colour), |pass, index| {
            pass.appearance = codec.pack_indexes(index as u16, 0)
        })?;
        decoder.decode_text_column("class", Some(LabelKind::Class), |pass, index| {
            pass.appearance = pass.appearance.saturating_add(index as u16)
        })
    }

    fn is_skipped(&self) -> bool {
        [self.plate, self.checkpoint].contains(&SKIPPED_INDEX)
            || [self.direction, self.appearance].contains(&(SKIPPED_INDEX as u16))
    }
}

impl StoredRecord for Fix {
    fn from_instant(instant: Instant) -> Self {
        Self { instant, plate: SKIPPED_INDEX, ..Self::zeroed() }
    }

    fn set_plate(&mut self, plate: u32) {
        self.plate = plate;
    }

    fn set_utc_offset(&mut self, minutes: i16) {
        self.utc_offset_minutes = minutes;
    }

    #[inline]
    fn as_pass(&self) -> Option<&Pass> {
        None
    }

    #[inline]
    fn remap_labels(self, [.., appearances]: [&[u32]; 3]) -> Self {
        Self { class: appearances[usize::from(self.class)] as u16, ..self }
    }

    fn is_at_selected_location(&self, filter: &RecordFilter, _: &[bool]) -> bool {
        filter.checkpoints.is_empty() && filter.contains_position(Some(self.position()))
    }

    #[inline]
    fn compare_stored(&self, other: &Self, vehicles: &[u32], _: AppearanceCodec) -> Ordering {
        let get_vehicle_and_instant = |fix: &Self| (vehicles[fix.plate as usize], fix.instant);
        get_vehicle_and_instant(self)
            .cmp(&get_vehicle_and_instant(other))
            .then_with(|| self.cmp_details(other))
    }

    /// The counting sort is stable, so each track stays in order whether the file is sorted by time or by
    /// vehicle.
    fn presort_records(fixes: &mut [Self], vehicles: &[u32]) {
        for (_, track) in
            CountingSorter::default().sort_records(fixes, |fix| vehicles[fix.plate as usize] as i32)
        {
            fixes[track].sort_by_key(|fix| fix.instant);
        }
    }

    fn encode_columns(fixes: &[Self], _: &TextDictionaries, kind: RecordKind) -> Result<Vec<NamedColumn>> {
        let [x, y] = if kind.is_planar() { ["x", "y"] } else { ["lon", "lat"] };
        let xs: Float64Array = build_column(fixes, |fix| fix.x, |_| true);
        let ys: Float64Array = build_column(fixes, |fix| fix.y, |_| true);
        Ok(vec![(x, Arc::new(xs), false), (y, Arc::new(ys), false)])
    }

    fn decode_columns(decoder: &mut BatchDecoder<'_, Self>) -> Option<()> {
        let find_axis_column = |names: [&str; 2]| {
            names
                .iter()
                .find_map(|name| decoder.batch.column_by_name(name))?
                .as_primitive_opt::<Float64Type>()
        };
        let xs = find_axis_column(["lon", "x"])?;
        let ys = find_axis_column(["lat", "y"])?;
        fill_from_column(decoder.records, xs, |fix, x| fix.x = x);
        fill_from_column(decoder.records, ys, |fix, y| fix.y = y);
        decoder.decode_text_column("class", Some(LabelKind::Class), |fix, index| fix.class = index as u16)
    }
}
