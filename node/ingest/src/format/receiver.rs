//! The interface through which a reader emits tables, blocks and events.

use std::fmt;

use anyhow::Result;

use super::origin::Origin;
use crate::row_batch::RowBatch;
use crate::schema::column_mapping::ColumnMapping;

pub enum Block {
    /// Complete rows. `first_line` is 1-based.
    Text {
        text: Vec<u8>,
        first_line: u64,
    },
    Batch(RowBatch),
}

/// Information that a reader reports in addition to rows.
pub enum SourceEvent {
    /// The name of an origin without rows, and the reason.
    Skipped(String, SkipReason),
    /// The name and count of skipped items that are not records, such as waypoints.
    IgnoredItems(&'static str, u64),
    /// The hashed key of a database and its new watermark.
    Watermark(String, String),
    /// The name of a file whose incomplete last line was deferred.
    Unfinished(String),
    /// The name of an origin, and a remark on it for the user.
    Notice(String, &'static str),
}

/// Receives the tables of one source sequentially.
pub trait TableReceiver {
    fn begin_table(&mut self, origin: &Origin<'_>, format: &str, mapping: ColumnMapping) -> Result<()>;

    /// Returning the error [`StopReading`] ends the current table but not the source.
    fn receive_block(&mut self, block: Block) -> Result<()>;

    fn receive_event(&mut self, event: SourceEvent);
}

#[derive(Debug)]
pub struct StopReading;

impl fmt::Display for StopReading {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the receiver stopped reading the table")
    }
}

/// An error that need not fail an ingest of several files.
#[derive(Clone, Debug)]
pub enum SkipReason {
    Empty,
    NoRows,
    NoTrack,
    NoTable(String),
    /// The format is not read, so whether the file holds records is unknown.
    Unsupported(String),
}

impl SkipReason {
    pub(super) fn create_no_table_error(cause: impl fmt::Display) -> anyhow::Error {
        anyhow::Error::msg(Self::NoTable(cause.to_string()))
    }
}

impl fmt::Display for SkipReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Empty => f.write_str("the file is empty"),
            Self::NoRows => f.write_str("the table is empty below its header"),
            Self::NoTrack => {
                f.write_str("the file has no track points, and routes and waypoints are not fixes")
            }
            Self::NoTable(cause) | Self::Unsupported(cause) => f.write_str(cause),
        }
    }
}
