//! Files and directories that only their owner can read, with atomic writes and directory locks.

use std::fs::{DirBuilder, File, Permissions, TryLockError};
use std::io::Write;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::Path;

use anyhow::{Context, Result};
use tempfile::{NamedTempFile, TempDir};

const LOCK_FILE: &str = "serve.lock";

pub fn create_directory(path: &Path) -> Result<()> {
    let created = DirBuilder::new().recursive(true).mode(0o700).create(path);
    created.with_context(|| format!("cannot create the directory {}", path.display()))
}

/// Creates a temporary directory of mode 0700, such as for rejected rows and spill files.
pub fn create_temp_directory() -> Result<TempDir> {
    let created =
        tempfile::Builder::new().prefix("myrmex-").permissions(Permissions::from_mode(0o700)).tempdir();
    created.context("cannot create a temporary directory; set TMPDIR to a writable directory")
}

fn get_parent_directory(path: &Path) -> &Path {
    path.parent().filter(|directory| !directory.is_empty()).unwrap_or(Path::new("."))
}

/// Creates an empty file of mode 0600 in the directory of `path`, to be filled and then renamed to `path`.
pub fn create_temp_file(path: &Path) -> Result<NamedTempFile> {
    NamedTempFile::new_in(get_parent_directory(path))
        .with_context(|| format!("cannot write {}", path.display()))
}

/// Whether an existing file may be replaced.
#[derive(Clone, Copy)]
pub enum OverwritePolicy {
    Replace,
    Refuse,
}

/// Syncs `temp_file` and renames it to `path`. After a crash, `path` has either its old or its new contents.
pub fn persist_atomically(
    temp_file: NamedTempFile,
    path: &Path,
    overwrite_policy: OverwritePolicy,
) -> Result<()> {
    let persist = || {
        temp_file.as_file().sync_all()?;
        match overwrite_policy {
            OverwritePolicy::Replace => temp_file.persist(path),
            OverwritePolicy::Refuse => temp_file.persist_noclobber(path),
        }?;
        File::open(get_parent_directory(path))?.sync_all()
    };
    persist().with_context(|| format!("cannot write {}", path.display()))
}

pub fn write_atomically(path: &Path, bytes: &[u8], overwrite_policy: OverwritePolicy) -> Result<()> {
    let mut temp_file = create_temp_file(path)?;
    temp_file.write_all(bytes).with_context(|| format!("cannot write {}", path.display()))?;
    persist_atomically(temp_file, path, overwrite_policy)
}

/// Locks a data directory exclusively, for as long as the returned file stays open.
pub fn lock_directory(directory: &Path) -> Result<File> {
    create_directory(directory)?;
    let file = File::create(directory.join(LOCK_FILE))
        .with_context(|| format!("cannot write in {}", directory.display()))?;
    // Retries, because `is_directory_locked` holds a shared lock briefly.
    for _ in 0..20 {
        match file.try_lock() {
            Err(TryLockError::WouldBlock) => std::thread::sleep(std::time::Duration::from_millis(50)),
            result => return Ok(result.map(|()| file)?),
        }
    }
    anyhow::bail!("{} is being served already", directory.display())
}

pub fn is_directory_locked(directory: &Path) -> bool {
    File::open(directory.join(LOCK_FILE)).is_ok_and(|file| file.try_lock_shared().is_err())
}
