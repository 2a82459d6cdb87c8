//! Reads what a Parquet file's writer recorded about its columns: time zones and reference systems.

use anyhow::{Result, bail};
use arrow_schema::{DataType, Schema};
use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::tz::TimeZone;
use myrmex_support::timezone::parse_zone;
use parquet::arrow::ARROW_SCHEMA_META_KEY;
use parquet::basic::{LogicalType, Type as PhysicalType};
use parquet::file::metadata::FileMetaData;
use parquet::schema::types::ColumnDescriptor;
use serde_json::Value;

use super::origin::Origin;
use crate::schema::roles::Role;

/// Identifiers of longitude and latitude in WGS 84.
const WGS84_NAMES: [&str; 5] = ["OGC:CRS84", "OGC:CRS84h", "EPSG:4326", "EPSG:4979", "srid:4326"];

pub struct WriterMetadata {
    /// The library applies this schema only where its units equal the stored ones, so it is decoded here.
    arrow_schema: Option<Schema>,
    /// The GeoParquet metadata, or null.
    geo: Value,
    /// Impala stores local time in INT96, whereas Spark and Hive store UTC.
    is_impala: bool,
}

pub struct TimestampZone {
    /// Whether the column is INT96 and holds UTC. That type has no flag of its own.
    pub is_int96_instant: bool,
    /// The zone in which the writer showed the instants, unless it is UTC.
    pub display_zone: Option<TimeZone>,
}

impl WriterMetadata {
    pub fn from_file_metadata(metadata: &FileMetaData) -> Self {
        let get_value = |key: &str| {
            metadata.key_value_metadata()?.iter().find(|entry| entry.key == key)?.value.as_deref()
        };
        let decode_schema =
            |text| arrow_ipc::convert::try_schema_from_ipc_buffer(&BASE64_STANDARD.decode(text).ok()?).ok();
        Self {
            arrow_schema: get_value(ARROW_SCHEMA_META_KEY).and_then(decode_schema),
            geo: get_value("geo").and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default(),
            is_impala: metadata.created_by().is_some_and(|writer| writer.starts_with("impala")),
        }
    }

    pub fn get_primary_geometry_name(&self) -> Option<&str> {
        self.geo["primary_column"].as_str()
    }

    fn find_arrow_type(&self, path: &[String]) -> Option<&DataType> {
        let (first, rest) = path.split_first()?;
        let outermost = self.arrow_schema.as_ref()?.field_with_name(first).ok()?.data_type();
        rest.iter().try_fold(outermost, |parent, name| match parent {
            DataType::Struct(fields) => Some(fields.find(name)?.1.data_type()),
            _ => None,
        })
    }

    pub fn get_timestamp_zone(&self, column: &ColumnDescriptor) -> TimestampZone {
        let (is_instant, zone_name) = match self.find_arrow_type(column.path().parts()) {
            Some(DataType::Timestamp(_, zone_name)) => (zone_name.is_some(), zone_name.as_deref()),
            _ => (!self.is_impala, None),
        };
        TimestampZone {
            is_int96_instant: is_instant && column.physical_type() == PhysicalType::INT96,
            display_zone: zone_name
                .and_then(|name| parse_zone(name).ok())
                .filter(|zone| *zone != TimeZone::UTC),
        }
    }

    /// Fails if the geometry `column` is not in degrees, unless the options say what its coordinates are.
    pub fn validate_crs(&self, column: &ColumnDescriptor, origin: &Origin<'_>) -> Result<()> {
        let crs = match (self.geo["columns"][&column.path().parts()[0]].get("crs"), column.logical_type_ref())
        {
            (Some(crs), _) => crs.clone(),
            (None, Some(LogicalType::Geometry(geometry))) if let Some(text) = &geometry.crs => {
                serde_json::from_str(text).unwrap_or_else(|_| text.as_str().into())
            }
            // An absent CRS is WGS 84, whereas a null one is undefined.
            _ => return Ok(()),
        };
        let has_selected_axes = origin.get_selections().keys().copied().any(Role::is_axis);
        if is_in_degrees(&crs) || has_selected_axes || origin.options.crs.is_some() {
            return Ok(());
        }
        let name = crs["name"].as_str().or(crs.as_str()).unwrap_or("undefined");
        bail!(
            "the reference system of the geometry is {name:.80}: give it as --crs (wgs84 for degrees), or give \
             --columns x=lon,y=lat to keep planar metres"
        )
    }
}

/// `crs` is PROJJSON or an identifier.
fn is_in_degrees(crs: &Value) -> bool {
    match crs["type"].as_str() {
        Some("BoundCRS") => is_in_degrees(&crs["source_crs"]),
        Some("CompoundCRS") => is_in_degrees(&crs["components"][0]),
        Some(kind) => kind == "GeographicCRS",
        // Before version 0.4, GeoParquet has WKT.
        None => crs.as_str().is_some_and(|text| {
            text.starts_with("GEOGC") || WGS84_NAMES.iter().any(|name| name.eq_ignore_ascii_case(text))
        }),
    }
}
