//! What both programs need of the operating system, and what is not particular to mining or to the network.
//!
//! - A *private* file or directory is one that only its owner can read; [`secure_fs`] creates them.
//! - A *format* is the numbered schema of a SQLite file, and a *migration* upgrades a file by one format.

pub mod audit_log;
pub mod config;
pub mod keyfile;
pub mod man_pages;
pub mod random;
pub mod resources;
pub mod secure_fs;
pub mod sqlite_format;
mod sync;
pub mod terminal;
pub mod timezone;

pub use random::{generate_random_bytes, generate_random_hex};
pub use sync::lock_mutex;
