//! The density grid of APDS: square cells, time slots, and the cells that a track crosses.
//!
//! The grid depends on nothing but its cell size, so that it is identical at all sites.

mod cells;
mod rasterize;
mod slots;
#[cfg(test)]
mod tests;

pub use cells::{CellId, Grid, Heading, validate_cell_size};
pub use rasterize::{CellVisit, RasterizeOptions};
pub use slots::{TimeSlots, validate_slot_length};
