//! Recognises the files that an earlier ingest has read, by their content.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::OnceLock;

use anyhow::{Context, Result, bail, ensure};
use myrmex_model::format::format_count;
use myrmex_model::record::RecordKind;
use myrmex_storage::{IngestEntry, IngestedFile};
use myrmex_support::lock_mutex;
use myrmex_support::timezone::format_zone;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::parallel_parsing::ParsedInput;
use crate::options::DateOrder;
use crate::parse::table::Table;
use crate::schema::column_mapping::{Field, TableKind};
use crate::schema::header_row::POINT_ROLES;
use crate::schema::roles::{PathPart, Role};
use crate::source::discovery::{Location, Source, Sources};

/// Stored in place of the checksum of a database server, whose content has none.
const DATABASE_CHECKSUM: &str = "database";

const READ_BUFFER_BYTES: usize = 1 << 16;

pub struct KnownFiles<'a> {
    sources: &'a Sources,
    /// By source index: the size before any row is read. A checksum covers no row that is appended later.
    file_sizes: Vec<u64>,
    /// By source index. They are computed on first use, so that hashing can run concurrently with parsing.
    hashes: OnceLock<Vec<SourceHashes>>,
    /// The shard's earlier ingests.
    pub ingests: Vec<IngestEntry>,
    is_replacement: bool,
}

pub struct SourceHashes {
    /// `None` for a database server.
    checksum: Option<String>,
    /// See [`ReadSettings::path_hash`].
    path_hash: String,
}

impl<'a> KnownFiles<'a> {
    pub fn new(sources: &'a Sources, ingests: Vec<IngestEntry>) -> Result<Self> {
        let file_sizes =
            map_files(sources, |_, _, file| file.map_or(Ok(0), |file| Ok(file.metadata()?.len())))?;
        Ok(Self { sources, file_sizes, hashes: OnceLock::new(), ingests, is_replacement: false })
    }

    /// Hashes the sources, unless an earlier call did.
    pub fn load_hashes(&self) -> Result<&[SourceHashes]> {
        if let Some(hashes) = self.hashes.get() {
            return Ok(hashes);
        }
        let hashes = map_files(self.sources, |index, source, file| {
            let checksum =
                file.map(|file| compute_checksum(source, file, self.file_sizes[index])).transpose()?;
            let path_hash = compute_path_hash(source, checksum.as_deref().unwrap_or(DATABASE_CHECKSUM));
            Ok(SourceHashes { checksum, path_hash })
        })?;
        Ok(self.hashes.get_or_init(|| hashes))
    }

    /// Returns the revisions that read any of the sources. Fails if there is none, if one also read a file
    /// that is not among the sources, or if another ingest may hold some of their records.
    pub fn find_replaced_revisions(&mut self) -> Result<BTreeSet<u64>> {
        self.is_replacement = true;
        let hashes = self.load_hashes()?;
        let checksums: BTreeSet<&String> = hashes.iter().flat_map(|hashes| &hashes.checksum).collect();
        let path_hashes: BTreeSet<&String> = hashes.iter().map(|hashes| &hashes.path_hash).collect();
        let mut revisions = BTreeSet::new();
        for IngestEntry { revision, files, .. } in &self.ingests {
            let mut other_count = 0;
            for file in files {
                let settings: ReadSettings = serde_json::from_str(&file.settings)?;
                let is_given = match &settings.path_hash {
                    Some(path_hash) => path_hashes.contains(path_hash),
                    // Format 2 did not record the path.
                    None => checksums.contains(&file.checksum) && !settings.has_path_role(),
                };
                other_count += usize::from(!is_given);
            }
            if other_count < files.len() {
                ensure!(
                    other_count == 0,
                    "--replace would also delete the records of {} of revision {revision}: give all of its \
                     files, or run `myrmex-node rollback {revision}`",
                    format_count(other_count, "other source")
                );
                revisions.insert(*revision);
            }
        }
        ensure!(
            !revisions.is_empty(),
            "--replace found no earlier ingest of a file with the same content (and the same path, if that \
             gave an id): to replace a corrected or moved file, see `myrmex-node revisions` and `myrmex-node rollback`"
        );
        let (replaced, retained): (Vec<_>, Vec<_>) =
            self.ingests.iter().partition(|ingest| revisions.contains(&ingest.revision));
        for ingest in replaced {
            if let Some(other) = retained.iter().rfind(|other| other.may_hold_records_of(ingest)) {
                bail!(
                    "--replace would leave records of revision {} that revision {} \
                     may hold: use `myrmex-node rollback`, or ingest into a new shard",
                    ingest.revision,
                    other.revision
                );
            }
        }
        Ok(revisions)
    }

