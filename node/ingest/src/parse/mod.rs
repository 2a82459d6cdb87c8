//! Converts cells to values, times and positions, and rows to records or rejected rows. The input format is
//! irrelevant here.

mod appearance;
pub mod block_parser;
mod cell_sources;
pub mod checkpoints;
mod derived_times;
pub mod dictionary;
pub mod flags;
pub mod pass_details;
pub mod placeholders;
pub mod positions;
pub mod reference_system;
pub mod rejects;
pub mod repeated_hour;
pub mod row_deriver;
pub mod row_parser;
pub mod table;
pub mod time_text;
pub mod timestamp_parser;
pub mod values;
pub mod zone_resolver;
