//! Parquet values keep the meaning that their writer gave them.

use std::sync::Arc;

use arrow_array::{
    ArrayRef, Decimal128Array, Float64Array, StringArray, StructArray, TimestampMillisecondArray,
};
use parquet::arrow::{ARROW_SCHEMA_META_KEY, encode_arrow_schema};
use parquet::data_type::{ByteArrayType, Int64Type, Int96, Int96Type};
use parquet::file::metadata::KeyValue;
use parquet::file::properties::WriterProperties;
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::parser::parse_message_type;
use serde_json::{Value, json};

use crate::fixtures::assert_contains_all;
use crate::fixtures::format_checks::{assert_same_as_csv, ingest_expecting_error};
use crate::fixtures::format_writers::{Files, create_single_file, encode_parquet_columns};

/// 2024-03-14T00:05Z.
const UNIX_SECONDS: i64 = 1_710_374_700;
const PASS: &str = "plate,time,camera\n412345678,2024-03-14T08:05+08:00,G1\n";

fn create_text_array(text: &str) -> ArrayRef {
    Arc::new(StringArray::from(vec![text]))
}

/// Writes `PASS` with the time as INT96 or as INT64 milliseconds. `arrow_time` gives the Arrow type, if any.
fn encode_pass(is_int96: bool, arrow_time: Option<ArrayRef>) -> Files {
    let time_field = if is_int96 { "int96 time" } else { "int64 time (TIMESTAMP(MILLIS,true))" };
    let message = format!(
        "message m {{ required binary plate (STRING); required binary camera (STRING); required {time_field}; }}"
    );
    let metadata = arrow_time.map(|time| {
        let columns = [("plate", create_text_array("")), ("camera", create_text_array("")), ("time", time)];
        let schema = arrow_array::RecordBatch::try_from_iter(columns).unwrap().schema();
        vec![KeyValue::new(ARROW_SCHEMA_META_KEY.into(), encode_arrow_schema(&schema))]
    });
    let properties = WriterProperties::builder().set_key_value_metadata(metadata).build();
    let mut writer = SerializedFileWriter::new(
        Vec::new(),
        parse_message_type(&message).unwrap().into(),
        properties.into(),
    )
    .unwrap();
    let mut group = writer.next_row_group().unwrap();
    for text in ["412345678", "G1"] {
        let mut column = group.next_column().unwrap().unwrap();
        column.typed::<ByteArrayType>().write_batch(&[text.into()], None, None).unwrap();
        column.close().unwrap();
    }
    let mut column = group.next_column().unwrap().unwrap();
    let nanoseconds = UNIX_SECONDS % 86_400 * 1_000_000_000;
    let julian_day = UNIX_SECONDS / 86_400 + 2_440_588;
    let int96 = Int96::from(vec![nanoseconds as u32, (nanoseconds >> 32) as u32, julian_day as u32]);
    match is_int96 {
        true => column.typed::<Int96Type>().write_batch(&[int96], None, None).unwrap(),
        false => column.typed::<Int64Type>().write_batch(&[UNIX_SECONDS * 1000], None, None).unwrap(),
    };
    column.close().unwrap();
    group.close().unwrap();
    create_single_file("a.parquet", writer.into_inner().unwrap())
}

#[test]
fn int96_is_utc_unless_the_arrow_schema_has_no_zone() {
    assert_same_as_csv(encode_pass(true, None), "--timezone Asia/Shanghai", PASS);
    let wall_clock = Arc::new(TimestampMillisecondArray::from(vec![0]));
    assert_same_as_csv(
        encode_pass(true, Some(wall_clock)),
        "--timezone Asia/Shanghai",
        &PASS.replace("08:05", "00:05"),
    );
}

#[test]
fn the_zone_of_a_timestamp_survives_a_coerced_unit_and_a_struct() {
    let seconds = Arc::new(arrow_array::TimestampSecondArray::from(vec![0]).with_timezone("Asia/Shanghai"));
    for is_int96 in [false, true] {
        assert_same_as_csv(encode_pass(is_int96, Some(seconds.clone())), "", PASS);
    }
    let time: ArrayRef =
        Arc::new(TimestampMillisecondArray::from(vec![UNIX_SECONDS * 1000]).with_timezone("Asia/Shanghai"));
    let event =
        Arc::new(StructArray::try_from(vec![("time", time), ("camera", create_text_array("G1"))]).unwrap());
    let file = encode_parquet_columns(vec![("plate", create_text_array("412345678")), ("read", event)], None);
    assert_same_as_csv(create_single_file("a.parquet", file), "--columns time=read.time", PASS);
}

#[test]
fn a_decimal_id_has_no_fraction() {
    let id = Decimal128Array::from(vec![4_123_456_780_000_000_000]).with_precision_and_scale(38, 10).unwrap();
    let columns = vec![
        ("plate", Arc::new(id) as ArrayRef),
        ("time", create_text_array("2024-03-14T08:05+08:00")),
        ("camera", create_text_array("G1")),
    ];
    assert_same_as_csv(create_single_file("a.parquet", encode_parquet_columns(columns, None)), "", PASS);
}

#[test]
fn a_geometry_that_is_not_declared_in_degrees_needs_an_option() {
    let encode_with_crs = |crs: Value| {
        let [x, y] = [8.5, 47.25].map(|value| Arc::new(Float64Array::from(vec![value])) as ArrayRef);
        let geometry = Arc::new(StructArray::try_from(vec![("x", x), ("y", y)]).unwrap());
        let geo = json!({ "primary_column": "geometry", "columns": { "geometry": { "crs": crs } } });
        let columns = vec![("time", create_text_array("2024-03-14 08:05")), ("geometry", geometry)];
        create_single_file(
            "A.parquet",
            encode_parquet_columns(columns, Some(KeyValue::new("geo".into(), geo.to_string()))),
        )
    };
    let expected = "vehicle,time,lon,lat\nA,2024-03-14 08:05,8.5,47.25\n";
    assert_same_as_csv(encode_with_crs(json!({ "type": "GeographicCRS", "name": "WGS 84" })), "", expected);
    for (crs, name) in
        [(Value::Null, "undefined"), (json!({ "type": "ProjectedCRS", "name": "LV95" }), "LV95")]
    {
        assert_contains_all(
            &ingest_expecting_error(encode_with_crs(crs.clone()), ""),
            &[name, "--crs", "x=lon,y=lat"],
        );
        assert_same_as_csv(encode_with_crs(crs.clone()), "--crs wgs84", expected);
        assert_same_as_csv(encode_with_crs(crs), "--columns x=lon,y=lat", expected);
    }
}