    /// Returns the sources with records whose rows the shard may lack. Fails if an earlier ingest read one of
    /// the sources with other settings.
    pub fn list_new_files(&self, parsed: &ParsedInput) -> Result<Vec<IngestedFile>> {
        let mut earlier_reads = BTreeMap::<&str, Vec<(u64, &IngestedFile)>>::new();
        for ingest in &self.ingests {
            for file in &ingest.files {
                earlier_reads.entry(&file.checksum).or_default().push((ingest.revision, file));
            }
        }
        // The first table with records represents its source.
        let mut tables = BTreeMap::<usize, &Table>::new();
        let mut path_dependent_sources = BTreeSet::new();
        for (table, &source_index) in parsed.tables.iter().zip(&parsed.table_source_indices) {
            if table.mapping.table_kind != TableKind::Checkpoints && lock_mutex(&table.stats).record_count > 0
            {
                tables.entry(source_index).or_insert(table);
                path_dependent_sources.extend(is_path_dependent(table)?.then_some(source_index));
            }
        }
        let mut files = Vec::new();
        for (source_index, table) in tables {
            let source = &self.sources.entries[source_index];
            let hashes = &self.load_hashes()?[source_index];
            let checksum = hashes.checksum.as_deref();
            let mut settings = ReadSettings::from_table(table)?;
            settings.path_hash =
                path_dependent_sources.contains(&source_index).then(|| hashes.path_hash.clone());
            let reads =
                checksum.and_then(|checksum| earlier_reads.get(checksum)).map_or(&[][..], Vec::as_slice);
            let mut earlier_settings = Vec::new();
            let mut is_stored = false;
            for (revision, file) in reads {
                let earlier: ReadSettings = serde_json::from_str(&file.settings)?;
                let is_same_file = earlier.path_hash == settings.path_hash;
                is_stored |= is_same_file && file.is_complete;
                // Equal content at another path may be the same file after a move, unless this file's own
                // ingest is being replaced.
                if is_same_file || !self.is_replacement {
                    earlier_settings.push((*revision, earlier));
                }
            }
            settings.validate_against(&earlier_settings, &source.name)?;
            if !is_stored {
                files.push(IngestedFile {
                    checksum: checksum.unwrap_or(DATABASE_CHECKSUM).into(),
                    bytes: source.bytes,
                    settings: serde_json::to_string(&settings)?,
                    is_complete: checksum.is_some(),
                });
            }
        }
        Ok(files)
    }
}

/// Calls `visit` in parallel with each source's index, the source and its file. A database server has no file.
fn map_files<T: Send>(
    sources: &Sources,
    visit: impl Fn(usize, &Source, Option<&File>) -> io::Result<T> + Sync,
) -> Result<Vec<T>> {
    let visit_source = |(index, source): (usize, &Source)| {
        match &source.location {
            Location::File(path) => File::open(path).and_then(|file| visit(index, source, Some(&file))),
            Location::Spooled(file) => visit(index, source, Some(file)),
            Location::Server(_) => visit(index, source, None),
        }
        .with_context(|| format!("cannot open {}", source.name))
    };
    sources.entries.par_iter().enumerate().map(visit_source).collect()
}

/// Hashes up to `file_size` bytes. The reads are positional, because the parser shares a spooled file's offset.
fn compute_checksum(source: &Source, file: &File, file_size: u64) -> io::Result<String> {
    let mut hasher = blake3::Hasher::new();
    let mut buffer = vec![0; file_size.min(READ_BUFFER_BYTES as u64) as usize];
    loop {
        let length = (file_size - hasher.count()).min(buffer.len() as u64) as usize;
        match file.read_at(&mut buffer[..length], hasher.count())? {
            0 => break,
            byte_count => hasher.update(&buffer[..byte_count]),
        };
    }
    let mut checksum = hasher.finalize().to_string();
    // Each table of a database file is a source of its own.
    if let Some(selection) = source.options.table.as_ref().or(source.options.query.as_ref()) {
        checksum = format!("{checksum}/{:.16}", blake3::hash(selection.as_bytes()).to_hex());
    }
    Ok(checksum)
}

/// Hashes the source's absolute path together with its `checksum`.
fn compute_path_hash(source: &Source, checksum: &str) -> String {
    let path = std::path::absolute(&source.name).unwrap_or_else(|_| source.name.clone().into());
    let mut hasher = blake3::Hasher::new();
    hasher.update(checksum.as_bytes()).update(path.as_os_str().as_encoded_bytes());
    hasher.finalize().to_hex()[..32].into()
}

/// Whether the same content would give other records at another path.
fn is_path_dependent(table: &Table) -> Result<bool> {
    // A JSON track without an id is named after its file.
    let has_json_tracks = table.mapping.source_columns.values().any(|(_, name)| name == "feature");
    Ok(has_json_tracks || ReadSettings::from_table(table)?.has_path_role())
}

