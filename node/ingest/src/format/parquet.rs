//! Reads Parquet, including GeoParquet points. Only the mapped columns are decoded.

use std::fs::File;
use std::path::Path;

use anyhow::{Context, Result, bail};
use arrow_array::cast::AsArray;
use arrow_array::types::*;
use arrow_array::{Array, ArrayRef, RecordBatch, downcast_integer_array};
use arrow_schema::{DataType, TimeUnit};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use myrmex_model::time::{Instant, LocalTime};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder,
};

use super::batch_writer::RowBatchWriter;
use super::column_names::add_geometry_columns;
use super::nested_names::{apply_selected_names, name_columns};
use super::origin::Origin;
use super::parquet_metadata::{TimestampZone, WriterMetadata};
use super::receiver::TableReceiver;
use crate::row::{RawTimestamp, TypedValue};
use crate::row_batch::RowBatch;
use crate::schema::roles::Role;

const ROWS_PER_BATCH: usize = 8192;

/// Names of the geometry column in a file without GeoParquet metadata.
const GEOMETRY_NAMES: [&str; 3] = ["geometry", "geom", "wkb_geometry"];

/// Pushes the cell at the given row index.
type CellWriter<'a> = Box<dyn Fn(usize, &mut RowBatch) + 'a>;

struct LeafColumn {
    leaf: usize,
    /// Index of the coordinate, if the leaf holds WKB geometries.
    axis: Option<usize>,
    is_geometry: bool,
}

pub fn read_parquet(path: &Path, origin: &Origin<'_>, receiver: &mut dyn TableReceiver) -> Result<()> {
    let file = File::open(path)?;
    // Without the Arrow metadata all strings have one type, but timestamps lose their zone name.
    let parquet_metadata =
        ArrowReaderMetadata::load(&file, ArrowReaderOptions::new().with_skip_arrow_metadata(true))?;
    let writer_metadata = WriterMetadata::from_file_metadata(parquet_metadata.metadata().file_metadata());
    let leaves = parquet_metadata.parquet_schema().columns();
    let (names, columns) = list_columns(&parquet_metadata, &writer_metadata, origin);
    let mut batch_writer = RowBatchWriter::begin_table(names, "Parquet", origin, receiver)?;
    let selected: Vec<(Role, &LeafColumn)> =
        batch_writer.selected_columns.iter().map(|&(role, column)| (role, &columns[column])).collect();
    if let Some((_, column)) = selected.iter().find(|(_, column)| column.is_geometry) {
        writer_metadata.validate_crs(&leaves[column.leaf], origin)?;
    }
    let mask = ProjectionMask::leaves(
        parquet_metadata.parquet_schema(),
        selected.iter().map(|(_, column)| column.leaf),
    );
    let builder = ParquetRecordBatchReaderBuilder::new_with_metadata(file, parquet_metadata.clone());
    let mut line = 0;
    for record_batch in builder.with_projection(mask).with_batch_size(ROWS_PER_BATCH).build()? {
        let record_batch = record_batch?;
        let create_writer = |&(role, column): &(Role, &LeafColumn)| {
            let path = leaves[column.leaf].path().parts();
            let zone = writer_metadata.get_timestamp_zone(&leaves[column.leaf]);
            let array = find_leaf_array(&record_batch, path)
                .with_context(|| format!("the record batch lacks the column {path:?}"))?;
            anyhow::Ok((array.logical_nulls(), create_cell_writer(array, role, column.axis, zone)?))
        };
        let writers = selected.iter().map(|selected| {
            create_writer(selected).with_context(|| format!("column {}", leaves[selected.1.leaf].path()))
        });
        let writers: Vec<_> = writers.collect::<Result<_>>()?;
        for row in 0..record_batch.num_rows() {
            line += 1;
            batch_writer.write_row(line, |index, _, batch| match &writers[index] {
                (Some(nulls), _) if nulls.is_null(row) => batch.push_text(b""),
                (_, write) => write(row, batch),
            })?;
        }
    }
    batch_writer.flush()
}

