//! Renders `report.html`, with the style sheet and chart library that the console shares.

use std::fs::File;
use std::io::Write;
use std::path::Path;

use anyhow::Result;
use minijinja::{Environment, context};

use super::{Summary, TileServer};

pub(crate) const STYLE: &str =
    concat!(include_str!("../../web/style.css"), include_str!("../../web/result.css"));
pub(crate) const PLOTLY: &str = include_str!(concat!(env!("OUT_DIR"), "/plotly.js"));
const BUNDLE: &str = include_str!(concat!(env!("OUT_DIR"), "/report.js"));
const DATA_TAG: &str = "\n<script id=\"report\" type=\"application/json\">";

/// `data` must be JSON without a `<`, so that it cannot close its script tag.
pub(super) fn write_report(
    path: &Path,
    summary: &Summary,
    data: &str,
    tiles: Option<&TileServer>,
) -> Result<()> {
    let values = context! {
        stage => summary.stage,
        summary_lines => &summary.summary_lines,
        hints => &summary.hints,
        style => STYLE,
        script_hashes => env!("SCRIPT_HASHES"),
        tile_origin => tiles.map_or("", |tiles| &tiles.origin),
    };
    let head =
        Environment::new().render_named_str("report.html", include_str!("../../web/report.html"), values)?;
    let mut file = File::create_new(path)?;
    let next = "</script>\n<script>";
    for part in [&head, DATA_TAG, data, next, BUNDLE, next, PLOTLY, "</script>\n</body>\n</html>\n"] {
        file.write_all(part.as_bytes())?;
    }
    Ok(())
}

/// Returns the JSON that is embedded in the HTML text `report`, for stored results that predate
/// `REPORT_DATA_FILE`.
pub(crate) fn extract_embedded_data(report: &str) -> Option<&str> {
    report.split_once(DATA_TAG)?.1.split_once('<').map(|(data, _)| data)
}
