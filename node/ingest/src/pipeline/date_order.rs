//! Infers from the other dates whether 01/02/24 has the day, the month or the year first. Fails if they are
//! not conclusive.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use rayon::prelude::*;

use super::input_inference::get_last_plausible_day;
use crate::format::detect::read_source;
use crate::format::origin::{Origin, ReadContext};
use crate::format::receiver::{Block, SourceEvent, StopReading, TableReceiver};
use crate::format::tokenizer::Tokenizer;
use crate::options::DateOrder;
use crate::parse::row_parser::get_time_cell;
use crate::parse::table::{InferredProperties, Table};
use crate::parse::timestamp_parser::{CellOrderEvidence, DATE_ORDERS, DateOrderProbe};
use crate::row::Row;
use crate::schema::column_mapping::ColumnMapping;
use crate::source::discovery::Sources;

/// Number of unambiguous rows after which the rest of a table is skipped.
const CONCLUSIVE_ROW_COUNT: u64 = 100;

/// Reading days as years spreads consecutive dates over at least this many days.
const MIN_MISREAD_SPAN_DAYS: i32 = 360;

/// The rows that are valid in one order.
#[derive(Clone, Copy)]
struct OrderTally {
    row_count: u64,
    first_day: i32,
    last_day: i32,
}

impl OrderTally {
    const EMPTY: Self = Self { row_count: 0, first_day: i32::MAX, last_day: i32::MIN };

    fn merge(&mut self, other: Self) {
        self.row_count += other.row_count;
        self.first_day = self.first_day.min(other.first_day);
        self.last_day = self.last_day.max(other.last_day);
    }

    /// Whether the dates are far more spread out than those of `other`.
    fn is_scattered(self, other: Self) -> bool {
        let [span, other_span] = [self, other].map(|tally| tally.last_day - tally.first_day);
        span >= MIN_MISREAD_SPAN_DAYS.max(4 * other_span)
    }
}

/// Returns the orders that explain the most rows. `tallies` is indexed like `DATE_ORDERS`.
fn list_viable_orders(tallies: [OrderTally; 3]) -> Vec<DateOrder> {
    let max_row_count = tallies.iter().map(|tally| tally.row_count).max().unwrap_or(0).max(1);
    let viable =
        || DATE_ORDERS.into_iter().zip(tallies).filter(|(_, tally)| tally.row_count == max_row_count);
    // The spread only tells a leading year from a trailing one. Day and month first are both common.
    let is_refuted = |order: DateOrder, tally: OrderTally| {
        viable().any(|(other_order, other)| {
            (order == DateOrder::YearFirst) != (other_order == DateOrder::YearFirst)
                && tally.is_scattered(other)
        })
    };
    viable().filter(|&(order, tally)| !is_refuted(order, tally)).map(|(order, _)| order).collect()
}

/// Evidence from one table about the order of day, month and year.
struct DateOrderEvidence {
    table: Table,
    probe: DateOrderProbe,
    unambiguous_row_count: u64,
    tallies: [OrderTally; 3],
    /// Counts of rows that parse only with the day first, and only with the month first.
    exclusive_row_counts: [u64; 2],
    /// Line number and text of the first cell that parses in several orders.
    first_ambiguous_cell: Option<(u64, String)>,
}

impl DateOrderEvidence {
    fn examine_rows<'r>(&mut self, rows: impl Iterator<Item = Row<'r>>, first_line: u64) -> Result<()> {
        match &self.table.deriver {
            Some(deriver) => {
                let derived = deriver.derive_rows(rows, None, &mut self.table.create_time_parser());
                self.examine_times(derived.batch.iter_rows(), first_line)
            }
            None => self.examine_times(rows, first_line),
        }
    }

    fn examine_times<'r>(&mut self, rows: impl Iterator<Item = Row<'r>>, first_line: u64) -> Result<()> {
        let mut joined = Vec::new();
        let last_day = get_last_plausible_day();
        for row in rows {
            let cell = get_time_cell(&self.table.mapping, &row, &mut joined);
            match self.probe.examine_cell(cell) {
                Some(CellOrderEvidence::NotNeeded) => self.unambiguous_row_count += 1,
                Some(CellOrderEvidence::Days(mut days)) => {
                    // A two-digit year is not read as a future one if another order avoids that.
                    if days[2].is_some() && days.iter().flatten().any(|&day| day <= last_day) {
                        days = days.map(|day| day.filter(|&day| day <= last_day));
                    }
                    for (tally, day) in self.tallies.iter_mut().zip(days) {
                        day.into_iter().for_each(|day| {
                            tally.merge(OrderTally { row_count: 1, first_day: day, last_day: day })
                        });
                    }
                    if days[0].is_some() != days[1].is_some() {
                        self.exclusive_row_counts[usize::from(days[1].is_some())] += 1;
                    }
                    if days.iter().flatten().count() == 1 {
                        self.unambiguous_row_count += 1;
                    } else if self.first_ambiguous_cell.is_none() {
                        self.first_ambiguous_cell =
                            Some((first_line + row.line, String::from_utf8_lossy(cell).into_owned()));
                    }
                }
                None => {}
            }
            ensure!(self.unambiguous_row_count < CONCLUSIVE_ROW_COUNT, StopReading);
        }
        Ok(())
    }
}

