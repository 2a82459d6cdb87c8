//! The options of `hotspots`, and those that `periods` shares.

use std::str::FromStr;

use jiff::civil::DateTime;
use serde::{Deserialize, Serialize};

use crate::segments;
use myrmex_model::Result;
use myrmex_model::grid::{RasterizeOptions, TimeSlots, validate_cell_size, validate_slot_length};
use myrmex_model::record_filter::parse_wall_clock_time;
use myrmex_model::units::{Metres, Milliseconds, Quantity};

#[derive(Clone, Debug, clap::Args, Serialize, Deserialize)]
#[command(next_help_heading = "Cells and slots")]
pub struct Params {
    /// The side of a cell
    #[arg(long, value_name = "LENGTH", default_value = "600m")]
    pub cell: Quantity<Metres>,

    /// The length of a time slot, up to 7d
    #[arg(long, value_name = "DURATION", default_value = "1h")]
    pub slot: Quantity<Milliseconds>,

    /// Count at a coarser grain too, such as 3km/1d, into merged.csv; may be repeated
    #[arg(long, value_name = "CELL/SLOT")]
    pub merge: Vec<Resolution>,

    /// Count along the representative lines of each slot's corridors, and not along the tracks
    #[arg(long)]
    pub lines: bool,

    #[command(flatten)]
    #[serde(flatten)]
    pub counting: CountingOptions,

    #[command(flatten)]
    pub corridors: segments::CorridorOptions,
}

#[derive(Clone, Debug, clap::Args, Serialize, Deserialize)]
#[command(next_help_heading = "Cells and slots")]
pub struct CountingOptions {
    /// A time at which a slot begins [default: Monday at midnight]
    #[arg(long, value_name = "TIME", value_parser = parse_wall_clock_time)]
    pub slot_origin: Option<DateTime>,

    /// No vehicle is known to two sites: add their counts without checking, which needs no pseudonym key
    #[arg(long)]
    pub separate_fleets: bool,

    /// A checkpoint's name means the same place at every site
    #[arg(long)]
    pub shared_checkpoints: bool,

    #[command(flatten)]
    #[serde(flatten)]
    pub rasterize_options: RasterizeOptions,
}

impl CountingOptions {
    /// Returns what counting at `resolution` requests from a site.
    pub fn get_resolutions(&self, Resolution { cell, slot }: Resolution) -> [myrmex_engine::Resolution; 2] {
        use myrmex_engine::Resolution::{Cell, Slots};
        [Cell { option: "--cell", metres: cell.amount() }, Slots(TimeSlots::new(slot, self.slot_origin))]
    }
}

/// A size of cell and a length of slot.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Resolution {
    pub cell: Quantity<Metres>,
    pub slot: Quantity<Milliseconds>,
}

impl FromStr for Resolution {
    type Err = String;

    fn from_str(text: &str) -> std::result::Result<Self, String> {
        let (cell, slot) = text.split_once('/').ok_or("give a cell and a slot, such as 3km/1d")?;
        Ok(Self { cell: cell.parse()?, slot: slot.parse()? })
    }
}

impl Resolution {
    pub fn validate_options(self) -> Result<()> {
        validate_cell_size(self.cell).and(validate_slot_length(self.slot))
    }
}

impl Params {
    pub fn get_resolution(&self) -> Resolution {
        Resolution { cell: self.cell, slot: self.slot }
    }

    pub fn validate_options(&self) -> Result<()> {
        self.get_resolution().validate_options()?;
        self.merge.iter().try_for_each(|resolution| resolution.validate_options())?;
        self.corridors.validate_options()?;
        self.counting.rasterize_options.cleaning.validate_options()
    }
}
