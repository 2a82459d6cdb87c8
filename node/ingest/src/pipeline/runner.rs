//! Runs the steps of one ingest, from the sources to the shard change.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use foldhash::HashSet;
use indicatif::ProgressBar;
use myrmex_model::coverage::format_reasons;
use myrmex_model::part::Part;
use myrmex_model::time::{LocalTime, MILLISECOND};
use myrmex_storage::{
    BufferedRecords, ChunkEntry, IngestEntry, LabelKind, Manifest, ManifestChange, REJECTED_DIRECTORY,
    RejectedFile, ShardHeader, rejected,
};
use myrmex_support::lock_mutex;

use super::checkpoint_positions::collect_positions;
use super::chunking::{ChunkSink, Chunker, ChunkingResult, format_class_note};
use super::date_order::infer_date_orders;
use super::existing_shard::ExistingShard;
use super::input_inference;
use super::known_files::KnownFiles;
use super::parallel_parsing::{ParsedInput, parse_sources};
use super::placeholder_detector::format_placeholder_note;
use super::report::{self, IngestReport};
use super::vehicle_checks;
use crate::format::origin::ReadContext;
use crate::format::receiver::SourceEvent;
use crate::parse::block_parser::DateOrderRequired;
use crate::parse::dictionary::Dictionary;
use crate::parse::pass_details::PassDetails;
use crate::parse::placeholders::Placeholders;
use crate::parse::rejects::{RejectReason, RejectSpool};
use crate::parse::row_parser::ParseRules;
use crate::parse::table::{InferredProperties, Table};
use crate::source::discovery::Sources;

pub struct IngestPipeline<'a> {
    pub sources: &'a Sources,
    pub memory_bytes: usize,
    pub part: Option<Part>,
    pub progress: &'a ProgressBar,
    pub existing: &'a ExistingShard<'a>,
    /// `None` if there is no shard to compare the sources with.
    pub known_files: Option<&'a KnownFiles<'a>>,
    pub sink: ChunkSink,
    /// Directory for new and temporary files.
    pub scratch_directory: &'a Path,
}

pub struct PipelineOutput {
    pub change: ManifestChange,
    /// Empty unless the sink is [`ChunkSink::Job`].
    pub records: BufferedRecords,
    pub tables: Vec<Arc<Table>>,
    pub report: IngestReport,
}

