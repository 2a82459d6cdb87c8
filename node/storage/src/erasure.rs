//! Removes records permanently: from the chunks, from the rejected rows, and from every later ingest.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::{Result, ensure};
use jiff::tz::TimeZone;
use myrmex_model::format::format_count;
use myrmex_model::record::{Fix, Pass};
use myrmex_model::time::LocalTime;
use myrmex_model::vehicle::normalise_plate;
use myrmex_support::generate_random_hex;
use myrmex_support::timezone::parse_zone;
use rayon::prelude::*;

use crate::catalogue::read_manifest;
use crate::derived_files::{remove_derived_files, remove_quarantined_files};
use crate::layout::{REJECTED_DIRECTORY, ensure_shard, is_shard};
use crate::manifest::{ChunkEntry, ManifestChange, RejectedFile, count_hours};
use crate::record_codec::StoredRecord;
use crate::rejected::{self, ErasureFilter};
use crate::rewrite::ChunkRewriter;
use crate::shard_header::ShardHeader;
use crate::writer::ShardWriter;

/// The counts of what an erasure removed.
#[derive(Debug, Default)]
pub struct ErasureCounts {
    pub record_count: u64,
    pub rejected_row_count: u64,
    /// The number of jobs whose site tables were deleted.
    pub job_count: usize,
    pub quarantined_file_count: usize,
    /// For each id of a `forget`, whether it matched a record, a rejected row or an earlier erasure.
    pub matches: Vec<bool>,
}

/// Erases the records earlier than `cutoff`, and makes later ingests reject them. Fails if `cutoff` is in the
/// future, or if no record would remain and `allows_empty_shard` is false.
pub fn prune_records(directory: &Path, cutoff: LocalTime, allows_empty_shard: bool) -> Result<ErasureCounts> {
    let shard = open_writer(directory)?;
    let manifest = &shard.base_manifest;
    let zone = manifest.header.zone.as_deref().and_then(|zone| parse_zone(zone).ok());
    let now = jiff::Timestamp::now().to_zoned_datetime(zone.unwrap_or_else(TimeZone::system));
    ensure!(
        cutoff <= LocalTime::from_civil_time(now.datetime()),
        "--before {} is in the future: the site's time is {}",
        cutoff.format_iso(None),
        now.strftime("%Y-%m-%dT%H:%M:%S%:z")
    );
    if let Some((_, last)) = manifest.compute_span() {
        ensure!(
            allows_empty_shard || last >= cutoff,
            "--before {} would empty the shard, which holds {}, the last at {}: give --yes to confirm",
            cutoff.format_iso(None),
            format_count(manifest.count_records(), "record"),
            last.format_iso(None)
        );
    }
    let mut change = shard.create_change();
    change.added.header.pruned_before = manifest.header.pruned_before.max(Some(cutoff));
    let (counts, _) = stage_erasure(&shard, &mut change, Some(cutoff))?;
    commit_erasure(shard, &change, counts)
}

/// Lets later ingests store the dates that were pruned. Returns the cutoff that applied, if any.
pub fn unblock_pruned_dates(directory: &Path) -> Result<Option<LocalTime>> {
    let shard = open_writer(directory)?;
    let mut change = shard.create_change();
    let cutoff = change.added.header.pruned_before.take();
    if cutoff.is_some() {
        change.resets_watermarks = true;
        shard.commit(&change)?;
    }
    Ok(cutoff)
}

/// Erases the records of `raw_ids`, and makes later ingests reject them. Unless `allows_unknown_ids`, fails
/// without a change if an id matches no record or rejected row and is not forgotten already.
pub fn forget_vehicles(
    directory: &Path,
    raw_ids: &[String],
    allows_unknown_ids: bool,
) -> Result<ErasureCounts> {
    let shard = open_writer(directory)?;
    let (change, counts) = stage_forgetting(&shard, raw_ids)?;
    let unknown_ids = raw_ids.iter().zip(&counts.matches).filter(|(_, is_known)| !**is_known);
    let unknown_ids: Vec<String> = unknown_ids.map(|(raw_id, _)| format!("{raw_id:?}")).collect();
    ensure!(
        allows_unknown_ids || unknown_ids.is_empty(),
        "no record or rejected row matches {}, so nothing was deleted: correct the id, or give --allow-unknown \
         to block it in later ingests and delete any quarantined chunks",
        unknown_ids.join(", ")
    );
    commit_erasure(shard, &change, counts)
}