/// Lists the non-repeated leaf columns, followed by the coordinates of the geometry.
fn list_columns(
    metadata: &ArrowReaderMetadata,
    writer_metadata: &WriterMetadata,
    origin: &Origin<'_>,
) -> (Vec<String>, Vec<LeafColumn>) {
    let primary = writer_metadata.get_primary_geometry_name();
    let is_geometry = |name: &str| primary.map_or(GEOMETRY_NAMES.contains(&name), |primary| primary == name);
    let mut paths = Vec::new();
    let mut columns = Vec::new();
    let mut axes = Vec::new();
    for (leaf, column) in metadata
        .parquet_schema()
        .columns()
        .iter()
        .enumerate()
        .filter(|(_, column)| column.max_rep_level() == 0)
    {
        match column.path().parts() {
            [name] if is_geometry(name) => {
                axes = [0, 1].map(|axis| LeafColumn { leaf, axis: Some(axis), is_geometry: true }).into()
            }
            [name, axis] if is_geometry(name) && (axis == "x" || axis == "y") => {
                axes.push(LeafColumn { leaf, axis: None, is_geometry: true })
            }
            // GeoParquet bounding boxes and data frame indices are not record fields.
            [name, ..] if name.ends_with("bbox") || name.starts_with("__index_level_") => {}
            path => {
                paths.push(path.to_vec());
                columns.push(LeafColumn { leaf, axis: None, is_geometry: false });
            }
        }
    }
    let mut names = name_columns(&paths);
    apply_selected_names(&mut names, &paths, origin);
    if axes.len() == 2 {
        add_geometry_columns(&mut names);
        columns.append(&mut axes);
    }
    (names, columns)
}

fn find_leaf_array<'a>(record_batch: &'a RecordBatch, path: &[String]) -> Option<&'a ArrayRef> {
    let (first, rest) = path.split_first()?;
    rest.iter().try_fold(record_batch.column_by_name(first)?, |parent, name| {
        parent.as_struct_opt()?.column_by_name(name)
    })
}

fn create_primitive_writer<'a, T: ArrowPrimitiveType>(
    array: &'a dyn Array,
    write: impl Fn(T::Native, &mut RowBatch) + 'a,
) -> CellWriter<'a> {
    let values = array.as_primitive::<T>().values();
    Box::new(move |row, batch| write(values[row], batch))
}

/// Omits the zeros that only fill the scale, so that an id of type `decimal(38,10)` is an integer.
fn create_decimal_writer<T: DecimalType>(array: &dyn Array) -> CellWriter<'_> {
    let decimals = array.as_primitive::<T>();
    Box::new(move |row, batch| {
        let text = decimals.value_as_string(row);
        let trimmed =
            if text.contains('.') { text.trim_end_matches('0').trim_end_matches('.') } else { &text };
        batch.push_text(trimmed.as_bytes())
    })
}

