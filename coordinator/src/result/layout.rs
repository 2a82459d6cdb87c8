//! The fixed file names of a result, and the description of a result that has been written.

pub const SUMMARY_FILE: &str = "summary.json";
pub const REPORT_FILE: &str = "report.html";
pub const REJECTED_FILE: &str = "rejected.csv";
/// The data of `REPORT_FILE`, which the store retains as a private file for the console.
pub const REPORT_DATA_FILE: &str = "report.json";

/// A result that has been written to a temporary directory and is not yet published.
pub struct StagedResult {
    /// The main table comes first.
    pub files: Vec<String>,
    /// Additional files that are not part of the result and never leave the coordinator's store.
    pub private_files: Vec<String>,
    /// The text of the terminal summary.
    pub terminal_summary: String,
    pub complete: bool,
}
