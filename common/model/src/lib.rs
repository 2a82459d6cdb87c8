//! The data types of Myrmex, and pure functions on them. Nothing here does I/O or is async.
//!
//! - A *record* is a *pass* (a vehicle seen at a *checkpoint*) or a *fix* (a vehicle's position).
//! - A *plate* is one spelling of a vehicle's id, and a *pseudonym* is its keyed hash.
//! - An *instant* is a point in UTC, and a *wall-clock* time is a reading of a site's clock. See [`time`].
//! - A *track* is the cleaned fixes of one vehicle, and a *cell* is a square of a [`grid`].

pub mod appearance;
pub mod codec;
pub mod collections;
pub mod coverage;
pub mod erasure_request;
mod error;
pub mod format;
pub mod geometry;
pub mod grid;
pub mod part;
pub mod point_index;
pub mod pseudonym_epoch;
pub mod random;
pub mod record;
pub mod record_filter;
pub mod redaction;
pub mod spelling;
pub mod statistics;
pub mod suggestions;
#[cfg(any(test, feature = "testing"))]
pub mod testing;
pub mod time;
pub mod track;
pub mod units;
pub mod vehicle;
pub mod vehicle_list;

pub use error::{Error, Result};
