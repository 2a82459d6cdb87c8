//! Tables that stay at the site, collected from the partitions of a round and written in a deterministic
//! order.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::ops::Range;
use std::path::Path;
use std::sync::Mutex;

use anyhow::{Context, Result};
use myrmex_engine::{SiteRows, SiteTables, VehicleRowsEnd};
use myrmex_model::Error;
use myrmex_model::time::Instant;
use myrmex_support::{lock_mutex, secure_fs};

use crate::spill_buffer::{Batch, SpillBuffer, SpillSettings};

/// Rows may use the memory budget for records divided by this, in addition to that budget.
const MEMORY_BUDGET_DIVISOR: usize = 2;

pub struct SiteTableBuffer {
    spill_buffer: SpillBuffer,
    state: Mutex<BufferState>,
}

#[derive(Default)]
struct BufferState {
    /// The header and the row ranges of each table.
    tables: BTreeMap<&'static str, (String, Vec<VehicleRows>)>,
    texts: Vec<Batch<u8>>,
}

/// One vehicle's rows from one site.
struct VehicleRows {
    /// Vehicle, first instant and site.
    key: (String, Instant, String),
    text: usize,
    bytes: Range<usize>,
}

impl SiteTableBuffer {
    pub fn new(record_settings: &SpillSettings) -> Self {
        let budget_bytes = record_settings.budget_bytes / MEMORY_BUDGET_DIVISOR;
        let settings = SpillSettings::new(&record_settings.directory, budget_bytes);
        Self { spill_buffer: SpillBuffer::new(settings), state: Mutex::default() }
    }

    /// Drains the buffered tables into `directory`, each file atomically, and returns the file names.
    pub fn write_tables(&self, directory: &Path) -> Result<Vec<String>> {
        let mut state = std::mem::take(&mut *lock_mutex(&self.state));
        let tables = std::mem::take(&mut state.tables);
        let write = |(name, (header, mut row_ranges)): (&str, (String, Vec<VehicleRows>))| -> Result<String> {
            secure_fs::create_directory(directory)?;
            row_ranges.sort_unstable_by(|a, b| a.key.cmp(&b.key));
            let temp_path = directory.join(format!(".{name}.unfinished"));
            let name = format!("{name}.csv");
            state.write_table(File::create(&temp_path)?, &header, &row_ranges)?;
            std::fs::rename(temp_path, directory.join(&name))?;
            Ok(name)
        };
        let names: Result<_> = tables.into_iter().map(write).collect();
        names.with_context(|| format!("cannot write tables to {}", directory.display()))
    }
}

impl BufferState {
    fn write_table(&self, file: File, header: &str, row_ranges: &[VehicleRows]) -> io::Result<()> {
        let mut file = BufWriter::with_capacity(1 << 18, file);
        let mut buffer = Vec::new();
        writeln!(file, "{header}")?;
        for VehicleRows { text, bytes, .. } in row_ranges {
            file.write_all(self.texts[*text].read_range(bytes.clone(), &mut buffer)?)?;
        }
        file.flush()
    }
}

impl SiteTables for SiteTableBuffer {
    fn write_rows(
        &self,
        site: &str,
        SiteRows { table, columns, text, vehicles }: SiteRows,
    ) -> myrmex_model::Result<()> {
        let stored = self
            .spill_buffer
            .store_batch(text.bytes)
            .map_err(|error| Error::Unavailable(format!("{error:#}")))?;
        let state = &mut *lock_mutex(&self.state);
        let text = state.texts.len();
        let mut start = 0;
        state.texts.push(stored);
        let (_, row_ranges) = state.tables.entry(table).or_insert_with(|| (columns.join(","), Vec::new()));
        row_ranges.extend(vehicles.into_iter().map(
            |VehicleRowsEnd { name: vehicle, first_instant, end_offset: end }| VehicleRows {
                key: (vehicle, first_instant, site.into()),
                text,
                bytes: std::mem::replace(&mut start, end)..end,
            },
        ));
        Ok(())
    }
}
