//! Writes a job's result directory: tables, map layers, `summary.json` and `report.html`.

mod destination;
mod files;
mod layout;
pub mod page;
mod report;
mod since;
mod summary;
mod table_preview;
mod terminal_summary;
mod tiles;

use std::path::{Path, PathBuf};

use anyhow::Result;
use myrmex_engine::{StageOutput, Table};
use myrmex_support::terminal::{self, ProgressUnit};

pub use destination::Destination;
use layout::REJECTED_FILE;
pub use layout::StagedResult;
pub(crate) use layout::{REPORT_DATA_FILE, REPORT_FILE, SUMMARY_FILE};
pub use since::PreviousResult;
pub use summary::{SiteSummary, Summary};
pub use terminal_summary::PublishedResult;
pub use tiles::{TileOptions, TileServer};

/// The stage-independent options of a result.
#[derive(Default)]
pub struct OutputOptions {
    pub tiles: Option<TileServer>,
    pub since: Option<PreviousResult>,
    /// Whether to write the data of the report as a private file too.
    pub write_report_data: bool,
}

/// Writes all result files to `directory`. `rejected` has each site's files of rejected rows, if available.
pub(crate) fn write_result(
    directory: &Path,
    mut output: StageOutput,
    mut summary: Summary,
    rejected: &[(String, Vec<PathBuf>)],
    options: &OutputOptions,
) -> Result<StagedResult> {
    let mut names = std::mem::take(&mut summary.files);
    let mut register_file = |name: String| {
        names.push(name.clone());
        directory.join(name)
    };
    let mut write_csv =
        |table: &Table| files::write_csv(&register_file(format!("{}.csv", table.name)), table);
    output.tables.iter().try_for_each(&mut write_csv)?;
    let mut private_files = Vec::new();
    for table in &output.private_tables {
        if summary.job.is_none() {
            write_csv(table)?;
        } else {
            let name = format!("{}.csv", table.name);
            files::write_csv(&directory.join(&name), table)?;
            private_files.push(name);
        }
    }
    if let Some(previous) = &options.since {
        let written_count = output.tables.len();
        let hints = previous.compare_results(&summary, &mut output)?;
        output.tables[written_count..].iter().try_for_each(write_csv)?;
        summary.summary_lines = output.summary_lines.clone();
        summary.metrics = output.metrics.clone();
        summary.hints.extend(hints);
    }
    for layer in output.layers.iter().filter(|layer| !layer.features.is_empty()) {
        files::write_geojson(&register_file(format!("{}.geojson", layer.name)), layer)?;
    }
    if rejected.iter().any(|(_, files)| !files.is_empty()) {
        files::write_rejected(&register_file(REJECTED_FILE.into()), rejected)?;
    }
    let report = register_file(REPORT_FILE.into());
    let json = register_file(SUMMARY_FILE.into());
    summary.files = names;
    let tiles = options.tiles.as_ref();
    let timer = terminal::create_progress_bar("report".into(), ProgressUnit::Bytes, 0);
    let report_data = report::build_report_data(&output, &summary, tiles)?;
    page::write_report(&report, &summary, report_data.get(), tiles)?;
    if options.write_report_data {
        std::fs::write(directory.join(REPORT_DATA_FILE), report_data.get())?;
        private_files.push(REPORT_DATA_FILE.into());
    }
    timer.set_length(report.metadata()?.len());
    terminal::finish_progress_bar(&timer, ProgressUnit::Bytes);
    std::fs::write(json, serde_json::to_string_pretty(&summary)? + "\n")?;
    let terminal_summary =
        terminal_summary::TerminalSummary { findings: &output.findings, summary: &summary }.to_string();
    Ok(StagedResult { files: summary.files, private_files, terminal_summary, complete: summary.complete })
}
