//! Parsing and validation of input files and databases.

mod archives;
mod bad_input;
mod comparison;
mod csv_dialects;
mod databases;
mod formats;
mod nested_json;
mod page_checksums;
mod parquet_types;
mod placeholders;
mod positions;
mod qualifying_columns;
mod related_columns;
mod roles;
mod stated_zones;
mod times;
mod track_formats;
mod two_passes;
mod workbooks;
