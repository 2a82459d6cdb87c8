//! Writes tables as CSV, and layers as GeoJSON.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::Result;
use myrmex_engine::{CsvWriter, Feature, Layer, Table};
use myrmex_model::format::escape_formula;
use rayon::prelude::*;
use serde_json::json;

const ROWS_PER_TASK: usize = 2048;

/// Number of rows that are formatted in parallel before they are written.
const ROWS_IN_MEMORY: usize = 64 * ROWS_PER_TASK;

pub fn write_csv(path: &Path, table: &Table) -> Result<()> {
    let mut file = File::create_new(path)?;
    writeln!(file, "{}", table.columns.join(","))?;
    for start in (0..table.row_count).step_by(ROWS_IN_MEMORY) {
        let end = table.row_count.min(start + ROWS_IN_MEMORY);
        let tasks = (start..end).into_par_iter().step_by(ROWS_PER_TASK);
        let texts = tasks.map(|first| format_csv_rows(table, first..end.min(first + ROWS_PER_TASK)));
        texts.collect::<Vec<_>>().iter().try_for_each(|text| file.write_all(text))?;
    }
    Ok(())
}

fn format_csv_rows(table: &Table, rows: Range<usize>) -> Vec<u8> {
    let mut text = CsvWriter::default();
    rows.for_each(|row| text.write_row(&table.row(row)));
    text.bytes
}

pub fn write_geojson(path: &Path, layer: &Layer) -> Result<()> {
    let features: Vec<String> = layer.features.par_iter().map(format_feature).collect();
    let text = format!("{{\"type\":\"FeatureCollection\",\"features\":[\n{}\n]}}\n", features.join(",\n"));
    Ok(std::fs::write(path, text)?)
}

fn format_feature(Feature { path, properties }: &Feature) -> String {
    let points: Vec<[f64; 2]> = path.iter().map(|position| [position.lon, position.lat]).collect();
    let geometry = match points[..] {
        [point] => json!({ "type": "Point", "coordinates": point }),
        _ => json!({ "type": "LineString", "coordinates": points }),
    };
    json!({ "type": "Feature", "geometry": geometry, "properties": properties }).to_string()
}

/// Writes the rejected rows of all sites to one CSV file.
pub fn write_rejected(path: &Path, sites: &[(String, Vec<PathBuf>)]) -> Result<()> {
    let mut writer = csv::Writer::from_writer(BufWriter::new(File::create_new(path)?));
    writer.write_record(["site", "file", "line", "reason", "row", "vehicle", "time"])?;
    for (site, files) in sites {
        // The user may have deleted a shard's rejected rows; their counts remain in the summary.
        for file in files.iter().filter(|file| file.exists()) {
            for record in csv::Reader::from_path(file)?.byte_records() {
                // A shard of an earlier release has only the start of each field escaped.
                let record = csv::StringRecord::from_byte_record_lossy(record?);
                let fields = [site.as_str()].into_iter().chain(&record);
                writer.write_record(fields.map(|field| escape_formula(field).into_owned()))?;
            }
        }
    }
    Ok(writer.flush()?)
}
