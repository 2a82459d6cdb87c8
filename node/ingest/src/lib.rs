//! Imports a site's files and databases into its shard. [`Ingest`] is the entry point.
//!
//! - A *source* is a file, a pipe or a database, together with its [`IngestOptions`].
//! - A *table* is a sequence of rows with the same columns. An archive or a workbook may hold several.
//! - A *block* is a run of complete rows of one table, and the unit of parallel parsing.
//! - A *role* is the meaning of a column, such as vehicle, time or checkpoint.
//! - A *layout* gives the fields of each role of one record. A row that holds two passes has two.
//! - A *placeholder* is an id that stands for "plate not read", and so identifies no vehicle.
//! - A *rejected row* is one that yields no record. It is counted by reason and listed in a CSV file.
//!
//! Blocks are parsed in parallel into buckets by date. Date ranges are then sorted, deduplicated and written
//! as chunks. Every row is stored, counted as a duplicate, or rejected.
//!
//! Each of the modules `schema`, `source`, `parse`, `inference`, `format` and `pipeline` imports only earlier ones.

mod format;
mod inference;
mod ingest;
mod limits;
mod options;
mod parse;
mod pipeline;
mod row;
mod row_batch;
mod schema;
mod source;
mod watcher;

pub use ingest::Ingest;
pub use options::IngestOptions;
pub use pipeline::report::IngestReport;
pub use schema::roles::Role;
pub use source::discovery::Sources;
pub use watcher::watch_directory;