/// Returns the [`ErasureCounts::matches`] that [`forget_vehicles`] would, without a change. Without a shard,
/// no id matches.
pub fn match_vehicles(directory: &Path, raw_ids: &[String]) -> Result<Vec<bool>> {
    if !is_shard(directory) {
        return Ok(vec![false; raw_ids.len()]);
    }
    Ok(stage_forgetting(&open_writer(directory)?, raw_ids)?.1.matches)
}

/// Returns those of `raw_ids` that the shard has forgotten.
pub fn select_forgotten_ids(directory: &Path, mut raw_ids: Vec<String>) -> Result<Vec<String>> {
    if !is_shard(directory) {
        return Ok(Vec::new());
    }
    let manifest = read_manifest(directory)?;
    let filter = ErasureFilter { header: &manifest.header, forgotten_hashes: &manifest.forgotten_hashes };
    raw_ids.retain(|raw_id| filter.is_vehicle_erased(raw_id));
    Ok(raw_ids)
}

fn stage_forgetting(shard: &ShardWriter, raw_ids: &[String]) -> Result<(ManifestChange, ErasureCounts)> {
    let vehicles: Vec<String> = raw_ids.iter().map(|raw_id| normalise_plate(raw_id)).collect();
    ensure!(vehicles.iter().all(|vehicle| !vehicle.is_empty()), "a vehicle's id cannot be empty");
    let manifest = &shard.base_manifest;
    let mut change = shard.create_change();
    change.added.forgotten_hashes =
        vehicles.iter().map(|vehicle| manifest.header.hash_text(vehicle)).collect();
    let (mut counts, matched_hashes) = stage_erasure(shard, &mut change, None)?;
    let is_known = |vehicle: &String| {
        let hash = manifest.header.hash_text(vehicle);
        matched_hashes.contains(&hash)
            || manifest.forgotten_hashes.contains(&hash)
            || manifest.placeholders.contains_key(vehicle)
    };
    counts.matches = vehicles.iter().map(is_known).collect();
    change.removed_placeholders = vehicles;
    Ok((change, counts))
}

fn open_writer(directory: &Path) -> Result<ShardWriter> {
    ensure_shard(directory)?;
    ShardWriter::open(directory)
}

/// Writes the files without the records that `change` excludes, and adds them to `change`. Chunks that begin
/// at or after `prune_cutoff` are not read. Also returns the forgotten hashes that matched a row.
fn stage_erasure(
    shard: &ShardWriter,
    change: &mut ManifestChange,
    prune_cutoff: Option<LocalTime>,
) -> Result<(ErasureCounts, BTreeSet<String>)> {
    let directory = shard.get_directory();
    let mut matched_hashes = BTreeSet::new();
    let manifest = &shard.base_manifest;
    let staging = shard.get_staging_directory();
    let header = change.added.header.clone();
    let forgotten_hashes = change.added.forgotten_hashes.clone();
    let filter = ErasureFilter { header: &header, forgotten_hashes: &forgotten_hashes };
    let rewriter =
        ChunkRewriter { directory, staging: &staging, site: manifest.build_site_catalog(), header: &header };
    let filter_chunk = if header.kind.is_fixes() { filter_chunk::<Fix> } else { filter_chunk::<Pass> };
    let chunks: Vec<&ChunkEntry> = manifest
        .chunks
        .iter()
        .filter(|entry| prune_cutoff.is_none_or(|cutoff| entry.span.0 < cutoff))
        .collect();
    let filtered = chunks
        .par_iter()
        .enumerate()
        .map(|(index, entry)| filter_chunk(&rewriter, index, entry, filter, &manifest.placeholders));
    let mut erased = ErasureCounts::default();
    let added = &mut change.added;
    added.placeholders = manifest.placeholders.clone();
    for (entry, filtered) in chunks.iter().zip(filtered.collect::<Result<Vec<_>>>()?) {
        let Some(FilteredChunk { remainder, hours, placeholders, forgotten_hashes }) = filtered else {
            continue;
        };
        matched_hashes.extend(forgotten_hashes);
        erased.record_count +=
            entry.count_records() - remainder.as_ref().map_or(0, ChunkEntry::count_records);
        change.removed_files.push(entry.file.clone());
        added.chunks.extend(remainder);
        hours.into_iter().for_each(|(hour, records)| *added.hours.entry(hour).or_default() += records);
        added.placeholders.values_mut().zip(placeholders).for_each(|(stored, removed)| *stored -= removed);
    }
    added.placeholders.retain(|vehicle, _| !filter.is_vehicle_erased(vehicle));
    if erased.record_count > 0 {
        added.header = ShardHeader { deletion_epoch: generate_random_hex::<16>()?, ..header.clone() };
    }

    for (index, RejectedFile { file, span, ingest }) in manifest.rejected_files.iter().enumerate() {
        let Some(rows) = rejected::open_reader(&directory.join(REJECTED_DIRECTORY).join(file))? else {
            continue;
        };
        let is_among_pruned = prune_cutoff.is_some_and(|cutoff| span.is_none_or(|(first, _)| first < cutoff));
        let name = header.format_file_name(&format!("rows_{}", index + 1), "csv");
        let path = staging.join(&name);
        let mut retained = rejected::RejectedRowWriter::new(&path);
        let removed = retained.copy_rows(rows, |record| {
            let is_erased = filter.is_row_erased(record, is_among_pruned);
            if is_erased {
                matched_hashes.extend(filter.find_forgotten_hashes(record));
            }
            !is_erased
        })?;
        if removed > 0 {
            erased.rejected_row_count += removed;
            change.removed_files.push(file.clone());
            added.rejected_files.extend((!retained.finish()?.is_empty()).then_some(RejectedFile {
                file: name,
                span: *span,
                ingest: *ingest,
            }));
        }
    }
    Ok((erased, matched_hashes))
}

