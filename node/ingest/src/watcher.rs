//! Watches a directory and ingests the files that appear or grow in it.
//!
//! Polls the directory, because network file systems do not deliver inotify events.

use std::collections::BTreeMap;
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, bail, ensure};
use indicatif::ProgressBar;
use myrmex_storage::Manifest;

use crate::ingest::Ingest;
use crate::options::IngestOptions;
use crate::source::database_url::DatabaseUrl;
use crate::source::discovery::{Location, Source, Sources};
use crate::source::file_names::is_checkpoint_file;

const STOP_CHECK_INTERVAL: Duration = Duration::from_millis(100);
const STOP_CHECKS_PER_POLL: usize = 10;

/// After this long without a change, an unterminated last line is reported. Also the interval at
/// which a continuously changing file is read.
const IDLE_TIMEOUT: Duration = Duration::from_secs(10);

/// Upper bound of the exponential backoff. A failed file is retried because the cause may be external.
const MAX_RETRY_DELAY: Duration = Duration::from_secs(3600);

/// Ingests from `directory` into the shard at `data_directory` until `should_stop` returns true. An unreadable file
/// is logged and does not block the others. `report_error` is called when the reason why part of the directory
/// cannot be listed changes, with `None` once all of it can.
pub fn watch_directory(
    data_directory: &Path,
    directory: &Path,
    options: &IngestOptions,
    memory_bytes: usize,
    should_stop: &dyn Fn() -> bool,
    report_error: &dyn Fn(Option<String>),
) -> Result<()> {
    let mut watcher = Watcher::new(data_directory, directory, options, memory_bytes)?;
    let mut last_error = None;
    while !should_stop() {
        let error = watcher.poll_directory(Instant::now()).err().map(|error| format!("{error:#}"));
        if error != last_error {
            if let Some(error) = &error {
                tracing::warn!(error, "cannot list the watched directory");
            }
            report_error(error.clone());
        }
        last_error = error;
        (0..STOP_CHECKS_PER_POLL)
            .take_while(|_| !should_stop())
            .for_each(|_| std::thread::sleep(STOP_CHECK_INTERVAL));
    }
    Ok(())
}

struct Watcher<'a> {
    data_directory: PathBuf,
    directory: PathBuf,
    options: &'a IngestOptions,
    memory_bytes: usize,
    manifest: Manifest,
    /// The catalogue's modification time when `manifest` was read.
    catalogue_modified_at: Option<SystemTime>,
    /// Files whose current version is not in the shard, by name.
    pending: BTreeMap<String, PendingFile>,
}

struct PendingFile {
    file_version: String,
    changed_at: Instant,
    /// When the file was first seen to differ from the shard, or was last read.
    waiting_since: Instant,
    /// Number of read attempts since the last change.
    attempt_count: u32,
    error: Option<String>,
}

impl PendingFile {
    fn is_due(&self, now: Instant) -> bool {
        match self.attempt_count {
            0 => self.changed_at < now || now - self.waiting_since >= IDLE_TIMEOUT,
            attempt_count => {
                now - self.waiting_since
                    >= (IDLE_TIMEOUT * (1 << (attempt_count - 1).min(16))).min(MAX_RETRY_DELAY)
            }
        }
    }
}

impl<'a> Watcher<'a> {
    fn new(
        data_directory: &Path,
        directory: &Path,
        options: &'a IngestOptions,
        memory_bytes: usize,
    ) -> Result<Self> {
        ensure!(
            DatabaseUrl::parse(directory).is_none(),
            "--watch needs an existing directory; for a database, run `ingest --cursor` periodically"
        );
        let directory =
            directory.canonicalize().with_context(|| format!("cannot watch {}", directory.display()))?;
        let data_directory =
            data_directory.canonicalize().or_else(|_| std::path::absolute(data_directory))?;
        ensure!(
            directory.is_dir() && directory != data_directory,
            "the watched path must be a directory other than the node's data directory: {}",
            directory.display()
        );
        options.parse_timezone()?;
        options.parse_encoding()?;
        let mut watcher = Self {
            data_directory,
            directory,
            options,
            memory_bytes,
            manifest: Manifest::default(),
            catalogue_modified_at: None,
            pending: BTreeMap::new(),
        };
        watcher.reload_manifest()?;
        Ok(watcher)
    }

