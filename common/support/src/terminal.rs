//! Terminal output shared by both programs: progress, logs, exit status and sanitized text.

use std::io::{IsTerminal, Write};
use std::process::ExitCode;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Result;
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use serde::Serialize;
use tracing_subscriber::EnvFilter;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

/// Off unless a program turns it on, so that these crates are silent as libraries.
static SHOWS_PROGRESS: AtomicBool = AtomicBool::new(false);

/// Progress and logs go to standard error. `MYRMEX_LOG=debug` shows more.
pub fn init_cli_output() {
    SHOWS_PROGRESS.store(true, Ordering::Relaxed);
    init_logging("warn", LogFormat::Text);
}

/// Initializes logging for a server, which shows no progress bars.
pub fn init_server_logging(format: Option<LogFormat>) {
    let default_format = if std::io::stderr().is_terminal() { LogFormat::Text } else { LogFormat::Json };
    init_logging("info", format.unwrap_or(default_format));
}

/// Whether standard error is a stream of JSON, in which the final error must be JSON too.
static LOGS_JSON: AtomicBool = AtomicBool::new(false);

fn init_logging(level: &str, format: LogFormat) {
    let filter = EnvFilter::try_from_env("MYRMEX_LOG").unwrap_or_else(|_| EnvFilter::new(level));
    let logs =
        tracing_subscriber::fmt().with_env_filter(filter).with_writer(std::io::stderr).with_target(false);
    LOGS_JSON.store(format == LogFormat::Json, Ordering::Relaxed);
    match format {
        LogFormat::Text => logs.with_ansi(std::io::stderr().is_terminal()).init(),
        LogFormat::Json => logs.json().flatten_event(true).init(),
    }
}

/// A result was written, but it lacks some of the sites.
#[derive(Debug)]
pub struct PartialResultError;

impl std::fmt::Display for PartialResultError {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("the result is partial: it lacks some of the sites")
    }
}

impl std::error::Error for PartialResultError {}

/// Prints the error of a failed command, as `format_error` formats it, and returns the exit status.
pub fn report_exit_status(result: Result<()>, format_error: fn(&anyhow::Error) -> String) -> ExitCode {
    let Err(error) = result else { return ExitCode::SUCCESS };
    if LOGS_JSON.load(Ordering::Relaxed) {
        tracing::error!("{}", format_error(&error));
    } else {
        print_stderr(&format!("error: {}", format_error(&error)));
    }
    if error.is::<PartialResultError>() { ExitCode::from(3) } else { ExitCode::FAILURE }
}

/// Prints to standard error. A write error is ignored, since it could not be reported.
pub fn print_stderr(text: &str) {
    let _ = writeln!(std::io::stderr(), "{}", sanitize_text(text));
}

/// Prints to standard output. A broken pipe, such as from `head`, is not an error.
pub fn print_stdout(text: &str) -> Result<()> {
    print_bytes(format!("{}\n", sanitize_text(text.trim_end())).as_bytes())
}

pub fn print_json(value: &impl Serialize) -> Result<()> {
    print_stdout(&serde_json::to_string_pretty(value)?)
}

/// Prints without sanitizing, for generated text whose tabs must be preserved.
pub(crate) fn print_bytes(bytes: &[u8]) -> Result<()> {
    match std::io::stdout().write_all(bytes) {
        Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

/// Replaces control characters, so that text from input files cannot inject terminal escape sequences.
fn sanitize_text(text: &str) -> String {
    text.replace(|c: char| c.is_control() && c != '\n', "\u{fffd}")
}

/// What a progress bar counts.
#[derive(Clone, Copy)]
pub enum ProgressUnit {
    Bytes,
    Records,
}

/// A bar on standard error, drawn only where that is a terminal.
pub fn create_progress_bar(label: String, progress_unit: ProgressUnit, total: u64) -> ProgressBar {
    let counters = match progress_unit {
        ProgressUnit::Bytes => "{decimal_bytes} of {decimal_total_bytes}, {decimal_bytes_per_sec}",
        ProgressUnit::Records => "{human_pos} of {human_len} records, {per_sec:0}",
    };
    let style = ProgressStyle::with_template(&format!("{{msg:18}} {{bar:28}} {counters}"));
    let target = if SHOWS_PROGRESS.load(Ordering::Relaxed) {
        ProgressDrawTarget::stderr()
    } else {
        ProgressDrawTarget::hidden()
    };
    ProgressBar::with_draw_target(Some(total), target)
        .with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()))
        .with_message(label)
}

/// Replaces `bar` with a permanent line of duration and throughput, which is also written to a redirected
/// stream.
pub fn finish_progress_bar(bar: &ProgressBar, progress_unit: ProgressUnit) {
    let seconds = bar.elapsed().as_secs_f64();
    let total = bar.length().unwrap_or(0) as f64;
    let unit = match progress_unit {
        ProgressUnit::Bytes => "MB/s",
        ProgressUnit::Records => "million records/s",
    };
    bar.finish_and_clear();
    // The rate of a step under 50 ms is not meaningful.
    if seconds >= 0.05 && SHOWS_PROGRESS.load(Ordering::Relaxed) {
        print_stderr(&format!("{:18} {seconds:6.2} s  {:8.1} {unit}", bar.message(), total / seconds / 1e6));
    }
}
