//! Parses all tables of an ingest in parallel.
//!
//! Each thread reads whole sources. It queues their blocks for idle threads, and parses them itself when the
//! queue is full. One large file and thousands of small ones therefore both use all cores.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use anyhow::{Context, Result, ensure};
use myrmex_model::record::{Fix, Pass, RecordKind};
use myrmex_storage::buckets::{BucketWriter, Buckets};
use myrmex_storage::spill_buffer::SpillSettings;
use myrmex_support::lock_mutex;

use crate::format::detect::read_source;
use crate::format::origin::{Origin, ReadContext};
use crate::format::receiver::{Block, SourceEvent, StopReading, TableReceiver};
use crate::format::tokenizer::Tokenizer;
use crate::parse::block_parser::{BlockPosition, ParsedBlock, RowSources};
use crate::parse::pass_details::PositionBounds;
use crate::parse::rejects::{RejectReason, RejectSpool};
use crate::parse::repeated_hour::{RepeatedHourBlock, resolve_repeated_hours};
use crate::parse::row_parser::{FromRow, ParseRules, RowParser, TableParser};
use crate::parse::table::{InferredProperties, Table};
use crate::row::Row;
use crate::schema::column_mapping::{ColumnMapping, TableKind};
use crate::source::discovery::{Source, Sources};

pub struct ParsedInput {
    /// Bucketed by wall-clock date. At least one of `passes` and `fixes` is empty.
    pub passes: Buckets<Pass>,
    pub fixes: Buckets<Fix>,
    /// The record kind, and the name of a table of that kind.
    pub kind: Option<(RecordKind, String)>,
    pub rejects: RejectSpool,
    /// In input order, like `events`.
    pub tables: Vec<Arc<Table>>,
    /// For each of `tables`, the index of its source.
    pub table_source_indices: Vec<usize>,
    pub events: Vec<SourceEvent>,
    /// The checkpoint positions that rows of passes give.
    pub checkpoint_bounds: Vec<PositionBounds>,
}

type BlockWithTable<R> = (Arc<Table>, RepeatedHourBlock<R>);

/// Collects the parsed records of one kind.
struct RecordCollector<R> {
    buckets: BucketWriter<R>,
    /// By the sequence number of their block.
    repeated_hours: Mutex<BTreeMap<u64, BlockWithTable<R>>>,
}

impl<R: FromRow> RecordCollector<R> {
    fn new(settings: &SpillSettings) -> Self {
        Self { buckets: BucketWriter::new(settings), repeated_hours: Mutex::default() }
    }

    fn add_records(&self, sequence: u64, records: Vec<R>) -> Result<()> {
        self.buckets.add_batch(sequence, records, |record| record.wall_clock().epoch_day())
    }

    /// Adds the records of repeated hours, now that all blocks of their tables are known.
    fn finish(self, rejects: &mut RejectSpool) -> Result<Buckets<R>> {
        let mut entries = std::mem::take(&mut *lock_mutex(&self.repeated_hours)).into_iter().peekable();
        while let Some((sequence, (table, first_block))) = entries.next() {
            let later_entries =
                std::iter::from_fn(|| entries.next_if(|(_, (other, _))| Arc::ptr_eq(other, &table)));
            let blocks = [first_block].into_iter().chain(later_entries.map(|(_, (_, block))| block));
            let (mut records, ambiguous) = resolve_repeated_hours(blocks.collect());
            if R::IS_FIX {
                rejects.add_batch(sequence, table.reject_ambiguous_records(ambiguous)?)?;
            } else {
                // Counts and routines use the wall clock, which is the same in both occurrences.
                lock_mutex(&table.stats).ambiguous_time_count = ambiguous.len() as u64;
                records.extend(ambiguous.iter().map(|record| record.occurrences[0]));
            }
            self.add_records(sequence, records)?;
        }
        Ok(self.buckets.finish())
    }
}

struct SharedParseState<'a> {
    rules: ParseRules<'a>,
    inferred: &'a InferredProperties,
    passes: RecordCollector<Pass>,
    fixes: RecordCollector<Fix>,
    kind: OnceLock<(RecordKind, String)>,
    rejects: Mutex<RejectSpool>,
    /// Indexed by thread.
    thread_states: Vec<Mutex<Option<ThreadParseState<'a>>>>,
    queued_block_count: AtomicUsize,
    /// The earliest error in input order, with its sequence number.
    failure: Mutex<Option<(u64, anyhow::Error)>>,
}

/// Per-thread state that is reused across blocks.
struct ThreadParseState<'a> {
    parser: RowParser<'a>,
    tokenizer: Tokenizer,
    table: Arc<Table>,
    table_parser: TableParser,
}