    fn read_catalogue_modification_time(&self) -> Option<SystemTime> {
        self.data_directory.join(myrmex_storage::CATALOGUE_FILE).metadata().ok()?.modified().ok()
    }

    fn reload_manifest(&mut self) -> Result<()> {
        let modified_at = self.read_catalogue_modification_time();
        self.manifest = myrmex_storage::is_shard(&self.data_directory)
            .then(|| myrmex_storage::read_manifest(&self.data_directory))
            .transpose()?
            .unwrap_or_default();
        self.catalogue_modified_at = modified_at;
        Ok(())
    }

    /// Ingests the files that are due. Fails afterwards if a subdirectory cannot be opened.
    fn poll_directory(&mut self, now: Instant) -> Result<()> {
        // Another process may have reset the watermarks, or removed the cause of a failure.
        if self.read_catalogue_modification_time() != self.catalogue_modified_at {
            let deletion_epoch = self.manifest.header.deletion_epoch.clone();
            self.reload_manifest()?;
            if self.manifest.header.deletion_epoch != deletion_epoch {
                self.pending.clear();
            }
        }
        let mut due = Vec::new();
        let mut checkpoints = Vec::new();
        let mut pending = BTreeMap::new();
        let Sources { entries, unreadable, .. } = Sources::list_directory(&self.directory, self.options)?;
        for mut source in entries {
            let Some(file_version) = self.compute_file_version(&source) else { continue };
            if is_checkpoint_file(Path::new(&source.name)) {
                checkpoints.push(source.clone());
            }
            if self.manifest.watermarks.get(&self.manifest.header.hash_text(&source.name))
                == Some(&file_version)
            {
                continue;
            }
            let new_pending = |waiting_since| PendingFile {
                file_version: file_version.clone(),
                changed_at: now,
                waiting_since,
                attempt_count: 0,
                error: None,
            };
            let mut file = match self.pending.remove(&source.name) {
                Some(file) if file.file_version == file_version => file,
                Some(file) if file.attempt_count == 0 => new_pending(file.waiting_since),
                _ => new_pending(now),
            };
            if file.is_due(now) {
                file.waiting_since = now;
                file.attempt_count += 1;
                // No timeout proves that a line is complete: its writer may have stalled or crashed.
                source.is_growing = !source.options.complete_files;
                source.is_idle = now - file.changed_at >= IDLE_TIMEOUT;
                source.watermark = Some((source.name.clone(), file_version));
                due.push(source.clone());
            }
            pending.insert(source.name, file);
        }
        self.pending = pending;
        if !due.is_empty() {
            self.reload_manifest()?;
            self.ingest_files(&due, &checkpoints);
            self.reload_manifest()?;
        }
        // Only root can open the `lost+found` of a volume, and it holds no input.
        match unreadable.iter().find(|(name, _)| !name.ends_with("/lost+found")) {
            Some((name, cause)) => bail!("cannot open {name}: {cause}"),
            None => Ok(()),
        }
    }

    /// Returns the size and modification time of the file and of its SQLite write-ahead log, or `None` if it
    /// is missing or in the node's data directory.
    fn compute_file_version(&self, source: &Source) -> Option<String> {
        let Location::File(path) = &source.location else { return None };
        let metadata = path.metadata().ok().filter(|_| {
            !path.starts_with(&self.data_directory) || self.directory.starts_with(&self.data_directory)
        })?;
        // Setting `complete-files` must cause a skipped last line to be read.
        let suffix = if source.options.complete_files { " complete" } else { "" };
        let format_stamp = |metadata: Metadata| {
            format!("{} {}.{:09}", metadata.len(), metadata.mtime(), metadata.mtime_nsec())
        };
        // In WAL mode, a commit leaves the database file unchanged. A reader creates an empty log.
        let mut log_path = path.canonicalize().ok()?.into_os_string();
        log_path.push("-wal");
        let log = Path::new(&log_path).metadata().ok().filter(|log| log.len() > 0);
        let log_stamp = log.map_or_default(|log| format!(" {}", format_stamp(log)));
        Some(format!("{}{log_stamp}{suffix}", format_stamp(metadata)))
    }