fn commit_erasure(
    shard: ShardWriter,
    change: &ManifestChange,
    mut counts: ErasureCounts,
) -> Result<ErasureCounts> {
    // Before the commit, so that a failure here cannot leave copies of erased records.
    if counts.record_count > 0 {
        counts.job_count = remove_derived_files(shard.get_directory())?;
    }
    counts.quarantined_file_count = remove_quarantined_files(shard.get_directory())?;
    shard.commit(change)?;
    Ok(counts)
}

/// The result of removing records from one chunk.
struct FilteredChunk {
    remainder: Option<ChunkEntry>,
    /// Negative changes of the hourly record counts.
    hours: BTreeMap<i64, i64>,
    /// The number of removed records of each placeholder, in key order.
    placeholders: Vec<u64>,
    /// The hashes of the forgotten vehicles that had records.
    forgotten_hashes: Vec<String>,
}

fn filter_chunk<R: StoredRecord>(
    rewriter: &ChunkRewriter<'_>,
    index: usize,
    entry: &ChunkEntry,
    filter: ErasureFilter<'_>,
    placeholders: &BTreeMap<String, u64>,
) -> Result<Option<FilteredChunk>> {
    let (chunks, plates) = rewriter.read_chunks::<R>(std::slice::from_ref(entry))?;
    let is_forgotten: Vec<bool> =
        plates.iter().map(|(vehicle, _)| filter.is_vehicle_erased(vehicle)).collect();
    let mut removed = Vec::new();
    let mut retained = Vec::new();
    // Each row keeps its revision, so that its ingest can still be rolled back.
    let mut layers: Vec<(u64, u64)> = Vec::new();
    for (record, revision) in chunks.into_iter().flatten().zip(entry.iter_row_revisions()) {
        if is_forgotten[record.plate() as usize] || filter.is_time_erased(record.wall_clock()) {
            removed.push(record);
            continue;
        }
        retained.push(record);
        match layers.last_mut() {
            Some((last_revision, count)) if *last_revision == revision => *count += 1,
            _ => layers.push((revision, 1)),
        }
    }
    if removed.is_empty() {
        return Ok(None);
    }
    let mut hours = BTreeMap::new();
    count_hours(&removed, -1, &mut hours);
    let count_removed = |vehicle: &String| {
        removed.iter().filter(|record| plates[record.plate() as usize].0 == *vehicle).count() as u64
    };
    let forgotten_plates = plates.iter().zip(&is_forgotten).filter(|(_, is_forgotten)| **is_forgotten);
    let remainder = (!retained.is_empty())
        .then(|| rewriter.write_chunk(index, &retained, &plates, layers))
        .transpose()?;
    Ok(Some(FilteredChunk {
        remainder,
        hours,
        forgotten_hashes: forgotten_plates
            .map(|((vehicle, _), _)| rewriter.header.hash_text(vehicle))
            .collect(),
        placeholders: placeholders.keys().map(count_removed).collect(),
    }))
}
