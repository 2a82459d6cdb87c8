//! The phases and functions that several stages use.

pub mod blind_join;
pub(crate) mod by_plate;
pub mod calendar;
mod cell_entries;
pub(crate) mod comparison;
pub(crate) mod evidence;
pub mod fix_sources;
pub mod global_catalog;
pub mod health;
pub mod key_counts;
pub mod links;
pub mod neighbour_check;
pub(crate) mod presentation;
pub(crate) mod reveal;
pub(crate) mod track_scan;
pub(crate) mod vehicle_lookup;
pub mod virtual_checkpoints;
pub(crate) mod zones;
