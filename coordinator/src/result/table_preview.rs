//! Serializes the first rows of a table for a report, within size limits.

use anyhow::Result;
use myrmex_engine::{LayerStyle, Point, RowGeometry, Table, TableValue};
use myrmex_model::format::{describe_truncation, format_count};
use rayon::prelude::*;
use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};

const EVIDENCE_LIMITS: PreviewLimits = PreviewLimits { rows: 200, bytes: 40_000, detail_bytes: 0 };
const MAX_CELL_BYTES: usize = 2000;

/// Number of rows that are serialized in one parallel batch.
const BATCH_ROWS: usize = 250;

pub type RawJson = Box<RawValue>;

/// Serializes `value` with every `<` escaped, so that it can be embedded in HTML.
pub fn to_embedded_json(value: &impl Serialize) -> Result<RawJson> {
    let text = to_raw_value(value)?;
    Ok(if text.get().contains('<') {
        RawValue::from_string(text.get().replace('<', "\\u003c"))?
    } else {
        text
    })
}

#[derive(Clone, Copy)]
pub struct PreviewLimits {
    pub rows: usize,
    pub bytes: usize,
    /// Budget for the details of selected rows. It is separate from `bytes`, so that details displace no row.
    pub detail_bytes: usize,
}

impl PreviewLimits {
    pub fn clamp_to(self, max_bytes: usize) -> Self {
        let bytes = self.bytes.min(max_bytes);
        Self { bytes, detail_bytes: self.detail_bytes.min(max_bytes - bytes), ..self }
    }
}

#[derive(Serialize)]
pub struct TablePreview {
    name: &'static str,
    file: Option<String>,
    columns: Vec<&'static str>,
    total: usize,
    #[serde(rename = "look")]
    layer_style: Option<LayerStyle>,
    rows: Vec<RawJson>,
    /// Pairs of row index and detail.
    details: Vec<(usize, RawJson)>,
    #[serde(skip)]
    dropped_detail_count: usize,
    #[serde(skip)]
    pub bytes: usize,
}

#[derive(Serialize)]
struct PreviewRow {
    cells: Vec<TableValue>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    paths: Vec<Vec<Point>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    radius: Option<f64>,
}

#[derive(Serialize)]
struct RowDetail {
    #[serde(flatten)]
    geometry: RowGeometry,
    #[serde(skip_serializing_if = "Option::is_none")]
    evidence: Option<TablePreview>,
}

/// Returns the JSON of row `index`, and that of its detail if it has one.
fn serialize_row(table: &Table, index: usize) -> Result<(RawJson, Option<RawJson>)> {
    let mut cells = table.row(index);
    let mut geometry = table.build_geometry(index, &cells).unwrap_or_default();
    for cell in &mut cells {
        if let TableValue::Text(text) = cell
            && text.len() > MAX_CELL_BYTES
        {
            text.replace_range(text.floor_char_boundary(MAX_CELL_BYTES).., "…");
        }
    }
    let row =
        PreviewRow { cells, paths: std::mem::take(&mut geometry.paths), radius: geometry.radius.take() };
    let evidence = geometry
        .evidence
        .take()
        .map(|table| TablePreview::from_table(&table, None, EVIDENCE_LIMITS))
        .transpose()?;
    let detail =
        Some(to_embedded_json(&RowDetail { geometry, evidence })?).filter(|detail| detail.get() != "{}");
    Ok((to_embedded_json(&row)?, detail))
}

impl TablePreview {
    pub fn from_table(table: &Table, file: Option<String>, limit: PreviewLimits) -> Result<Self> {
        let mut rows = Vec::new();
        let mut details = Vec::new();
        let mut dropped_detail_count = 0;
        let mut remaining = limit;
        let row_count = table.row_count.min(limit.rows);
        // 10 bytes cover the punctuation and the index around each value.
        let try_reserve = |remaining: &mut usize, json: &RawJson| {
            remaining.checked_sub(json.get().len() + 10).map(|rest| *remaining = rest)
        };
        'batches: for first in (0..row_count).step_by(BATCH_ROWS) {
            let batch = (first..row_count.min(first + BATCH_ROWS)).into_par_iter().with_min_len(4);
            for (row, detail) in batch.map(|index| serialize_row(table, index)).collect::<Result<Vec<_>>>()? {
                if try_reserve(&mut remaining.bytes, &row).is_none() {
                    break 'batches;
                }
                match detail {
                    Some(detail) if try_reserve(&mut remaining.detail_bytes, &detail).is_some() => {
                        details.push((rows.len(), detail))
                    }
                    Some(_) => dropped_detail_count += 1,
                    None => {}
                }
                rows.push(row);
            }
        }
        let bytes = (limit.bytes - remaining.bytes) + (limit.detail_bytes - remaining.detail_bytes);
        let Table { name, ref columns, layer_style, row_count: total, .. } = *table;
        Ok(Self {
            name,
            file,
            columns: columns.clone(),
            total,
            layer_style,
            rows,
            details,
            dropped_detail_count,
            bytes,
        })
    }

    pub fn describe_omissions(&self) -> impl Iterator<Item = String> {
        let file_hint = self.file.as_ref().map_or_default(|file| format!(" {file} has all."));
        let rows = describe_truncation(
            &format!("The table of {}", self.name),
            self.rows.len(),
            self.total,
            ["first", "rows"],
        );
        let details = (self.dropped_detail_count > 0).then(|| {
            format!(
                "In the table of {}, stops, charts and evidence are missing from {}.",
                self.name,
                format_count(self.dropped_detail_count, "row")
            )
        });
        rows.map(|sentence| sentence + &file_hint).into_iter().chain(details)
    }
}

#[cfg(test)]
mod tests {
    use myrmex_engine::Trace;

    use super::*;

    #[test]
    fn large_details_displace_neither_rows_nor_smaller_details() {
        let table = Table::from_items("rows", 0..600)
            .with_column("text", |_| "<".repeat(10))
            .build()
            .with_row_geometry(|row, _| {
                let paths = vec![vec![[0.0; 2]; if row < 3 { 4000 } else { 1 }]];
                RowGeometry {
                    traces: vec![Trace { name: String::new(), paths, is_faint: false }],
                    ..RowGeometry::default()
                }
            });
        let preview = TablePreview::from_table(
            &table,
            None,
            PreviewLimits { rows: 500, bytes: 50_000, detail_bytes: 119_000 },
        )
        .unwrap();
        assert_eq!((preview.rows.len(), preview.details.len(), preview.details[2].0), (500, 499, 3));
        assert_eq!(preview.describe_omissions().count(), 2);

        let tight =
            TablePreview::from_table(&table, None, PreviewLimits { rows: 500, bytes: 5000, detail_bytes: 0 })
                .unwrap();
        let text = to_embedded_json(&tight.rows).unwrap();
        assert!((4000..=5000).contains(&text.get().len()) && !text.get().contains('<'));
    }
}
