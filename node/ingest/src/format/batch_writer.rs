//! Emits the rows of a format with named columns as blocks.

use anyhow::Result;

use super::origin::{Origin, OwnedOrigin};
use super::receiver::{Block, SkipReason, TableReceiver};
use crate::inference::infer_mapping;
use crate::inference::sample::RowSample;
use crate::row::Dialect;
use crate::row_batch::RowBatch;
use crate::schema::roles::Role;

const DIALECT: Dialect = Dialect { separator: b',', newline: b'\n', width: 0 };

const MESSAGE_PREFIX: &str = "there are";

/// The number of columns that are read, only to show their values, if the names do not give all roles.
const MAX_DESCRIBED_COLUMNS: usize = 40;

/// Batches the rows of a format that has named columns, and sends them to a receiver.
///
/// The roles depend on the values, so the receiver's table begins with the first flush.
pub(super) struct RowBatchWriter<'a> {
    /// Likely role and source index of the columns that each row must have, in order.
    pub(super) selected_columns: Vec<(Role, usize)>,
    pub(super) batch: RowBatch,
    receiver: &'a mut dyn TableReceiver,
    /// `None` after the first flush.
    pending_table: Option<PendingTable>,
}

struct PendingTable {
    names: Vec<String>,
    format: String,
    origin: OwnedOrigin,
}

impl<'a> RowBatchWriter<'a> {
    pub(super) fn begin_table(
        names: Vec<String>,
        format: &str,
        origin: &Origin<'_>,
        receiver: &'a mut dyn TableReceiver,
    ) -> Result<Self> {
        let header = origin.parse_header(names.clone())?;
        let mut selected_columns = header.list_candidate_columns();
        if let Err(cause) = header.resolve_mapping(DIALECT, MESSAGE_PREFIX) {
            if origin.is_optional && header.count_named_columns() < 2 {
                return Err(SkipReason::create_no_table_error(cause));
            }
            // Ties between candidates are settled by their values; a missing role is an error in any case.
            if !header.is_complete() || header.get_columns(0, Role::Vehicle).is_empty() {
                let is_new = |column: &usize| selected_columns.iter().all(|(_, selected)| selected != column);
                let others: Vec<usize> =
                    (0..header.width.min(MAX_DESCRIBED_COLUMNS)).filter(is_new).collect();
                selected_columns.extend(others.into_iter().map(|column| (Role::Vehicle, column)));
            }
        }
        let pending_table = Some(PendingTable { names, format: format.into(), origin: origin.into() });
        Ok(Self { selected_columns, batch: RowBatch::new(), receiver, pending_table })
    }

    /// Writes one row. `push_cell` is called with each selected column's index and entry, and must push one
    /// cell.
    #[inline]
    pub(super) fn write_row(
        &mut self,
        line: u64,
        mut push_cell: impl FnMut(usize, (Role, usize), &mut RowBatch),
    ) -> Result<()> {
        self.selected_columns
            .iter()
            .enumerate()
            .for_each(|(index, &column)| push_cell(index, column, &mut self.batch));
        self.batch.end_row(line);
        self.flush_if_full()
    }

    #[inline]
    pub(super) fn flush_if_full(&mut self) -> Result<()> {
        if self.batch.is_full() { self.flush() } else { Ok(()) }
    }

    pub(super) fn flush(&mut self) -> Result<()> {
        if let Some(table) = self.pending_table.take() {
            self.begin_receiver_table(table)?;
        }
        let next = self.batch.allocate_next();
        self.receiver.receive_block(Block::Batch(std::mem::replace(&mut self.batch, next)))
    }

    fn begin_receiver_table(&mut self, PendingTable { names, format, origin }: PendingTable) -> Result<()> {
        let origin = origin.to_origin();
        let header = origin.parse_header(names)?;
        let is_table = header.count_named_columns() >= 2;
        let emitted_columns: Vec<usize> = self.selected_columns.iter().map(|&(_, column)| column).collect();
        let mut sample = RowSample::new(self.batch.iter_rows());
        sample.emitted_columns = Some(&emitted_columns);
        let mut mapping = infer_mapping(header, &sample, origin.options, DIALECT, MESSAGE_PREFIX)
            .map_err(|cause| if is_table { cause } else { SkipReason::create_no_table_error(cause) })?;
        mapping.project_columns(&emitted_columns);
        self.receiver.begin_table(&origin, &format, mapping)
    }
}
