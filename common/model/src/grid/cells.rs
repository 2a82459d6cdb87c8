//! The square cells of a grid, and the cells that a line crosses.

use std::sync::LazyLock;

use serde::{Deserialize, Serialize};

use crate::format::round_to_decimals;
use crate::geometry::EARTH_RADIUS_METRES;
use crate::track::CoordinateSystem;
use crate::units::{Metres, Quantity};
use crate::{Error, Result};

const METRES_PER_DEGREE: f64 = EARTH_RADIUS_METRES * std::f64::consts::PI / 180.0;

/// The height of a band of latitude, whose rows share column boundaries. Most round cell sizes divide it, so
/// their grids nest.
const BAND_METRES: f64 = 180_000.0;
const BANDS_PER_HEMISPHERE: i32 = 56;

/// The metres per degree of longitude in the middle of each band, from south to north.
static BAND_METRES_PER_DEGREE: LazyLock<Vec<f64>> = LazyLock::new(|| {
    let compute_middle = |band: i32| (f64::from(band) + 0.5) * BAND_METRES / EARTH_RADIUS_METRES;
    (-BANDS_PER_HEMISPHERE..BANDS_PER_HEMISPHERE)
        .map(|band| compute_middle(band).cos() * METRES_PER_DEGREE)
        .collect()
});

const MAX_INDEX: f64 = 2e9;

/// Identifies a grid cell. Cells are ordered by row from the south, then by column from the west.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct CellId(u64);

impl CellId {
    #[inline]
    fn new(row: i32, column: i32) -> Self {
        let unsigned = |index: i32| u64::from((index ^ i32::MIN) as u32);
        Self(unsigned(row) << 32 | unsigned(column))
    }

    pub fn to_row_and_column(self) -> (i32, i32) {
        ((self.0 >> 32) as i32 ^ i32::MIN, self.0 as i32 ^ i32::MIN)
    }

    /// Returns a placeholder cell for a checkpoint without a position, in a row that no position maps to.
    pub fn from_unlocated_checkpoint(checkpoint: u32) -> Self {
        Self(checkpoint.into())
    }

    /// The inverse of [`Self::from_unlocated_checkpoint`].
    pub fn to_unlocated_checkpoint(self) -> Option<u32> {
        self.0.try_into().ok()
    }
}

/// The direction in which a track crosses a cell border.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Heading {
    East,
    North,
    South,
    West,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Grid {
    pub metres: f64,
    pub coordinate_system: CoordinateSystem,
}

pub fn validate_cell_size(cell: Quantity<Metres>) -> Result<()> {
    if (0.1..=1e6).contains(&cell.amount()) {
        return Ok(());
    }
    Err(Error::Invalid(format!("a cell of {cell} is out of range: give 0.1m to 1000km")))
}

/// Replaces `f64::floor_to_index`, which is a library call on processors without SSE4.
#[inline]
fn floor_to_index(number: f64) -> i32 {
    let truncated = number.clamp(-MAX_INDEX, MAX_INDEX) as i32;
    truncated - i32::from(number < f64::from(truncated))
}

impl Grid {
    #[inline]
    fn rows_per_unit(self) -> f64 {
        self.coordinate_system.select_value(METRES_PER_DEGREE, 1.0) / self.metres
    }

    #[inline]
    fn columns_per_unit(self, row: i32) -> f64 {
        if self.coordinate_system == CoordinateSystem::Planar {
            return 1.0 / self.metres;
        }
        let band = floor_to_index((f64::from(row) + 0.5) * (self.metres / BAND_METRES));
        BAND_METRES_PER_DEGREE
            [(band.clamp(-BANDS_PER_HEMISPHERE, BANDS_PER_HEMISPHERE - 1) + BANDS_PER_HEMISPHERE) as usize]
            / self.metres
    }

    /// Returns the x coordinate at which column 0 starts.
    #[inline]
    fn get_x_origin(self) -> f64 {
        self.coordinate_system.select_value(-180.0, 0.0)
    }

