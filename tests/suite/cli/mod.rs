//! Command-line behaviour: help, result directories and comparison of results.

mod commands;
mod help;
mod result_files;
mod since;
