//! The audit log of a data directory: an append-only file with one line of JSON for each event.

use std::fs::{File, OpenOptions};
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;

use anyhow::{Context, Result};
use myrmex_model::redaction::Redactor;
use serde_json::{Value, json};

const AUDIT_FILE: &str = "audit.jsonl";

/// The JSON pointers of the texts, and lists of texts, that may name a vehicle.
const IDENTIFYING_FIELDS: [&str; 5] = ["/reason", "/why", "/vehicles", "/params/vehicle", "/params/vehicles"];

/// Appends `event` with the time and the fields of the object `details`. Returns once the line is on disk.
pub fn append_event(data_directory: &Path, event: &str, details: Value) -> Result<()> {
    let mut entry = json!({ "time": format!("{:.3}", jiff::Timestamp::now()), "event": event });
    if let (Value::Object(entry), Value::Object(details)) = (&mut entry, details) {
        entry.extend(details);
    }
    let append = || {
        let mut file = OpenOptions::new()
            .create(true)
            .read(true)
            .append(true)
            .mode(0o600)
            .open(data_directory.join(AUDIT_FILE))?;
        // A full disk may have truncated the last line.
        let mut last = *b"\n";
        if let Some(end) = file.metadata()?.len().checked_sub(1) {
            file.read_exact_at(&mut last, end)?;
        }
        file.write_all(format!("{}{entry}\n", if last == *b"\n" { "" } else { "\n" }).as_bytes())?;
        file.sync_data()
    };
    append().with_context(|| format!("cannot write its audit log {AUDIT_FILE}"))
}

/// Masks the vehicles of `redactor` in the log and its uncompressed rotations, such as `audit.jsonl.1`. Lines
/// keep their length and are overwritten in place, so that no concurrent append is lost.
pub fn mask_vehicles(data_directory: &Path, redactor: &Redactor) -> Result<()> {
    for entry in data_directory.read_dir()? {
        let entry = entry?;
        let path = entry.path();
        if entry.file_name().as_encoded_bytes().starts_with(AUDIT_FILE.as_bytes()) && path.is_file() {
            mask_file(&path, redactor).with_context(|| format!("cannot erase from {}", path.display()))?;
        }
    }
    Ok(())
}

fn mask_file(path: &Path, redactor: &Redactor) -> Result<()> {
    let mut reader = BufReader::new(File::open(path)?);
    if !reader.fill_buf()?.starts_with(b"{") {
        return Ok(());
    }
    let mut changes = Vec::new();
    let mut offset = 0;
    for line in reader.split(b'\n') {
        let line = line?;
        // A truncated line may end within a character.
        let text = line.utf8_chunks().next().map_or("", |chunk| chunk.valid());
        let masked = mask_line(text, redactor);
        changes.extend((masked != text).then_some((offset, masked)));
        offset += line.len() as u64 + 1;
    }
    if !changes.is_empty() {
        let file = OpenOptions::new().write(true).open(path)?;
        changes.iter().try_for_each(|(offset, masked)| file.write_all_at(masked.as_bytes(), *offset))?;
        file.sync_data()?;
    }
    Ok(())
}

/// Returns a line of the same length in bytes.
fn mask_line(line: &str, redactor: &Redactor) -> String {
    let Ok(mut entry) = serde_json::from_str::<Value>(line) else { return redactor.mask_text(line) };
    let mut is_changed = false;
    for pointer in IDENTIFYING_FIELDS {
        let values = match entry.pointer_mut(pointer) {
            Some(Value::Array(values)) => &mut values[..],
            Some(value) => std::slice::from_mut(value),
            None => continue,
        };
        for value in values {
            if let Value::String(text) = value
                && redactor.has_match(text)
            {
                *text = redactor.mask_text(text);
                is_changed = true;
            }
        }
    }
    if !is_changed {
        return line.into();
    }
    let masked = entry.to_string();
    match line.len().checked_sub(masked.len()) {
        Some(padding_bytes) => masked + &" ".repeat(padding_bytes),
        None => redactor.mask_text(line),
    }
}