impl IngestPipeline<'_> {
    pub fn run_ingest(&self) -> Result<PipelineOutput> {
        let manifest = self.existing.manifest;
        let sources = self.sources;
        let mut placeholders = Placeholders::new(sources, manifest);
        let mut inferred = InferredProperties::default();
        let mut newly_detected = BTreeSet::new();
        self.validate_part()?;
        loop {
            let (parse_result, hash_result) = rayon::join(
                || self.parse_sources(&placeholders, &mut inferred),
                || self.known_files.map(KnownFiles::load_hashes).transpose(),
            );
            let (mut parsed, dictionary) = hash_result.and(parse_result)?;
            let files = self.known_files.map_or(Ok(Vec::new()), |known| known.list_new_files(&parsed))?;
            let header = self.build_header(&parsed)?;
            let sorted_dictionary = dictionary.build_sorted(&manifest.labels);
            // A later ingest may be a small batch, in which no vehicle happens to repeat.
            if manifest.chunks.is_empty() {
                vehicle_checks::validate_ids_repeat(&parsed.tables, sorted_dictionary.plates.len())?;
            }
            let mut notes = report::collect_notes(sources, &parsed);
            notes.extend(inferred.has_rollover.then(|| report::ROLLOVER_NOTE.into()));
            let row_bounds = std::mem::take(&mut parsed.checkpoint_bounds);
            let positions = collect_positions(&parsed.tables, row_bounds, manifest, &mut notes)?;
            let checkpoints = sorted_dictionary.labels[LabelKind::Checkpoint as usize].names.iter();
            let cartesian_positions = checkpoints.map(|(key, _)| {
                positions.get(key).or(manifest.positions.get(key)).map(|position| position.to_cartesian())
            });
            let chunker = Chunker {
                existing: self.existing,
                dictionary: &sorted_dictionary,
                positions: cartesian_positions.collect(),
                header: &header,
                sink: self.sink,
                directory: self.scratch_directory,
                memory_bytes: self.memory_bytes,
            };
            let span = compute_time_span(&parsed);
            let watermarks = self.collect_watermarks(&parsed, &header);
            let unterminated_files = report::list_unterminated_files(sources, &parsed);
            let source_count = parsed.table_source_indices.chunk_by(|a, b| a == b).count() as u64;
            let ParsedInput { passes, fixes, rejects, tables, .. } = parsed;
            let raw_plates =
                || sorted_dictionary.plates.iter().map(|(_, raw_plate)| raw_plate.clone()).collect();
            let (
                ChunkingResult {
                    chunk_manifest,
                    already_stored_count,
                    other_class_count,
                    mut detected_ids,
                    ..
                },
                records,
            ) = if header.kind.is_fixes() {
                chunker
                    .write_chunks(fixes)
                    .map(|(result, fixes)| (result, BufferedRecords::Fixes(fixes, raw_plates())))?
            } else {
                chunker
                    .write_chunks(passes)
                    .map(|(result, passes)| (result, BufferedRecords::Passes(passes, raw_plates())))?
            };
            detected_ids.retain(|vehicle| !placeholders.allowed_ids.contains(vehicle));
            if !detected_ids.is_empty() {
                placeholders.detected_ids.extend(detected_ids.iter().cloned());
                newly_detected.extend(detected_ids);
                self.progress.inc_length(sources.total_bytes());
                continue;
            }

            notes.extend(newly_detected.iter().map(|id| format_placeholder_note(id)));
            notes.extend(format_class_note(other_class_count));
            let mut report = IngestReport {
                stored: chunk_manifest.chunks.iter().map(ChunkEntry::count_records).sum(),
                duplicates: chunk_manifest.duplicate_count + already_stored_count,
                rejected: rejects.totals.clone(),
                rejected_file: None,
                notes,
                unterminated_files,
            };
            let mut added = Manifest {
                header,
                positions,
                watermarks,
                placeholders: self.existing.count_passes(&newly_detected)?,
                ..chunk_manifest
            };
            self.write_rejected_rows(&rejects, span, &mut added, &mut report)?;
            let has_effect = report.stored > 0
                || !added.rejections.is_empty()
                || files.iter().any(|file| file.is_complete);
            let added_ingest = has_effect.then(|| IngestEntry {
                revision: added.header.revision,
                time: Some(format!("{:.0}", jiff::Timestamp::now())),
                zone: added.header.zone.clone(),
                stored_count: report.stored,
                duplicate_count: added.duplicate_count,
                already_stored_count,
                rejected_count: added.rejections.values().sum(),
                span,
                source_count: Some(source_count),
                files,
                losses: Vec::new(),
            });
            let removed_placeholders = placeholders.allowed_ids.into_iter().collect();
            return Ok(PipelineOutput {
                change: ManifestChange {
                    added,
                    removed_placeholders,
                    added_ingest,
                    ..ManifestChange::default()
                },
                records,
                tables,
                report,
            });
        }
    }

    fn validate_part(&self) -> Result<()> {
        let existing_header = &self.existing.manifest.header;
        if existing_header.revision > 0 && self.part != existing_header.part {
            let description = existing_header.part.map_or("a whole site: leave out --part".into(), |part| {
                format!("part {part} of a site: give --part {part}")
            });
            bail!("the shard holds {description}");
        }
        Ok(())
    }

    /// Parses the sources repeatedly until no new property is inferred.
    fn parse_sources(
        &self,
        placeholders: &Placeholders,
        inferred: &mut InferredProperties,
    ) -> Result<(ParsedInput, Dictionary)> {
        let &Self { sources, part, progress, .. } = self;
        let manifest = self.existing.manifest;
        // A job retains its records in memory anyway. For a shard, the page cache is equally effective.
        let memory_bytes = self.memory_bytes / if self.sink == ChunkSink::Job { 1 } else { 2 };
        let context = ReadContext { progress, scratch_directory: self.scratch_directory, manifest };
        loop {
            let dictionary = Dictionary::default();
            let pass_details = PassDetails::default();
            let rules = ParseRules {
                pass_details: &pass_details,
                dictionary: &dictionary,
                placeholders,
                erasure_filter: manifest.get_erasure_filter(),
                outlier_days: &inferred.outlier_days,
                part,
            };
            let parsed = match parse_sources(
                sources,
                &context,
                rules,
                inferred,
                (self.scratch_directory, memory_bytes),
            ) {
                Err(error) if error.is::<DateOrderRequired>() => {
                    let silent_context = ReadContext { progress: &ProgressBar::hidden(), ..context };
                    inferred.date_orders = Some(infer_date_orders(sources, &silent_context)?);
                    continue;
                }
                parsed => parsed?,
            };
            if input_inference::is_lat_first(&parsed.tables)? && !inferred.lat_first {
                inferred.lat_first = true;
            } else if let (outliers, has_rollover) = input_inference::find_outlier_days(&parsed, manifest)
                && !outliers.is_empty()
                && !sources.iter_options().any(|options| options.keep_far_dates)
            {
                inferred.outlier_days.extend(outliers);
                inferred.has_rollover |= has_rollover;
            } else {
                self.validate_input(&parsed, &dictionary)?;
                return Ok((parsed, dictionary));
            }
            progress.inc_length(sources.total_bytes());
        }
    }

    fn validate_input(&self, parsed: &ParsedInput, dictionary: &Dictionary) -> Result<()> {
        let manifest = self.existing.manifest;
        parsed
            .tables
            .iter()
            .try_for_each(|table| table.validate_rows().with_context(|| table.name.clone()))?;
        input_inference::validate_planar_units(parsed)?;
        vehicle_checks::validate_path_vehicles(parsed)?;
        for label in [LabelKind::Direction, LabelKind::Colour] {
            let distinct_count = dictionary.count_distinct(label) + manifest.labels[label as usize].len();
            let name = label.name();
            ensure!(
                distinct_count < u16::MAX.into(),
                "there are over 65,000 different values of {name}: is it the right column?"
            );
        }
        dictionary.validate_appearances(&manifest.labels)?;
        if manifest.header.revision > 0 || compute_time_span(parsed).is_some() {
            return Ok(());
        }
        let noun = parsed.kind.as_ref().map_or("record", |(kind, _)| kind.record_noun());
        let has_rows = parsed.tables.iter().any(|table| lock_mutex(&table.stats).count_rows() > 0);
        ensure!(self.part.is_none() || !has_rows, "no {noun} belongs to this part: use fewer parts");
        ensure!(!has_rows, "no {noun} is left to store: {}", format_reasons(&parsed.rejects.totals));
        match report::find_empty_origins(parsed).first() {
            Some((name, cause)) => bail!("{name}: {cause}"),
            None if parsed.tables.is_empty() => bail!("there is no file of records"),
            None => bail!("there are checkpoints, but no file of passes"),
        }
    }

    fn build_header(&self, parsed: &ParsedInput) -> Result<ShardHeader> {
        let existing_header = &self.existing.manifest.header;
        let is_empty = self.existing.manifest.is_unused();
        // The labels of pruned passes remain, and must not become part of a shard of fixes.
        let accepts_any_kind = is_empty && self.existing.manifest.labels.iter().all(BTreeMap::is_empty);
        let mut header = ShardHeader { part: self.part, ..existing_header.with_next_revision() };
        if let Some((kind, table)) = &parsed.kind {
            ensure!(
                accepts_any_kind || *kind == existing_header.kind,
                "{table} holds {kind}, and the shard holds {}",
                existing_header.kind
            );
            header.kind = *kind;
        }
        match (&existing_header.zone, input_inference::infer_zone(&parsed.tables)?) {
            (Some(zone), Some(None)) if !is_empty => {
                bail!("the shard's times have a zone ({zone}), and these have none: give --timezone")
            }
            (None, Some(Some(_))) if !is_empty => {
                bail!(
                    "the shard's times have no zone, and these have one: ingest all files again with --timezone and --replace"
                )
            }
            (Some(stored_zone), Some(Some(zone))) if !is_empty => {
                self.existing.manifest.validate_zone_change(stored_zone, &zone)?;
                header.zone = Some(zone);
            }
            (_, Some(zone)) => header.zone = zone,
            (_, None) => {}
        }
        Ok(header)
    }

    fn collect_watermarks(&self, parsed: &ParsedInput, header: &ShardHeader) -> BTreeMap<String, String> {
        let mut watermarks = BTreeMap::new();
        let mut unfinished = BTreeSet::new();
        for event in &parsed.events {
            match event {
                SourceEvent::Watermark(key, watermark) => {
                    watermarks.extend([(key.clone(), watermark.clone())])
                }
                SourceEvent::Unfinished(name) => unfinished.extend([name]),
                _ => {}
            }
        }
        let finished =
            self.sources.entries.iter().filter(|source| source.is_idle || !unfinished.contains(&source.name));
        watermarks.extend(
            finished
                .flat_map(|source| &source.watermark)
                .map(|(key, watermark)| (header.hash_text(key), watermark.clone())),
        );
        watermarks
    }

    /// Writes the rejected rows, except erased or pruned rows and those listed by an earlier ingest of the
    /// same file.
    fn write_rejected_rows(
        &self,
        rejects: &RejectSpool,
        span: Option<(LocalTime, LocalTime)>,
        added: &mut Manifest,
        report: &mut IngestReport,
    ) -> Result<()> {
        if rejects.is_empty() {
            return Ok(());
        }
        let manifest = self.existing.manifest;
        let directory = self.existing.directory.join(REJECTED_DIRECTORY);
        let mut listed = HashSet::default();
        let overlaps =
            |other: &&RejectedFile| span.zip(other.span).is_none_or(|(a, b)| a.0 <= b.1 && b.0 <= a.1);
        for rejected_file in manifest.rejected_files.iter().filter(overlaps) {
            for record in rejected::open_reader(&directory.join(&rejected_file.file))?
                .into_iter()
                .flat_map(csv::Reader::into_records)
            {
                listed.insert(rejected::compute_fingerprint(&record?));
            }
        }
        let file = added.header.format_file_name("rows", "csv");
        let mut has_duplicate_rows = false;
        let is_among_pruned = rejects.totals.contains_key(&RejectReason::Pruned.to_string());
        added.rejections = rejects.write_rows(&self.scratch_directory.join(&file), |record| {
            let is_duplicate_row =
                !listed.is_empty() && listed.contains(&rejected::compute_fingerprint(record));
            has_duplicate_rows |= is_duplicate_row;
            !is_duplicate_row && !manifest.get_erasure_filter().is_row_erased(record, is_among_pruned)
        })?;
        if !added.rejections.is_empty() {
            report.rejected_file = Some(directory.join(&file));
            added.rejected_files.push(RejectedFile { file, span, ingest: Some(added.header.revision) });
        }
        if has_duplicate_rows {
            report.rejected_file = Some(directory);
        }
        Ok(())
    }
}

/// Returns the wall-clock range from the start of the first date with a record to the end of the last.
fn compute_time_span(parsed: &ParsedInput) -> Option<(LocalTime, LocalTime)> {
    let days = parsed.passes.list_sizes().chain(parsed.fixes.list_sizes()).map(|(day, _)| day);
    myrmex_storage::find_bounds(days).map(|(first, last)| {
        (LocalTime::from_epoch_day(first), LocalTime::from_epoch_day(last + 1) - MILLISECOND)
    })
}