fn create_cell_writer(
    array: &dyn Array,
    role: Role,
    axis: Option<usize>,
    zone: TimestampZone,
) -> Result<CellWriter<'_>> {
    let write_time_of_day = |milliseconds: i64, batch: &mut RowBatch| {
        batch.push_display(LocalTime::from_millis(milliseconds).to_civil_time().time())
    };
    Ok(match (array.data_type(), axis) {
        (DataType::Binary, Some(axis)) => {
            let geometries = array.as_binary::<i32>();
            Box::new(move |row, batch| match parse_wkb_point(geometries.value(row)) {
                Some(point) => batch.push_typed(TypedValue::Number(point[axis])),
                None => batch.push_text(b"not a point"),
            })
        }
        (data_type, Some(_)) => {
            bail!("a geometry must be points, in WKB or with members x and y, not {data_type}")
        }
        (DataType::Utf8, _) => {
            let texts = array.as_string::<i32>();
            Box::new(move |row, batch| batch.push_text(texts.value(row).as_bytes()))
        }
        (DataType::Binary, _) => {
            Box::new(move |row, batch| batch.push_text(array.as_binary::<i32>().value(row)))
        }
        (DataType::FixedSizeBinary(16), _) => Box::new(move |row, batch| {
            let hex: String =
                array.as_fixed_size_binary().value(row).iter().map(|byte| format!("{byte:02x}")).collect();
            batch.push_display([0..8, 8..12, 12..16, 16..20, 20..32].map(|group| &hex[group]).join("-"));
        }),
        (DataType::Float64, _) if role.is_axis() => {
            create_primitive_writer::<Float64Type>(array, |value, batch| {
                batch.push_typed(TypedValue::Number(value))
            })
        }
        (DataType::Float64, _) => {
            create_primitive_writer::<Float64Type>(array, |value, batch| batch.push_display(value))
        }
        // Converting through the shortest decimal keeps 116.51 from gaining spurious digits.
        (DataType::Float32, _) => {
            create_primitive_writer::<Float32Type>(array, |value, batch| batch.push_display(value))
        }
        (DataType::Decimal128(..), _) => create_decimal_writer::<Decimal128Type>(array),
        (DataType::Decimal256(..), _) => create_decimal_writer::<Decimal256Type>(array),
        (DataType::Timestamp(unit, utc), _) => {
            let is_instant = utc.is_some() || zone.is_int96_instant;
            let write = move |milliseconds: i64, batch: &mut RowBatch| {
                let offset = |zone: &TimeZone| {
                    Some(zone.to_offset(Timestamp::from_millisecond(milliseconds).ok()?).seconds() / 60)
                };
                let time = match is_instant {
                    true => RawTimestamp::Instant(
                        Instant::from_millis(milliseconds),
                        zone.display_zone.as_ref().and_then(offset).unwrap_or(0) as i16,
                    ),
                    false => RawTimestamp::WallClock(LocalTime::from_millis(milliseconds)),
                };
                if role == Role::Time {
                    batch.push_typed(TypedValue::Time(time))
                } else {
                    batch.push_display(time)
                }
            };
            match unit {
                TimeUnit::Second => {
                    create_primitive_writer::<TimestampSecondType>(array, move |time, batch| {
                        write(time.saturating_mul(1000), batch)
                    })
                }
                TimeUnit::Millisecond => create_primitive_writer::<TimestampMillisecondType>(array, write),
                TimeUnit::Microsecond => {
                    create_primitive_writer::<TimestampMicrosecondType>(array, move |time, batch| {
                        write(time.div_euclid(1000), batch)
                    })
                }
                TimeUnit::Nanosecond => {
                    create_primitive_writer::<TimestampNanosecondType>(array, move |time, batch| {
                        write(time.div_euclid(1_000_000), batch)
                    })
                }
            }
        }
        (DataType::Date32, _) => create_primitive_writer::<Date32Type>(array, |day, batch| {
            batch.push_display(LocalTime::from_epoch_day(day).to_civil_time().date())
        }),
        (DataType::Time32(TimeUnit::Millisecond), _) => {
            create_primitive_writer::<Time32MillisecondType>(array, move |time, batch| {
                write_time_of_day(time.into(), batch)
            })
        }
        (DataType::Time64(TimeUnit::Microsecond), _) => {
            create_primitive_writer::<Time64MicrosecondType>(array, move |time, batch| {
                write_time_of_day(time / 1000, batch)
            })
        }
        (DataType::Time64(TimeUnit::Nanosecond), _) => {
            create_primitive_writer::<Time64NanosecondType>(array, move |time, batch| {
                write_time_of_day(time / 1_000_000, batch)
            })
        }
        (DataType::Boolean, _) => {
            Box::new(move |row, batch| batch.push_display(array.as_boolean().value(row)))
        }
        (DataType::Null, _) => Box::new(|_, batch| batch.push_text(b"")),
        _ => downcast_integer_array!(
            array => Box::new(move |row, batch| batch.push_integer(array.value(row))),
            other => bail!("values of type {other} cannot be the {role}"),
        ),
    })
}

/// Returns the x and y of a point in well-known binary (WKB), ignoring any Z, M or SRID.
fn parse_wkb_point(wkb: &[u8]) -> Option<[f64; 2]> {
    let is_little_endian = *wkb.first()? == 1;
    let (kind, rest) = wkb[1..].split_first_chunk::<4>()?;
    let kind = if is_little_endian { u32::from_le_bytes(*kind) } else { u32::from_be_bytes(*kind) };
    let rest = if kind & 0x2000_0000 != 0 { rest.get(4..)? } else { rest };
    let axes: &[[u8; 8]; 2] = rest.as_chunks().0.first_chunk().filter(|_| (kind & 0xffff) % 1000 == 1)?;
    Some(axes.map(if is_little_endian { f64::from_le_bytes } else { f64::from_be_bytes }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wkb_parser_accepts_both_byte_orders_and_rejects_lines() {
        let [x, y] = [8.5f64, 50.25];
        let little = |kind: u32, extra: &[u8]| {
            [&[1], &kind.to_le_bytes()[..], extra, &x.to_le_bytes(), &y.to_le_bytes()].concat()
        };
        let big = [&[0, 0, 0, 0, 1][..], &x.to_be_bytes(), &y.to_be_bytes()].concat();
        for wkb in [little(1, &[]), little(1001, &[]), little(0xa000_0001, &[0; 4]), big] {
            assert_eq!(parse_wkb_point(&wkb), Some([x, y]));
            assert!((0..21).all(|length| parse_wkb_point(&wkb[..length]).is_none()));
        }
        assert_eq!(parse_wkb_point(&little(2, &[])), None);
    }
}
