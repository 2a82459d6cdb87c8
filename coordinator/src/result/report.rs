//! Builds the JSON data of `report.html`, small enough for email. `web/types.d.ts` declares its shape.

use anyhow::Result;
use indicatif::DecimalBytes;
use myrmex_engine::{StageOutput, Table};
use serde::Serialize;

use serde_json::{Value, json};

use super::table_preview::{PreviewLimits, RawJson, TablePreview, to_embedded_json};
use super::{Summary, TileServer};

/// With 4.8 MB of scripts and the summary text, this keeps a report under 20 MB.
const MAX_DATA_BYTES: usize = 13_000_000;

const MAIN_TABLE_LIMITS: PreviewLimits =
    PreviewLimits { rows: 10_000, bytes: 1_500_000, detail_bytes: 3_500_000 };
const OTHER_TABLE_LIMITS: PreviewLimits =
    PreviewLimits { rows: 2000, bytes: 700_000, detail_bytes: 2_500_000 };

/// The remainder of [`MAX_DATA_BYTES`], and a message for each item that did not fit.
struct SizeBudget {
    bytes: usize,
    omissions: Vec<String>,
}

impl SizeBudget {
    /// Serializes `part`, or returns `None` if it would take more than half of the remaining bytes.
    fn try_add_part(&mut self, name: &str, part: &impl Serialize) -> Result<Option<RawJson>> {
        let json = to_embedded_json(part)?;
        if json.get().len() > self.bytes / 2 {
            self.omissions.push(format!("Too large to be shown: {name}."));
            return Ok(None);
        }
        self.bytes -= json.get().len();
        Ok(Some(json))
    }

    fn add_table(
        &mut self,
        table: &Table,
        file: Option<String>,
        limit: PreviewLimits,
    ) -> Result<TablePreview> {
        let preview = TablePreview::from_table(table, file, limit.clamp_to(self.bytes / 2))?;
        self.bytes -= preview.bytes;
        self.omissions.extend(preview.describe_omissions());
        Ok(preview)
    }
}

#[derive(Serialize)]

struct ReportData {
    #[serde(flatten)]
    outline: Value,
    sites: TablePreview,
    findings: Vec<RawJson>,
    tables: Vec<TablePreview>,
    plots: Vec<RawJson>,
    #[serde(rename = "backdrop")]
    base_layer: Option<RawJson>,
    heat: Option<RawJson>,
    #[serde(rename = "leftOut")]
    omissions: Vec<String>,
}

pub fn build_report_data(
    output: &StageOutput,
    summary: &Summary,
    tiles: Option<&TileServer>,
) -> Result<RawJson> {
    let visualizations = &output.visualizations;
    let mut budget = SizeBudget { bytes: MAX_DATA_BYTES, omissions: visualizations.truncation_notes.clone() };
    let heat = visualizations
        .heat
        .as_ref()
        .map(|heat| budget.try_add_part("the heat map", heat))
        .transpose()?
        .flatten();

    let file_tables = output.tables.iter().map(|table| (table, Some(format!("{}.csv", table.name))));
    let mut tables: Vec<_> =
        file_tables.chain(visualizations.tables.iter().map(|table| (table, None))).collect();
    tables.retain(|(table, _)| table.row_count > 0);
    tables.sort_by_key(|(table, _)| table.name != output.primary_table);
    let limit = |table: &Table| {
        if table.name == output.primary_table { MAIN_TABLE_LIMITS } else { OTHER_TABLE_LIMITS }
    };
    let tables = tables.into_iter().map(|(table, file)| budget.add_table(table, file, limit(table)));
    let tables = tables.collect::<Result<_>>()?;

    let findings =
        output.findings.iter().filter_map(|finding| budget.try_add_part("a finding", finding).transpose());
    let findings = findings.collect::<Result<_>>()?;
    let plots = visualizations.plots.iter().filter(|plot| plot.has_multiple_points());
    let plots =
        plots.filter_map(|plot| budget.try_add_part(plot.title, plot).transpose()).collect::<Result<_>>()?;
    to_embedded_json(&ReportData {
        outline: build_outline(summary, tiles),
        sites: budget.add_table(
            &build_sites_table(summary),
            Some(super::SUMMARY_FILE.into()),
            OTHER_TABLE_LIMITS,
        )?,
        base_layer: budget.try_add_part("the map's backdrop", &visualizations.base_layer)?,
        findings,
        tables,
        plots,
        heat,
        omissions: budget.omissions,
    })
}

fn build_outline(summary: &Summary, tiles: Option<&TileServer>) -> Value {
    let nonempty_coverages =
        || summary.sites.iter().map(|site| &site.coverage).filter(|coverage| coverage.records > 0);
    json!({
        "stage": summary.stage,
        "job": summary.job,
        "complete": summary.complete,
        "records": summary.records,
        "span": nonempty_coverages().map(|coverage| &coverage.first).min().zip(nonempty_coverages().map(|coverage| &coverage.last).max()),
        "planar": nonempty_coverages().any(|coverage| coverage.kind.is_planar()),
        "headlines": summary.summary_lines,
        "advice": summary.hints,
        "notes": ([&summary.notes[..], &[summary.format_rejections(), summary.format_bytes_sent()]].concat()),
        "inferred": summary.inferred,
        "params": summary.params,
        "scope": summary.filter,
        "figures": summary.metrics,
        "tiles": tiles.map(|tiles| &tiles.template),
    })
}

fn build_sites_table(summary: &Summary) -> Table {
    Table::from_items("sites", &summary.sites)
        .with_column("site", |site| site.name.as_str())
        .with_column("records", |site| site.coverage.records)
        .with_column("rejected", |site| site.coverage.rejected)
        .with_column("first", |site| site.coverage.first.as_str())
        .with_column("last", |site| site.coverage.last.as_str())
        .with_column("sent", |site| DecimalBytes(site.bytes_sent).to_string())
        .with_column("gaps", |site| site.coverage.summarize_gaps())
        .build()
}
