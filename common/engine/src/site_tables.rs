//! Output tables that are stored at a site and never sent.

use super::CsvWriter;
use myrmex_model::Result;
use myrmex_model::time::Instant;

/// One partition's rows of a table that stays at its site. The complete table is sorted by vehicle, then
/// time.
pub struct SiteRows {
    pub table: &'static str,
    pub columns: Vec<&'static str>,
    pub text: CsvWriter,
    pub vehicles: Vec<VehicleRowsEnd>,
}

/// The end of the rows of one vehicle in [`SiteRows::text`].
pub struct VehicleRowsEnd {
    pub name: String,
    pub first_instant: Instant,
    /// The byte offset at which the rows end.
    pub end_offset: usize,
}

impl SiteRows {
    pub fn new(table: &'static str, columns: &[&'static str]) -> Self {
        Self { table, columns: columns.to_vec(), text: CsvWriter::default(), vehicles: Vec::new() }
    }

    /// Must be called after the rows of each vehicle.
    pub fn end_vehicle(&mut self, name: &str, first_instant: Instant) {
        self.vehicles.push(VehicleRowsEnd {
            name: name.into(),
            first_instant,
            end_offset: self.text.bytes.len(),
        });
    }
}

/// The sink to which Map writes rows that stay at the site.
pub trait SiteTables: Sync {
    fn write_rows(&self, site: &str, rows: SiteRows) -> Result<()>;
}
