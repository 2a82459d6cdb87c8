//! Formats the summary that is printed to the terminal when a job ends.

use std::fmt;
use std::path::PathBuf;

use indicatif::DecimalBytes;
use myrmex_engine::{Finding, InferredParameter};
use myrmex_model::coverage::format_reasons;
use myrmex_model::format::format_count;

use super::{REJECTED_FILE, REPORT_FILE, SiteSummary, StagedResult, Summary};

const MAX_FINDINGS: usize = 5;
const LINE_WIDTH: usize = 110;

/// A result that has been moved to its output directory.
pub struct PublishedResult {
    pub directory: PathBuf,
    pub staged: StagedResult,
}

/// The part of the terminal summary that does not depend on the output directory.
pub(super) struct TerminalSummary<'a> {
    pub findings: &'a [Finding],
    pub summary: &'a Summary,
}

impl Summary {
    pub(super) fn format_rejections(&self) -> String {
        let duplicates = format_count(self.duplicates, "duplicate");
        match self.rejected {
            0 => format!("No row was rejected; {duplicates} dropped."),
            rows => format!(
                "{} rejected ({}), listed {}; {duplicates} dropped.",
                format_count(rows, "row"),
                format_reasons(&self.rejected_by_reason),
                if self.job.is_some() { "at their sites".to_owned() } else { format!("in {REJECTED_FILE}") },
            ),
        }
    }

    pub(super) fn format_bytes_sent(&self) -> String {
        let total = |bytes: fn(&SiteSummary) -> u64| self.sites.iter().map(bytes).sum::<u64>();
        let sent = total(|site| site.bytes_sent);
        let per_record = sent as f64 / self.records.max(1) as f64;
        let mut text = format!(
            "The sites sent {} over the whole job, {per_record:.2} bytes a record.",
            DecimalBytes(sent)
        );
        if let revealed @ 1.. = total(|site| site.bytes_revealed) {
            text += &format!(" Real ids and evidence took another {}.", DecimalBytes(revealed));
        }
        text
    }
}

fn write_paragraph(f: &mut fmt::Formatter<'_>, prefix: &str, text: &str) -> fmt::Result {
    let indent = " ".repeat(prefix.chars().count());
    let options = textwrap::Options::new(LINE_WIDTH)
        .initial_indent(prefix)
        .subsequent_indent(&indent)
        .break_words(false);
    writeln!(f, "{}", textwrap::fill(text, options.word_splitter(textwrap::WordSplitter::NoHyphenation)))
}

impl fmt::Display for TerminalSummary<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { findings, summary } = self;
        writeln!(f)?;
        summary.summary_lines.iter().try_for_each(|line| write_paragraph(f, "", line))?;
        for hint in &summary.hints {
            writeln!(f)?;
            write_paragraph(f, "", hint)?;
        }
        for finding in findings.iter().take(MAX_FINDINGS) {
            writeln!(f, "\n{}", finding.title)?;
            finding
                .details
                .iter()
                .try_for_each(|(label, text)| write_paragraph(f, &format!("  {label:9} "), text))?;
        }
        if !summary.inferred.is_empty() {
            writeln!(f, "\nInferred from the data (an option overrides each)")?;
        }
        for InferredParameter { option, value, reason } in &summary.inferred {
            write_paragraph(f, &format!("  --{option} {value}: "), reason)?;
        }
        writeln!(f, "\nSites")?;
        let width = summary.sites.iter().map(|site| site.name.chars().count()).max().unwrap_or(0);
        for site in &summary.sites {
            write_paragraph(f, &format!("  {:width$}  ", site.name), &site.coverage.to_string())?;
        }
        writeln!(f)?;
        summary
            .notes
            .iter()
            .chain([&summary.format_rejections(), &summary.format_bytes_sent()])
            .try_for_each(|line| write_paragraph(f, "", line))
    }
}

impl fmt::Display for PublishedResult {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { directory, staged } = self;
        writeln!(f, "{}\nOpen {}", staged.terminal_summary, directory.join(REPORT_FILE).display())?;
        let others: Vec<&str> =
            staged.files.iter().map(String::as_str).filter(|file| *file != REPORT_FILE).collect();
        write_paragraph(f, "Beside it: ", &others.join(", "))
    }
}