/// The settings that determine which records a file yields. The catalogue stores them as JSON.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct ReadSettings {
    timezone: Option<String>,
    input_timezone: Option<String>,
    /// By role: the fields, joined by `+`, and by `,` for a second pass. See [`format_field`].
    columns: BTreeMap<String, String>,
    is_day_first: Option<bool>,
    is_year_first: bool,
    time_format: Option<String>,
    crs: Option<String>,
    time_unit_ms: Option<f64>,
    encoding: Option<String>,
    directions: BTreeMap<String, String>,
    /// Set if the records depend on the file's path, which then identifies the file together with its content.
    path_hash: Option<String>,
}

/// Returns a 1-based position, `@file`, `@folder`, `@` and the key of a partition, or a literal.
fn format_field(field: &Field) -> String {
    match field {
        Field::Column { index, .. } => (index + 1).to_string(),
        Field::Path(PathPart::File) => "@file".into(),
        Field::Path(PathPart::Directory) => "@folder".into(),
        Field::Partition { key, .. } => format!("@{key}="),
        Field::Literal(text) => text.clone(),
    }
}

impl ReadSettings {
    fn from_table(table: &Table) -> Result<Self> {
        let Table { options, mapping, .. } = table;
        // These roles do not change the content of a record.
        let is_pass = mapping.table_kind == TableKind::Records(RecordKind::Passes);
        let is_auxiliary = |role: Role| {
            matches!(role, Role::Valid | Role::State | Role::Zone)
                || (is_pass
                    && (role.is_axis() || POINT_ROLES.contains(&role) || matches!(role, Role::Ns | Role::Ew)))
        };
        let mut columns = BTreeMap::<String, String>::new();
        for (role, fields) in mapping.layouts.iter().flatten().filter(|(role, _)| !is_auxiliary(**role)) {
            let text = fields.iter().map(format_field).collect::<Vec<_>>().join("+");
            columns.entry(role.to_string()).and_modify(|first| *first += &format!(",{text}")).or_insert(text);
        }
        let has_input_zone = options.input_timezone.is_some() || mapping.header_zone.is_some();
        let has_directions = mapping.source_columns.contains_key(&Role::Direction);
        Ok(Self {
            timezone: table
                .zone
                .as_ref()
                .and_then(|zone| zone.iana_name())
                .map(str::to_owned)
                .or(options.timezone.clone()),
            input_timezone: table.input_zone.as_ref().filter(|_| has_input_zone).map(format_zone),
            columns,
            is_day_first: table.date_order.map(|order| order == DateOrder::DayFirst),
            is_year_first: table.date_order == Some(DateOrder::YearFirst),
            time_format: options.time_format.clone(),
            crs: options.crs.clone().filter(|_| !is_pass),
            time_unit_ms: options.time_unit.map(|unit| unit.amount()),
            encoding: options.parse_encoding()?.map(|encoding| encoding.name().into()),
            directions: if has_directions { options.directions.clone() } else { BTreeMap::new() },
            path_hash: None,
        })
    }

    /// Whether any role takes its value from the path.
    fn has_path_role(&self) -> bool {
        self.columns.values().any(|column| column.contains('@'))
    }

    /// Fails if the file `name` has earlier `reads`, each with its revision, and none had these settings.
    fn validate_against(&self, reads: &[(u64, Self)], name: &str) -> Result<()> {
        let mut conflict = None;
        for (revision, settings) in reads {
            match self.find_difference(settings) {
                Some(option) => conflict = Some((revision, option)),
                None => return Ok(()),
            }
        }
        let Some((revision, option)) = conflict else { return Ok(()) };
        bail!(
            "{name}: revision {revision} read the same content with other {option}, so its records would be \
             stored twice: give the earlier options, or --replace to replace that ingest"
        )
    }

    /// Returns the option in which `other` differs.
    fn find_difference(&self, other: &Self) -> Option<&'static str> {
        // Records that differ only in their class are duplicates, so another class column doubles none.
        let class_role = Role::Class.to_string();
        let [columns, other_columns] =
            [self, other].map(|settings| settings.columns.iter().filter(|(role, _)| **role != class_role));
        [
            ("--timezone", self.timezone != other.timezone),
            ("--columns", columns.ne(other_columns)),
            // A file that is read without a date order does not depend on one.
            ("--date-order", self.is_day_first.zip(other.is_day_first).is_some_and(|(a, b)| a != b)),
            (
                "--date-order",
                self.is_day_first.and(other.is_day_first).is_some()
                    && self.is_year_first != other.is_year_first,
            ),
            ("--input-timezone", self.input_timezone != other.input_timezone),
            ("--time-format", self.time_format != other.time_format),
            ("--crs", self.crs != other.crs),
            ("--time-unit", self.time_unit_ms != other.time_unit_ms),
            ("--encoding", self.encoding != other.encoding),
            ("[directions]", self.directions != other.directions),
        ]
        .into_iter()
        .find_map(|(option, differs)| differs.then_some(option))
    }
}