impl TableReceiver for Vec<DateOrderEvidence> {
    fn begin_table(&mut self, origin: &Origin<'_>, format: &str, mapping: ColumnMapping) -> Result<()> {
        ensure!(origin.options.date_order.is_none(), StopReading);
        let options = Arc::new(origin.options.clone());
        self.push(DateOrderEvidence {
            table: Table::new(&origin.name, format, mapping, options, &InferredProperties::default())?,
            probe: DateOrderProbe::new(origin.options),
            unambiguous_row_count: 0,
            tallies: [OrderTally::EMPTY; 3],
            exclusive_row_counts: [0; 2],
            first_ambiguous_cell: None,
        });
        Ok(())
    }

    fn receive_block(&mut self, block: Block) -> Result<()> {
        self.last_mut().map_or(Ok(()), |evidence| match block {
            Block::Text { text, first_line } => {
                evidence.examine_rows(Tokenizer::new(evidence.table.dialect).split_rows(&text), first_line)
            }
            Block::Batch(batch) => evidence.examine_rows(batch.iter_rows(), 0),
        })
    }

    fn receive_event(&mut self, _: SourceEvent) {}
}

/// Returns the date order by table name. A table with only ambiguous dates takes the order of the other
/// tables, if they agree, or else the order that all ambiguous tables give together.
pub fn infer_date_orders(
    sources: &Sources,
    context: &ReadContext<'_>,
) -> Result<BTreeMap<String, DateOrder>> {
    let examine_source = |source| {
        let mut table_evidence: Vec<DateOrderEvidence> = Vec::new();
        read_source(source, context, &mut table_evidence).map(|()| table_evidence)
    };
    let table_evidence: Vec<Result<Vec<DateOrderEvidence>>> =
        sources.entries.par_iter().map(examine_source).collect();
    let table_evidence: Vec<DateOrderEvidence> =
        table_evidence.into_iter().collect::<Result<Vec<_>>>()?.into_iter().flatten().collect();
    let mut observed_orders = Vec::new();
    let mut pooled_tallies = [OrderTally::EMPTY; 3];
    for evidence in &table_evidence {
        match list_viable_orders(evidence.tallies)[..] {
            [order] => observed_orders.push(order),
            _ => pooled_tallies
                .iter_mut()
                .zip(evidence.tallies)
                .for_each(|(pooled, tally)| pooled.merge(tally)),
        }
    }
    observed_orders.dedup();
    if observed_orders.is_empty() {
        observed_orders = list_viable_orders(pooled_tallies);
    }
    let mut orders = BTreeMap::new();
    for evidence in &table_evidence {
        let name = &evidence.table.name;
        let viable_orders = list_viable_orders(evidence.tallies);
        let [day_count, month_count] = evidence.exclusive_row_counts;
        let fewer = day_count.min(month_count);
        ensure!(
            fewer == 0 || fewer * 10 < day_count + month_count || viable_orders == [DateOrder::YearFirst],
            "{name}: some dates have the day first and some the month: give --date-order, and the others will be \
             rejected",
        );
        let order = match (&viable_orders[..], &observed_orders[..], &evidence.first_ambiguous_cell) {
            ([order], ..) => Some(*order),
            (_, [agreed], _) if viable_orders.contains(agreed) => Some(*agreed),
            ([_, _, ..], _, Some((line, cell))) => {
                let parts: Vec<&str> = viable_orders.iter().map(|order| order.get_leading_part()).collect();
                bail!(
                    "{name}: line {line}: \"{cell}\" could have the {} first, and no other date determines it: give \
                     --date-order {}-first",
                    parts.join(" or the "),
                    parts.join("-first or --date-order "),
                )
            }
            _ => None,
        };
        orders.extend(order.map(|order| (name.clone(), order)));
    }
    Ok(orders)
}