/// Parses all `sources`. Records beyond `memory_bytes` spill to temporary files in `directory`.
pub fn parse_sources(
    sources: &Sources,
    context: &ReadContext<'_>,
    rules: ParseRules<'_>,
    inferred: &InferredProperties,
    (directory, memory_bytes): (&Path, usize),
) -> Result<ParsedInput> {
    let thread_count = rayon::current_num_threads();
    let shared = SharedParseState {
        rules,
        inferred,
        passes: RecordCollector::new(&SpillSettings::new(directory, memory_bytes)),
        fixes: RecordCollector::new(&SpillSettings::new(directory, memory_bytes)),
        kind: OnceLock::new(),
        rejects: Mutex::new(RejectSpool::new(directory)),
        thread_states: (0..thread_count).map(|_| Mutex::new(None)).collect(),
        queued_block_count: AtomicUsize::new(0),
        failure: Mutex::new(None),
    };
    let queue = Mutex::new(sources.entries.iter().zip(0u64..));
    let source_results = Mutex::new(Vec::new());
    let next = || lock_mutex(&queue).next().filter(|(_, index)| !shared.has_failed_before(index << 32));
    rayon::scope(|scope| {
        for _ in 0..thread_count.min(sources.entries.len()) {
            scope.spawn(|scope| {
                while let Some((source, index)) = next() {
                    let tables = Vec::new();
                    let events = Vec::new();
                    let sequence = index << 32;
                    let mut dispatcher = BlockDispatcher {
                        shared: &shared,
                        scope,
                        source,
                        sequence,
                        is_first: true,
                        tables,
                        events,
                    };
                    let result = read_source(source, context, &mut dispatcher);
                    shared.record_failure(dispatcher.sequence, result);
                    lock_mutex(&source_results).push((index, dispatcher.tables, dispatcher.events));
                }
            });
        }
    });
    if let Some((_, error)) = lock_mutex(&shared.failure).take() {
        return Err(error);
    }
    let mut source_results = std::mem::take(&mut *lock_mutex(&source_results));
    source_results.sort_by_key(|(index, ..)| *index);
    let table_source_indices = source_results
        .iter()
        .flat_map(|(index, tables, _)| std::iter::repeat_n(*index as usize, tables.len()))
        .collect();
    let (tables, events): (Vec<_>, Vec<_>) =
        source_results.into_iter().map(|(_, tables, events)| (tables, events)).unzip();
    let mut rejects = shared.rejects.into_inner().unwrap_or_else(PoisonError::into_inner);
    Ok(ParsedInput {
        passes: shared.passes.finish(&mut rejects)?,
        fixes: shared.fixes.finish(&mut rejects)?,
        checkpoint_bounds: rules.pass_details.list_bounds(),
        kind: shared.kind.into_inner(),
        rejects,
        tables: tables.into_iter().flatten().collect(),
        table_source_indices,
        events: events.into_iter().flatten().collect(),
    })
}

