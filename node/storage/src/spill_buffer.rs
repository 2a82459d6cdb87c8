//! Holds batches of values in memory up to a budget, and in an unnamed temporary file beyond it.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};
use bytemuck::Pod;
use myrmex_support::lock_mutex;

#[derive(Clone)]
pub struct SpillSettings {
    /// The directory of the temporary file, which is created on first use.
    pub directory: PathBuf,
    pub budget_bytes: usize,
}

impl SpillSettings {
    pub fn new(directory: &Path, budget_bytes: usize) -> Self {
        Self { directory: directory.to_owned(), budget_bytes }
    }
}

/// Stores batches from many threads. The temporary file is deleted with the last batch that refers to it.
pub struct SpillBuffer {
    settings: SpillSettings,
    state: Mutex<SpillState>,
}

#[derive(Default)]
struct SpillState {
    memory_bytes: usize,
    file: Option<Arc<File>>,
    file_bytes: u64,
}

/// A list of values that a [`SpillBuffer`] has stored.
pub struct Batch<T>(BatchLocation<T>);

enum BatchLocation<T> {
    Memory(Vec<T>),
    File { file: Arc<File>, offset: u64, length: usize },
}

impl SpillBuffer {
    pub fn new(settings: SpillSettings) -> Self {
        Self { settings, state: Mutex::default() }
    }

    pub fn store_batch<T: Pod>(&self, mut values: Vec<T>) -> Result<Batch<T>> {
        values.shrink_to_fit();
        let byte_count = size_of_val(&values[..]);
        let state = &mut *lock_mutex(&self.state);
        if state.memory_bytes + byte_count <= self.settings.budget_bytes {
            state.memory_bytes += byte_count;
            return Ok(Batch(BatchLocation::Memory(values)));
        }
        let directory = &self.settings.directory;
        state
            .spill_batch(directory, &values)
            .with_context(|| format!("cannot write in {}", directory.display()))
    }
}

impl SpillState {
    fn spill_batch<T: Pod>(&mut self, directory: &Path, values: &[T]) -> io::Result<Batch<T>> {
        let file = match &mut self.file {
            Some(file) => file,
            none => none.insert(Arc::new(tempfile::tempfile_in(directory)?)),
        };
        let offset = self.file_bytes;
        file.write_all_at(bytemuck::cast_slice(values), offset)?;
        self.file_bytes += size_of_val(values) as u64;
        Ok(Batch(BatchLocation::File { file: file.clone(), offset, length: values.len() }))
    }
}

impl<T: Pod> Batch<T> {
    /// Returns the values in `range`. Those of a spilled batch are read into `buffer`.
    pub(crate) fn read_range<'a>(
        &'a self,
        range: Range<usize>,
        buffer: &'a mut Vec<T>,
    ) -> io::Result<&'a [T]> {
        match &self.0 {
            BatchLocation::Memory(values) => Ok(&values[range]),
            BatchLocation::File { file, offset, .. } => {
                read_values(file, *offset, range, buffer).map(|()| &buffer[..])
            }
        }
    }

    pub fn read_all<'a>(&'a self, buffer: &'a mut Vec<T>) -> io::Result<&'a [T]> {
        let length = match &self.0 {
            BatchLocation::Memory(values) => values.len(),
            BatchLocation::File { length, .. } => *length,
        };
        self.read_range(0..length, buffer)
    }

    /// Changes the values in place. `modify` must not add any, since other batches follow in the file.
    pub(crate) fn modify_values<O>(
        &mut self,
        buffer: &mut Vec<T>,
        modify: impl FnOnce(&mut Vec<T>) -> O,
    ) -> Result<O> {
        match &mut self.0 {
            BatchLocation::Memory(values) => Ok(modify(values)),
            BatchLocation::File { file, offset, length } => {
                read_values(file, *offset, 0..*length, buffer)?;
                let output = modify(buffer);
                assert!(buffer.len() <= *length, "a batch of {length} values grew to {}", buffer.len());
                *length = buffer.len();
                file.write_all_at(bytemuck::cast_slice(buffer), *offset)?;
                Ok(output)
            }
        }
    }
}

fn read_values<T: Pod>(file: &File, offset: u64, range: Range<usize>, buffer: &mut Vec<T>) -> io::Result<()> {
    buffer.resize(range.len(), T::zeroed());
    file.read_exact_at(bytemuck::cast_slice_mut(buffer), offset + (range.start * size_of::<T>()) as u64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn batches_beyond_the_budget_are_spilled_and_read_back() {
        let directory = tempfile::tempdir().unwrap();
        let spill_buffer = SpillBuffer::new(SpillSettings::new(directory.path(), 12));
        let mut batches = [[1u32, 2, 3], [4, 5, 6], [7, 8, 9]]
            .map(|values| spill_buffer.store_batch(values.to_vec()).unwrap());
        let is_spilled = batches.each_ref().map(|batch| matches!(batch.0, BatchLocation::File { .. }));
        assert_eq!(is_spilled, [false, true, true]);

        let buffer = &mut Vec::new();
        batches[1].modify_values(buffer, |values| values.retain(|&value| value != 4)).unwrap();
        let actual = batches.each_ref().map(|batch| batch.read_all(buffer).unwrap().to_vec());
        assert_eq!(actual, [vec![1, 2, 3], vec![5, 6], vec![7, 8, 9]]);
        assert_eq!(batches[2].read_range(1..2, buffer).unwrap(), [8]);
    }
}
