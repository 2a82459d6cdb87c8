//! Discovers the files and databases of a site.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use walkdir::{DirEntry, WalkDir};

use super::database_url::DatabaseUrl;
use super::file_names::{classify_file, decode_path, is_checkpoint_file, is_hidden};
use crate::options::IngestOptions;

const SITE_TOML: &str = "site.toml";

#[derive(Clone)]
pub enum Location {
    File(PathBuf),
    /// An anonymous temporary copy of a pipe's data, because an ingest may read a source more than once.
    Spooled(Arc<File>),
    Server(DatabaseUrl),
}

/// A file or a database, with its read options.
#[derive(Clone)]
pub struct Source {
    pub location: Location,
    /// Display name for messages.
    pub name: String,
    pub bytes: u64,
    pub options: Arc<IngestOptions>,
    pub is_optional: bool,
    /// Whether the last line may be partially written.
    pub is_growing: bool,
    /// Whether a watched file has stopped changing, so that it need not be read again until it changes.
    pub is_idle: bool,
    /// Key and file stamp that the shard stores once the source is fully ingested.
    pub watermark: Option<(String, String)>,
}

impl Source {
    fn new(location: Location, name: String, options: Arc<IngestOptions>) -> Self {
        Self {
            location,
            name,
            bytes: 0,
            options,
            is_optional: false,
            is_growing: false,
            is_idle: false,
            watermark: None,
        }
    }
}

#[derive(Default)]
pub struct Sources {
    pub(crate) entries: Vec<Source>,
    /// Files in the searched directories whose extension is unknown.
    pub(crate) skipped: Vec<String>,
    /// Subdirectories and links that cannot be opened, each with the cause.
    pub(crate) unreadable: Vec<(String, String)>,
    visited_paths: BTreeSet<PathBuf>,
    /// For each directory, the options merged with its `site.toml`, or `None` if it has none.
    options_by_directory: BTreeMap<PathBuf, Option<Arc<IngestOptions>>>,
}

impl Sources {
    /// Searches directories recursively. For a file, a sibling `checkpoints.csv` or `site.toml` also applies.
    pub fn from_paths(paths: &[PathBuf], options: &IngestOptions) -> Result<Self> {
        let mut sources = Self::default();
        let options = Arc::new(options.clone());
        for path in paths {
            let describe_error = || format!("cannot open {}", path.display());
            if let Some(address) = DatabaseUrl::parse(path).transpose()? {
                let name = address.format_display_name();
                sources.entries.push(Source::new(Location::Server(address), name, options.clone()));
            } else if path == "-" {
                sources.add_pipe("stdin".into(), io::stdin(), &options)?;
            } else if path.metadata().with_context(describe_error)?.is_dir() {
                let file_count = sources.add_directory(path, &options)?;
                if let Some((name, cause)) = sources.unreadable.last().filter(|_| file_count == 0) {
                    bail!("cannot open {name}: {cause}");
                }
                ensure!(
                    file_count > 0,
                    "{} holds no .csv file, nor any other that Myrmex reads",
                    path.display()
                );
            } else if path.is_file() {
                sources.add_with_siblings(path, &options)?;
            } else {
                ensure!(
                    path.metadata()?.file_type().is_fifo(),
                    "{} is not a file or a directory",
                    path.display()
                );
                sources.add_pipe(
                    path.display().to_string(),
                    File::open(path).with_context(describe_error)?,
                    &options,
                )?;
            }
        }
        Ok(sources)
    }

    /// Returns a site name if `argument` is a database URL or a pipe, and `None` if it is an ordinary path.
    pub fn get_non_path_name(argument: &Path) -> Option<String> {
        if let Some(address) = DatabaseUrl::parse(argument) {
            return Some(
                address
                    .map_or("database".into(), |address| address.format_display_name().replace("://", "/")),
            );
        }
        let is_pipe =
            argument == "-" || argument.metadata().is_ok_and(|metadata| metadata.file_type().is_fifo());
        is_pipe.then(|| "stdin".into())
    }

    pub(crate) fn from_sources(entries: Vec<Source>) -> Self {
        Self { entries, ..Self::default() }
    }

    /// Lists the sources in `directory`. The result may be empty.
    pub(crate) fn list_directory(directory: &Path, options: &IngestOptions) -> Result<Self> {
        let mut sources = Self::default();
        sources.add_directory(directory, &Arc::new(options.clone()))?;
        Ok(sources)
    }

    pub fn total_bytes(&self) -> u64 {
        self.entries.iter().map(|source| source.bytes).sum()
    }