    /// Ingests `files`. On failure, bisects the set until the failing files are isolated.
    fn ingest_files(&mut self, files: &[Source], checkpoints: &[Source]) {
        let others = checkpoints.iter().filter(|other| files.iter().all(|file| file.name != other.name));
        let sources = Sources::from_sources(files.iter().chain(others).cloned().collect());
        let part = self.manifest.header.part;
        let ingest = Ingest {
            sources: &sources,
            memory_bytes: self.memory_bytes,
            part,
            progress: &ProgressBar::hidden(),
        };
        match (ingest.into_shard(&self.data_directory), files) {
            (Ok(report), _) => {
                for file in &report.unterminated_files {
                    tracing::warn!(
                        file,
                        "the last line has no newline and is not stored: append one, or set \
                         complete-files = true in site.toml if files are never written in place"
                    );
                }
                let stored = report.stored;
                let duplicates = report.duplicates;
                let rejected = report.rejected.values().sum::<u64>();
                tracing::info!(
                    files = files.len(),
                    stored,
                    duplicates,
                    rejected,
                    "ingested from the watched directory"
                );
            }
            (Err(error), [file]) => {
                let error = format!("{error:#}");
                let last =
                    self.pending.get_mut(&file.name).and_then(|file| file.error.replace(error.clone()));
                if last.as_ref() != Some(&error) {
                    tracing::warn!(file = file.name, error, "cannot ingest a file in the watched directory");
                }
            }
            (Err(_), _) => {
                files.chunks(files.len().div_ceil(2)).for_each(|half| self.ingest_files(half, checkpoints))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn partial_line_is_deferred_and_invalid_file_does_not_block_others() {
        let temp_directory = tempfile::tempdir().unwrap();
        let data_directory = temp_directory.path().join("data");
        let watched_directory = temp_directory.path();
        let options = IngestOptions::default();
        let mut watcher = Watcher::new(&data_directory, watched_directory, &options, 0).unwrap();
        let start = Instant::now();
        let mut poll_and_count_records = |seconds: &[u64]| {
            seconds
                .iter()
                .for_each(|&second| watcher.poll_directory(start + Duration::from_secs(second)).unwrap());
            watcher.manifest.count_records()
        };
        let text = "id,time,lon,lat\nA,2024-03-04 08:00,8.5,50.25\nA,2024-03-04 08:01,8.5,50.";
        fs::write(watched_directory.join("bad.csv"), "a,b\n1,2\n").unwrap();
        fs::write(watched_directory.join("day.csv"), text).unwrap();
        assert_eq!([poll_and_count_records(&[0]), poll_and_count_records(&[1, 2, 3])], [0, 1]);
        assert_eq!(poll_and_count_records(&[15, 16, 100]), 1);
        fs::write(watched_directory.join("day.csv"), format!("{text}75\n")).unwrap();
        assert_eq!(poll_and_count_records(&[101, 102]), 2);

        let revision = watcher.manifest.header.revision;
        let mut restarted = Watcher::new(&data_directory, watched_directory, &options, 0).unwrap();
        (0..3).for_each(|second| restarted.poll_directory(start + Duration::from_secs(second)).unwrap());
        assert_eq!(restarted.manifest.header.revision, revision);
        assert!(restarted.pending.keys().all(|name| name.ends_with("bad.csv")));
    }

    /// Polls long enough for every file to become idle, and returns the shard's record count.
    fn poll_until_idle(watcher: &mut Watcher<'_>, now: &mut Instant) -> u64 {
        for _ in 0..4 {
            *now += IDLE_TIMEOUT;
            watcher.poll_directory(*now).unwrap();
        }
        watcher.manifest.count_records()
    }

    #[test]
    fn last_line_without_newline_is_stored_only_if_known_to_be_complete() {
        let directory = tempfile::tempdir().unwrap();
        let options = IngestOptions::default();
        let mut watcher =
            Watcher::new(&directory.path().join("data"), directory.path(), &options, 0).unwrap();
        let mut now = Instant::now();
        let object = |id| format!(r#"{{"id":"{id}","time":"2024-03-04 08:00","lon":8.5,"lat":50}}"#);
        fs::write(directory.path().join("a.jsonl"), format!("{}\n{}", object("A"), object("B"))).unwrap();
        let text = "id,time,lon,lat\nC,2024-03-04 08:00,8.5,50\nD,2024-03-04 08:00,8.5,50";
        fs::write(directory.path().join("b.csv"), text).unwrap();
        assert_eq!(poll_until_idle(&mut watcher, &mut now), 3);
        assert!(watcher.pending.is_empty());
        fs::write(directory.path().join("site.toml"), "complete-files = true").unwrap();
        assert_eq!(poll_until_idle(&mut watcher, &mut now), 4);
    }

    #[test]
    fn commits_to_a_live_wal_database_are_ingested() {
        let directory = tempfile::tempdir().unwrap();
        let options = IngestOptions::default();
        let mut watcher =
            Watcher::new(&directory.path().join("data"), directory.path(), &options, 0).unwrap();
        let mut now = Instant::now();
        let writer = rusqlite::Connection::open(directory.path().join("live.db")).unwrap();
        writer.execute_batch("PRAGMA journal_mode = WAL; CREATE TABLE reads (plate, time, camera)").unwrap();
        for (plate, expected_count) in ["A", "B", "C"].into_iter().zip(1..) {
            writer.execute("INSERT INTO reads VALUES (?, '2024-03-04 08:00', 'G1')", [plate]).unwrap();
            assert_eq!(poll_until_idle(&mut watcher, &mut now), expected_count);
            assert!(watcher.pending.is_empty());
        }
    }

    #[test]
    fn entry_that_cannot_be_opened_is_reported_and_does_not_block_others() {
        let directory = tempfile::tempdir().unwrap();
        let options = IngestOptions::default();
        let mut watcher =
            Watcher::new(&directory.path().join("data"), directory.path(), &options, 0).unwrap();
        fs::write(directory.path().join("b.csv"), "id,time,lon,lat\nA,2024-03-04 08:00,8.5,50\n").unwrap();
        for name in ["lost+found", "share"] {
            std::os::unix::fs::symlink("absent", directory.path().join(name)).unwrap();
        }
        let mut now = Instant::now();
        for _ in 0..2 {
            now += IDLE_TIMEOUT;
            assert!(watcher.poll_directory(now).unwrap_err().to_string().contains("share"));
        }
        fs::remove_file(directory.path().join("share")).unwrap();
        watcher.poll_directory(now).unwrap();
        assert_eq!(watcher.manifest.count_records(), 1);
    }

    #[test]
    fn running_watcher_ingests_quarantined_records_again() {
        let directory = tempfile::tempdir().unwrap();
        let data_directory = directory.path().join("data");
        let options = IngestOptions::default();
        let mut watcher = Watcher::new(&data_directory, directory.path(), &options, 0).unwrap();
        let mut now = Instant::now();
        fs::write(directory.path().join("a.csv"), "id,time,lon,lat\nA,2024-03-04 08:00,8.5,50\n").unwrap();
        assert_eq!(poll_until_idle(&mut watcher, &mut now), 1);
        fs::write(data_directory.join("chunks").join(&watcher.manifest.chunks[0].file), "damaged").unwrap();
        myrmex_storage::quarantine_chunks(&data_directory).unwrap();
        poll_until_idle(&mut watcher, &mut now);
        assert_eq!(myrmex_storage::read_manifest(&data_directory).unwrap().count_records(), 1);
    }
}
