//! Resolves the SITE arguments of `myrmex run` and `myrmex console` to site names and records.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use myrmex_ingest::{Ingest, IngestOptions, IngestReport, Sources};
use myrmex_storage::{Snapshot, is_shard};
use myrmex_support::terminal::{self, ProgressUnit};
use myrmex_support::timezone::parse_zone;
use rayon::prelude::*;

#[derive(Clone)]
pub struct LocalSite<Records = Snapshot> {
    pub name: String,
    pub records: Records,
    /// Notes from the site's ingest.
    pub notes: Vec<String>,
}

/// A site whose records are the path of a shard, which any number of jobs can open.
pub type ShardSite = LocalSite<PathBuf>;

impl ShardSite {
    pub fn open(&self) -> Result<LocalSite> {
        let records = Snapshot::open(&self.records)?;
        Ok(LocalSite { name: self.name.clone(), records, notes: self.notes.clone() })
    }
}

/// Loads the sites at `paths` for one job. Temporary files go to `scratch`.
pub fn load_snapshots(
    paths: &[PathBuf],
    ingest_options: &IngestOptions,
    memory_bytes: usize,
    scratch: &Path,
) -> Result<Vec<LocalSite>> {
    load_sites(paths, ingest_options, memory_bytes, scratch, Snapshot::open, |ingest, directory| {
        ingest.into_snapshot(directory)
    })
}

/// Loads the sites at `paths` for many jobs: input files are ingested once, into shards under `scratch`.
pub fn load_shards(
    paths: &[PathBuf],
    ingest_options: &IngestOptions,
    memory_bytes: usize,
    scratch: &Path,
) -> Result<Vec<ShardSite>> {
    let validate_shard = |shard: &Path| Snapshot::open(shard).map(|_| shard.to_owned());
    load_sites(paths, ingest_options, memory_bytes, scratch, validate_shard, |ingest, directory| {
        let report = ingest.into_shard(directory)?;
        Ok((validate_shard(directory)?, report))
    })
}

/// Calls `open_shard` for each path that is a shard, and `ingest_files` for each other path, with its own
/// subdirectory of `scratch`.
fn load_sites<Records: Send>(
    paths: &[PathBuf],
    ingest_options: &IngestOptions,
    memory_bytes: usize,
    scratch: &Path,
    open_shard: impl Fn(&Path) -> Result<Records> + Sync,
    ingest_files: impl Fn(Ingest<'_>, &Path) -> Result<(Records, IngestReport)> + Sync,
) -> Result<Vec<LocalSite<Records>>> {
    // Shards are not read with `ingest_options`, and its time zone applies to them too.
    ingest_options.timezone.as_deref().map(parse_zone).transpose()?;
    let names = derive_site_names(paths)?;
    let find_sources = |path: &PathBuf| {
        (!is_shard(path)).then(|| Sources::from_paths(std::slice::from_ref(path), ingest_options)).transpose()
    };
    let sources: Vec<Option<Sources>> = paths.iter().map(find_sources).collect::<Result<_>>()?;
    let progress = terminal::create_progress_bar(
        "reading".into(),
        ProgressUnit::Bytes,
        sources.iter().flatten().map(Sources::total_bytes).sum(),
    );
    let open = |(index, name): (usize, String)| {
        let Some(sources) = &sources[index] else {
            return Ok(LocalSite { records: open_shard(&paths[index])?, name, notes: Vec::new() });
        };
        let directory = scratch.join(index.to_string());
        std::fs::create_dir(&directory)?;
        let ingest = Ingest { sources, memory_bytes, part: None, progress: &progress };
        let (records, report) = ingest_files(ingest, &directory).with_context(|| format!("site {name}"))?;
        Ok(LocalSite { records, name, notes: report.notes })
    };
    let sites: Vec<Result<_>> = names.into_par_iter().with_max_len(1).enumerate().map(open).collect();
    let sites = sites.into_iter().collect::<Result<_>>()?;
    if sources.iter().any(Option::is_some) {
        terminal::finish_progress_bar(&progress, ProgressUnit::Bytes);
    }
    Ok(sites)
}

/// Names each site after its directory or file, with as many parent directories as make the name unique.
fn derive_site_names(paths: &[PathBuf]) -> Result<Vec<String>> {
    // Standard input and database URLs get placeholder paths at the root, so that no password is displayed.
    let placeholders: Vec<_> = paths
        .iter()
        .map(|path| Sources::get_non_path_name(path).map(|name| Path::new("/").join(name)))
        .collect();
    let paths: Vec<PathBuf> =
        placeholders.iter().zip(paths).map(|(name, path)| name.as_ref().unwrap_or(path).clone()).collect();
    let resolve_path = |(path, placeholder): (&PathBuf, Option<PathBuf>)| {
        placeholder
            .map_or_else(|| path.canonicalize(), Ok)
            .with_context(|| format!("cannot open {}", path.display()))
    };
    let resolved: Vec<PathBuf> = paths.iter().zip(placeholders).map(resolve_path).collect::<Result<_>>()?;
    for (index, path) in resolved.iter().enumerate() {
        for (other, other_path) in resolved.iter().enumerate().filter(|&(other, _)| other != index) {
            let path_name = paths[index].display();
            let other_name = paths[other].display();
            ensure!(
                !path.starts_with(other_path),
                "{path_name} would be counted twice, as a site and as part of site {other_name}"
            );
        }
    }
    let parts = |path: &PathBuf| -> Vec<String> {
        let path = std::path::absolute(path)
            .ok()
            .filter(|path| path.file_name().is_some())
            .or_else(|| path.canonicalize().ok());
        path.iter().flatten().map(|part| part.to_string_lossy().into_owned()).collect()
    };
    let parts: Vec<Vec<String>> = paths.iter().map(parts).collect();
    let name = |index: usize, depth: usize| {
        let name = parts[index][parts[index].len().saturating_sub(depth.max(1))..].join("/");
        let stem =
            name.trim_end_matches(".gz").trim_end_matches(".zst").rsplit_once('.').map(|(stem, _)| stem);
        stem.filter(|_| depth == 0 && resolved[index].is_file()).unwrap_or(&name).to_owned()
    };
    let derive_unique_name = |index: usize| {
        let is_unique = |depth: &usize| {
            (0..paths.len()).all(|other| other == index || name(other, *depth) != name(index, *depth))
        };
        name(index, (0..parts[index].len()).find(is_unique).unwrap_or(usize::MAX))
    };
    Ok((0..paths.len()).map(derive_unique_name).collect())
}
