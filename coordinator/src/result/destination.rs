//! Publishes a complete result in its output directory. Only files of a previous result are ever deleted.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use tempfile::TempDir;

use super::{PublishedResult, REPORT_FILE, SUMMARY_FILE, StagedResult};

pub struct Destination {
    path: PathBuf,
    /// On the same file system as `path`, so that publishing only renames files.
    staging: TempDir,
}

#[derive(Deserialize)]
struct PreviousFileList {
    files: Vec<String>,
}

/// Sets mode 0600. A file system without Unix modes, such as FAT, may refuse, which is not an error.
fn restrict_to_owner(file: &Path) -> std::io::Result<()> {
    use std::io::ErrorKind::{PermissionDenied, Unsupported};
    match fs::set_permissions(file, Permissions::from_mode(0o600)) {
        Err(error) if matches!(error.kind(), PermissionDenied | Unsupported) => Ok(()),
        result => result,
    }
}

impl Destination {
    /// Creates the staging directory. Fails early, before the job runs, if `path` cannot take a result.
    pub fn prepare_directory(path: &Path) -> Result<Self> {
        let prepare = || {
            let absolute = std::path::absolute(path)?;
            let existing = absolute
                .ancestors()
                .find(|directory| directory.exists())
                .context("no ancestor of the path exists")?;
            ensure!(existing.is_dir(), "{} is a file", existing.display());
            let staging = tempfile::Builder::new()
                .prefix(".myrmex-")
                .permissions(Permissions::from_mode(0o700))
                .tempdir_in(existing)?;
            let destination = Self { path: path.to_owned(), staging };
            destination.list_previous_files(&[SUMMARY_FILE.into(), REPORT_FILE.into()])?;
            Ok(destination)
        };
        prepare().with_context(|| format!("cannot write a result to {}", path.display()))
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn staging_path(&self) -> &Path {
        self.staging.path()
    }

    /// Returns the files of the previous result. Fails if one of `new_files` would overwrite any other file.
    fn list_previous_files(&self, new_files: &[String]) -> Result<Vec<String>> {
        let previous = fs::read(self.path.join(SUMMARY_FILE))
            .ok()
            .and_then(|json| serde_json::from_slice::<PreviousFileList>(&json).ok());
        let mut files = previous.map_or_default(|previous| previous.files);
        files.retain(|file| Path::new(file).file_name().is_some_and(|name| name == file.as_str()));
        for file in new_files {
            let is_free = files.contains(file) || !self.path.join(file).exists();
            ensure!(is_free, "its {file} is not from an earlier result; move it, or choose another --out");
        }
        Ok(files)
    }

    /// Moves a result from the staging directory to the output directory.
    pub(crate) fn publish_result(&self, staged: StagedResult) -> Result<PublishedResult> {
        self.replace_files(&staged.files)
            .with_context(|| format!("cannot write the result to {}", self.path.display()))?;
        Ok(PublishedResult { directory: self.path.clone(), staged })
    }

    /// The files get mode 0600 and a new directory 0700. An existing directory keeps its mode, since it may
    /// hold other files.
    fn replace_files(&self, files: &[String]) -> Result<()> {
        files.iter().try_for_each(|file| restrict_to_owner(&self.staging_path().join(file)))?;
        if !self.path.exists() {
            self.path.parent().map(fs::create_dir_all).transpose()?;
            return Ok(fs::rename(self.staging_path(), &self.path)?);
        }
        let previous = self.list_previous_files(files)?;
        // The real summary is moved last. Until then this one marks the result as incomplete and lists its files.
        let interim_summary =
            serde_json::json!({ "complete": false, "files": ([&previous[..], files].concat()) });
        fs::write(self.staging_path().join("changing"), interim_summary.to_string())?;
        restrict_to_owner(&self.staging_path().join("changing"))?;
        fs::rename(self.staging_path().join("changing"), self.path.join(SUMMARY_FILE))?;
        for stale in previous
            .iter()
            .filter(|file| !files.contains(file))
            .map(|file| self.path.join(file))
            .filter(|path| path.exists())
        {
            fs::remove_file(stale)?;
        }
        for file in
            files.iter().filter(|file| *file != SUMMARY_FILE).map(String::as_str).chain([SUMMARY_FILE])
        {
            fs::rename(self.staging_path().join(file), self.path.join(file))?;
        }
        Ok(())
    }
}
