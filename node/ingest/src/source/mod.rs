//! Determines what to read: the files, pipes and database URLs of a site, each with its options.

mod client_defaults;
mod connection_string;
pub mod database_url;
pub mod discovery;
pub mod extensions;
pub mod file_names;
pub mod tls_mode;
pub mod unsupported_formats;