    /// Returns the cell that contains a longitude and latitude, or a planar x and y.
    #[inline]
    pub fn locate_cell(self, [x, y]: [f64; 2]) -> CellId {
        let row = floor_to_index(y * self.rows_per_unit());
        CellId::new(row, floor_to_index((x - self.get_x_origin()) * self.columns_per_unit(row)))
    }

    /// Returns the centre of a cell. Cells at longitude 180 and at a pole are clipped first.
    pub fn compute_centre(self, cell: CellId) -> [f64; 2] {
        let (row, column) = cell.to_row_and_column();
        let compute_middle = |index: i32, per_unit: f64, origin: f64, limit: f64| {
            let limit = self.coordinate_system.select_value(limit, f64::INFINITY);
            let edge = |step: f64| (origin + (f64::from(index) + step) / per_unit).clamp(-limit, limit);
            round_to_decimals(edge(0.0).midpoint(edge(1.0)), 7)
        };
        [
            compute_middle(column, self.columns_per_unit(row), self.get_x_origin(), 180.0),
            compute_middle(row, self.rows_per_unit(), 0.0, 90.0),
        ]
    }

    /// Calls `enter` for each cell that the straight segment enters after its first, in order, with the
    /// fraction of the segment that precedes the entry.
    pub fn traverse_segment(self, from: [f64; 2], to: [f64; 2], mut enter: impl FnMut(CellId, f64, Heading)) {
        if self.coordinate_system == CoordinateSystem::Planar || (to[0] - from[0]).abs() <= 180.0 {
            return self.traverse_without_wrapping(from, to, enter);
        }
        let edge = 180f64.copysign(from[0]);
        let before = (edge - from[0]).abs();
        let after = (to[0] + edge).abs();
        let split = if before > 0.0 { before / (before + after) } else { 0.0 };
        let y = from[1] + (to[1] - from[1]) * split;
        self.traverse_without_wrapping(from, [edge, y], |cell, fraction, heading| {
            enter(cell, fraction * split, heading)
        });
        enter(self.locate_cell([-edge, y]), split, if edge > 0.0 { Heading::East } else { Heading::West });
        self.traverse_without_wrapping([-edge, y], to, |cell, fraction, heading| {
            enter(cell, split + fraction * (1.0 - split), heading)
        });
    }

    /// Traverses a segment that does not cross the antimeridian. It goes row by row, since rows need not
    /// share column boundaries.
    fn traverse_without_wrapping(
        self,
        from: [f64; 2],
        to: [f64; 2],
        mut enter: impl FnMut(CellId, f64, Heading),
    ) {
        let [first_x, last_x] = [from[0], to[0]].map(|x| x - self.get_x_origin());
        let [first_y, last_y] = [from[1], to[1]].map(|y| y * self.rows_per_unit());
        let first_row = floor_to_index(first_y);
        let last_row = floor_to_index(last_y);
        let mut row = first_row;
        let mut x = first_x;
        let mut fraction = 0.0;
        let is_northward = last_row > first_row;
        let is_eastward = last_x > first_x;
        loop {
            let (exit_fraction, exit_x) = if row == last_row {
                (1.0, last_x)
            } else {
                let border = f64::from(row + i32::from(is_northward));
                let fraction = ((border - first_y) / (last_y - first_y)).clamp(fraction, 1.0);
                (fraction, first_x + (last_x - first_x) * fraction)
            };
            let per_unit = self.columns_per_unit(row);
            let mut column = floor_to_index(x * per_unit);
            let exit_column = floor_to_index(exit_x * per_unit);
            if row != first_row {
                enter(
                    CellId::new(row, column),
                    fraction,
                    if is_northward { Heading::North } else { Heading::South },
                );
            }
            while column != exit_column {
                let border = f64::from(column + i32::from(is_eastward)) / per_unit;
                column += if exit_column > column { 1 } else { -1 };
                fraction = ((border - first_x) / (last_x - first_x)).max(fraction).min(exit_fraction);
                enter(
                    CellId::new(row, column),
                    fraction,
                    if is_eastward { Heading::East } else { Heading::West },
                );
            }
            if row == last_row {
                return;
            }
            row += if is_northward { 1 } else { -1 };
            x = exit_x;
            fraction = exit_fraction;
        }
    }
}
