//! Assigns a role to each column of a table, from its header names and the user's selections.

pub mod column_mapping;
pub mod header_row;
mod layouts;
pub mod names;
pub mod roles;
pub mod stated_zone;
mod trip_ends;