impl SharedParseState<'_> {
    fn has_failed_before(&self, sequence: u64) -> bool {
        lock_mutex(&self.failure).as_ref().is_some_and(|(failed_sequence, _)| *failed_sequence <= sequence)
    }

    fn record_failure(&self, sequence: u64, result: Result<()>) {
        let mut failure = lock_mutex(&self.failure);
        if let Some(error) = result
            .err()
            .filter(|_| failure.as_ref().is_none_or(|(failed_sequence, _)| sequence < *failed_sequence))
        {
            *failure = Some((sequence, error));
        }
    }

    fn parse_block(&self, table: &Arc<Table>, block: &Block, sequence: u64, is_first_block: bool) {
        let mut thread_state = lock_mutex(&self.thread_states[rayon::current_thread_index().unwrap_or(0)]);
        let ThreadParseState { parser, tokenizer, table: current_table, table_parser } = thread_state
            .get_or_insert_with(|| ThreadParseState {
                parser: RowParser::new(self.rules),
                tokenizer: Tokenizer::new(table.dialect),
                table: table.clone(),
                table_parser: TableParser::new(table),
            });
        if !Arc::ptr_eq(current_table, table) {
            *current_table = table.clone();
            *table_parser = TableParser::new(table);
            tokenizer.set_dialect(table.dialect);
        }
        let parsed = match block {
            Block::Text { text, first_line } => {
                let block_position = BlockPosition {
                    first_line: *first_line,
                    is_first_block,
                    unparsable_row_reason: RejectReason::UnclosedQuote,
                };
                self.parse_rows(
                    table,
                    tokenizer.split_rows(text),
                    block_position,
                    sequence,
                    (parser, table_parser),
                )
            }
            Block::Batch(batch) => {
                let block_position = BlockPosition {
                    first_line: 0,
                    is_first_block,
                    unparsable_row_reason: RejectReason::InvalidJson,
                };
                self.parse_rows(table, batch.iter_rows(), block_position, sequence, (parser, table_parser))
            }
        };
        if parsed.is_err() {
            self.record_failure(sequence, parsed.with_context(|| table.name.clone()));
        }
    }

    fn parse_rows<'r>(
        &self,
        table: &'r Arc<Table>,
        rows: impl ExactSizeIterator<Item = Row<'r>> + Clone,
        block_position: BlockPosition,
        sequence: u64,
        (parser, table_parser): (&mut RowParser<'_>, &mut TableParser),
    ) -> Result<()> {
        let Some(deriver) = &table.deriver else {
            return self.parse_records(table, (rows, None), block_position, sequence, (parser, table_parser));
        };
        let derived = deriver.derive_rows(rows, Some(self.rules.placeholders), &mut table_parser.time_parser);
        let rows = (derived.batch.iter_rows(), Some(&derived.sources[..]));
        self.parse_records(table, rows, block_position, sequence, (parser, table_parser))
    }

    fn parse_records<'r>(
        &self,
        table: &'r Arc<Table>,
        rows: (impl ExactSizeIterator<Item = Row<'r>> + Clone, RowSources<'r>),
        block_position: BlockPosition,
        sequence: u64,
        (parser, table_parser): (&mut RowParser<'_>, &mut TableParser),
    ) -> Result<()> {
        match table.mapping.table_kind {
            TableKind::Checkpoints => table.parse_checkpoints(rows, block_position),
            TableKind::Records(RecordKind::Passes) => self.store_block(
                &self.passes,
                table,
                sequence,
                table.parse_block(rows, block_position, parser, table_parser)?,
            ),
            TableKind::Records(_) => self.store_block(
                &self.fixes,
                table,
                sequence,
                table.parse_block(rows, block_position, parser, table_parser)?,
            ),
        }
    }

    fn store_block<R: FromRow>(
        &self,
        collector: &RecordCollector<R>,
        table: &Arc<Table>,
        sequence: u64,
        ParsedBlock { records, repeated_hour, rejects }: ParsedBlock<R>,
    ) -> Result<()> {
        collector.add_records(sequence, records)?;
        if let Some(block) = repeated_hour {
            lock_mutex(&collector.repeated_hours).insert(sequence, (table.clone(), block));
        }
        lock_mutex(&self.rejects).add_batch(sequence, rejects)
    }
}

/// Receives the blocks of one source, and parses or queues them.
struct BlockDispatcher<'s, 'w, 'a> {
    shared: &'w SharedParseState<'a>,
    scope: &'s rayon::Scope<'w>,
    source: &'w Source,
    /// Sequence number of the next block in the input.
    sequence: u64,
    /// Whether the next block is the first of its table.
    is_first: bool,
    tables: Vec<Arc<Table>>,
    events: Vec<SourceEvent>,
}

impl TableReceiver for BlockDispatcher<'_, '_, '_> {
    fn begin_table(&mut self, origin: &Origin<'_>, format: &str, mapping: ColumnMapping) -> Result<()> {
        if let TableKind::Records(kind) = mapping.table_kind {
            let (first_kind, first) = self.shared.kind.get_or_init(|| (kind, origin.name.clone()));
            ensure!(
                kind == *first_kind,
                "the table holds {kind}, and {first} holds {first_kind}: a site has one kind of record"
            );
        }
        let table =
            Table::new(&origin.name, format, mapping, self.source.options.clone(), self.shared.inferred)?;
        self.tables.push(Arc::new(table));
        self.is_first = true;
        Ok(())
    }

    fn receive_block(&mut self, block: Block) -> Result<()> {
        let shared = self.shared;
        let sequence = self.sequence;
        let is_first = std::mem::take(&mut self.is_first);
        ensure!(!shared.has_failed_before(sequence), StopReading);
        let table = self
            .tables
            .last()
            .with_context(|| format!("the reader sent block {sequence} of rows before any table header"))?
            .clone();
        self.sequence += 1;
        if is_first
            || shared.queued_block_count.load(Ordering::Relaxed) >= 4 * (shared.thread_states.len() - 1)
        {
            shared.parse_block(&table, &block, sequence, is_first);
        } else {
            shared.queued_block_count.fetch_add(1, Ordering::Relaxed);
            self.scope.spawn(move |_| {
                shared.queued_block_count.fetch_sub(1, Ordering::Relaxed);
                shared.parse_block(&table, &block, sequence, false);
            });
        }
        Ok(())
    }

    fn receive_event(&mut self, event: SourceEvent) {
        self.events.push(event);
    }
}