    pub(crate) fn iter_options(&self) -> impl Iterator<Item = &IngestOptions> {
        self.entries.iter().map(|source| &*source.options)
    }

    fn add_pipe(&mut self, name: String, mut pipe: impl Read, options: &Arc<IngestOptions>) -> Result<()> {
        let mut copy = tempfile::tempfile()
            .context("cannot create a temporary file; set TMPDIR to a writable directory")?;
        let bytes = io::copy(&mut pipe, &mut copy)
            .with_context(|| format!("cannot copy {name} to a temporary file"))?;
        self.entries
            .push(Source { bytes, ..Source::new(Location::Spooled(Arc::new(copy)), name, options.clone()) });
        Ok(())
    }

    /// Adds the readable files under `directory` and returns their number.
    fn add_directory(&mut self, directory: &Path, options: &Arc<IngestOptions>) -> Result<usize> {
        let mut file_count = 0;
        let walk = WalkDir::new(directory).follow_links(true).sort_by_file_name().into_iter();
        for entry in walk.filter_entry(|entry| entry.depth() == 0 || !is_hidden_or_output(entry)) {
            let entry = match entry {
                Ok(entry) => entry,
                Err(error) => match error.path().filter(|_| error.depth() > 0) {
                    Some(path) => {
                        let cause = error
                            .io_error()
                            .map_or_else(|| "the link forms a cycle".into(), io::Error::to_string);
                        if !is_hidden(&path.file_name().unwrap_or_default().to_string_lossy()) {
                            self.unreadable.push((path.display().to_string(), cause));
                        }
                        continue;
                    }
                    None => return Err(error.into()),
                },
            };
            match classify_file(entry.path()) {
                _ if !entry.file_type().is_file() || entry.file_name() == SITE_TOML => {}
                Some(is_optional) => {
                    file_count += 1;
                    self.add_file(entry.path(), directory, options, is_optional)?;
                }
                None => self.skipped.push(entry.path().display().to_string()),
            }
        }
        Ok(file_count)
    }

    fn add_with_siblings(&mut self, file: &Path, options: &Arc<IngestOptions>) -> Result<()> {
        let directory = file.parent().unwrap_or(Path::new(""));
        if file.file_name().is_some_and(|name| name == SITE_TOML) {
            return Ok(());
        }
        self.add_file(file, directory, options, false)?;
        if self.visited_paths.insert(directory.to_owned()) {
            for sibling in Path::new(".").join(directory).read_dir().into_iter().flatten() {
                let sibling = directory.join(sibling?.file_name());
                if let Some(is_optional) = classify_file(&sibling).filter(|_| is_checkpoint_file(&sibling)) {
                    self.add_file(&sibling, directory, options, is_optional)?;
                }
            }
        }
        Ok(())
    }

    fn add_file(
        &mut self,
        path: &Path,
        root: &Path,
        options: &Arc<IngestOptions>,
        is_optional: bool,
    ) -> Result<()> {
        if self.visited_paths.insert(path.canonicalize()?) {
            let options = self.resolve_options(path, root, options)?;
            let name = decode_path(path.as_os_str().as_bytes(), options.parse_encoding()?);
            let source = Source::new(Location::File(path.to_owned()), name, options);
            let source = Source { bytes: path.metadata()?.len(), is_optional, ..source };
            self.entries.push(source);
        }
        Ok(())
    }

    /// Returns the options for `path`, merged with the nearest `site.toml` from its directory up to `root`.
    fn resolve_options(
        &mut self,
        path: &Path,
        root: &Path,
        base_options: &Arc<IngestOptions>,
    ) -> Result<Arc<IngestOptions>> {
        for directory in path.ancestors().skip(1).take_while(|directory| directory.starts_with(root)) {
            if !self.options_by_directory.contains_key(directory) {
                let file = directory.join(SITE_TOML);
                let options =
                    file.is_file().then(|| base_options.merge_site_toml(&file).map(Arc::new)).transpose()?;
                self.options_by_directory.insert(directory.to_owned(), options);
            }
            if let Some(options) = &self.options_by_directory[directory] {
                return Ok(options.clone());
            }
        }
        Ok(base_options.clone())
    }
}

/// Whether `entry` is hidden, a shard or a result directory. Those contain tables too, but are not input.
fn is_hidden_or_output(entry: &DirEntry) -> bool {
    let is_result = || ["summary.json", "report.html"].iter().all(|file| entry.path().join(file).is_file());
    is_hidden(&entry.file_name().to_string_lossy())
        || (entry.file_type().is_dir() && (myrmex_storage::is_shard(entry.path()) || is_result()))
}
