//! Decodes the bytes of a source into tables, whose rows it emits in blocks.
//!
//! `detect` selects the reader of a format, and each reader reports to a `TableReceiver`.

mod batch_writer;
mod column_names;
mod database;
mod delimited;
pub mod detect;
mod gpx;
mod gzip;
mod header_detection;
mod headerless;
mod json;
mod json_columns;
mod json_features;
mod json_lists;
mod json_paging;
mod json_records;
mod json_selection;
mod json_spool;
mod kml;
mod metered_reader;
mod nested_names;
mod nmea_log;
pub mod origin;
mod parquet;
mod parquet_metadata;
mod plt;
pub mod receiver;
mod tcx;
mod text_body;
mod text_head;
pub mod tokenizer;
mod track_writer;
mod whitespace;
mod workbook;
mod worksheet;
mod xls_formats;
mod xml;
