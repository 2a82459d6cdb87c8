//! A cache of incremental aggregates, stored with the shard. On any cache error, the job reads the records
//! instead.

use std::cmp::Reverse;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use myrmex_model::codec::PROTOCOL_VERSION;
use myrmex_model::vehicle::PseudonymKey;
use myrmex_support::secure_fs;

use crate::layout::CATALOGUE_FILE;
use crate::snapshot::ShardRevision;

const CACHE_DIRECTORY: &str = "scans";

/// Beyond either limit, the least recently used files are evicted.
const MAX_FILES: usize = 32;
const MAX_BYTES: u64 = 1 << 30;

/// The revision that an aggregate was computed from, and the shard's row count at that revision.
type SnapshotFingerprint = [u64; 2];

/// The cache entry of one aggregate. Its file holds a checksum, a [`SnapshotFingerprint`] and the aggregate.
pub struct CachedAggregate<'a> {
    revision: &'a ShardRevision,
    /// Hash of all inputs of the aggregate. It names the file, and is the key of its checksum.
    digest: blake3::Hash,
}

impl<'a> CachedAggregate<'a> {
    pub fn new(revision: &'a ShardRevision, key: &PseudonymKey, cache_key: &[u8]) -> Result<Self> {
        let release = (env!("CARGO_PKG_VERSION"), PROTOCOL_VERSION, std::env::consts::ARCH);
        let shard =
            (&revision.deletion_epoch.token, &revision.placeholders, &revision.timezone, key.fingerprint());
        let digest = blake3::Hasher::new()
            .update(&serde_json::to_vec(&(release, shard))?)
            .update(cache_key)
            .finalize();
        Ok(Self { revision, digest })
    }

    fn get_path(&self) -> PathBuf {
        self.revision.deletion_epoch.directory.join(CACHE_DIRECTORY).join(&self.digest.to_hex()[..32])
    }

    fn compute_checksum(&self, fingerprint: &[u8], aggregate: &[u8]) -> blake3::Hash {
        blake3::Hasher::new_keyed(self.digest.as_bytes()).update(fingerprint).update(aggregate).finalize()
    }

    /// Passes the cached aggregate to `restore`, and returns the revision that it was computed from.
    pub fn load_aggregate(&self, restore: impl FnOnce(&[u8]) -> Result<()>) -> Result<u64> {
        let bytes = fs::read(self.get_path())?;
        ensure!(
            bytes.len() >= blake3::OUT_LEN + size_of::<SnapshotFingerprint>(),
            "the cache file is truncated to {} bytes",
            bytes.len()
        );
        let (checksum, rest) = bytes.split_at(blake3::OUT_LEN);
        let (fingerprint, aggregate) = rest.split_at(size_of::<SnapshotFingerprint>());
        ensure!(
            self.compute_checksum(fingerprint, aggregate) == *checksum,
            "the cache file's checksum does not match"
        );
        let [revision, row_count]: SnapshotFingerprint = bytemuck::pod_read_unaligned(fingerprint);
        ensure!(
            revision <= self.revision.number,
            "the cached revision {revision} is newer than the job's revision"
        );
        // A catalogue that was restored from a backup reuses revision numbers for other records.
        ensure!(
            self.revision.deletion_epoch.read_manifest()?.count_rows_at(revision) == row_count,
            "the cached row count {row_count} does not match revision {revision} of the shard"
        );
        restore(aggregate)?;
        // Failure is harmless: nothing is evicted from a read-only directory.
        let _ = File::open(self.get_path()).and_then(|file| file.set_modified(std::time::SystemTime::now()));
        Ok(revision)
    }

    pub fn store_aggregate(&self, save: impl FnOnce() -> Result<Vec<u8>>) -> Result<()> {
        let shard = &self.revision.deletion_epoch.directory;
        // The owner's `forget` could not delete a file that another user has written.
        let owner = shard.join(CATALOGUE_FILE).metadata()?;
        let user = tempfile::tempfile_in(shard)?.metadata()?;
        ensure!(
            owner.uid() == user.uid(),
            "the shard is owned by another user: uid {}, not {}",
            owner.uid(),
            user.uid()
        );
        let aggregate = save()?;
        ensure!(
            aggregate.len() as u64 <= MAX_BYTES / 2,
            "the aggregate exceeds half of the cache limit of {MAX_BYTES} bytes"
        );

        // This shared lock excludes writers, so the aggregate cannot outlive an erasure.
        let shard_lock = File::open(shard)?;
        shard_lock.try_lock_shared()?;
        let number = self.revision.number;
        let fingerprint: SnapshotFingerprint =
            [number, self.revision.deletion_epoch.read_manifest()?.count_rows_at(number)];
        let fingerprint = bytemuck::bytes_of(&fingerprint);
        let path = self.get_path();
        secure_fs::create_directory(&shard.join(CACHE_DIRECTORY))?;
        // No fsync is needed, because the checksum detects a torn write.
        let mut temp_file = secure_fs::create_temp_file(&path)?;
        [self.compute_checksum(fingerprint, &aggregate).as_bytes(), fingerprint, &aggregate]
            .iter()
            .try_for_each(|part| temp_file.write_all(part))?;
        // Some file systems flush a file that is renamed over another.
        let _ = fs::remove_file(&path);
        temp_file.persist(path)?;
        Ok(evict_files(&shard.join(CACHE_DIRECTORY), MAX_FILES, MAX_BYTES)?)
    }
}

fn evict_files(directory: &Path, max_files: usize, max_bytes: u64) -> io::Result<()> {
    let mut files = Vec::new();
    for entry in directory.read_dir()? {
        let path = entry?.path();
        let metadata = path.symlink_metadata()?;
        files.push((Reverse(metadata.modified()?), metadata.len(), path));
    }
    files.sort();
    let mut total_bytes = 0;
    for (index, (_, bytes, path)) in files.into_iter().enumerate() {
        total_bytes += bytes;
        if index >= max_files || total_bytes > max_bytes {
            fs::remove_file(path)?;
        }
    }
    Ok(())
}

/// Deletes all cached aggregates. The shard's writer calls it before it commits an erasure.
pub(crate) fn clear_cache(shard: &Path) -> io::Result<()> {
    match fs::remove_dir_all(shard.join(CACHE_DIRECTORY)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        removed => removed,
    }
}

#[cfg(test)]
mod tests {
    use std::time::{Duration, SystemTime};

    use super::*;

    #[test]
    fn least_recently_used_files_are_evicted_beyond_either_limit() {
        let directory = tempfile::tempdir().unwrap();
        for (name, second) in [("a", 3), ("b", 1), ("c", 4), ("d", 2)] {
            let file = File::create(directory.path().join(name)).unwrap();
            file.set_len(10).unwrap();
            file.set_modified(SystemTime::UNIX_EPOCH + Duration::from_secs(second)).unwrap();
        }
        let list_remaining = |max_files, max_bytes| {
            evict_files(directory.path(), max_files, max_bytes).unwrap();
            String::from_iter("abcd".chars().filter(|name| directory.path().join(name.to_string()).exists()))
        };
        assert_eq!(
            [list_remaining(4, 40), list_remaining(3, 40), list_remaining(3, 29)],
            ["abcd", "acd", "ac"]
        );
    }
}
