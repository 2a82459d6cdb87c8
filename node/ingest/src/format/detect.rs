//! Decompresses and unpacks a source, and detects its format from its first bytes.

use std::cell::Cell;
use std::fs::File;
use std::io::{self, BufReader, Read, Seek};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use calamine::SheetVisible;
use encoding_rs_io::DecodeReaderBytesBuilder;
use tempfile::NamedTempFile;
use zip::ZipArchive;

use super::delimited::BlockReader;
use super::gzip::GzipReader;
use super::metered_reader::MeteredReader;
use super::origin::{Origin, ReadContext};
use super::receiver::{SkipReason, SourceEvent, StopReading, TableReceiver};
use super::workbook::Workbook;
use super::xml::{self, XmlReader};
use super::{database, gpx, json, kml, nmea_log, parquet, plt, tcx};
use crate::limits::{DECOMPRESSION_LIMIT_ERROR, MAX_ARCHIVE_DEPTH, compute_decompression_limit};
use crate::source::discovery::{Location, Source};
use crate::source::extensions::has_format_extension;
use crate::source::file_names::{UNKNOWN_EXTENSION_NOTICE, classify_file, decode_path, is_hidden};
use crate::source::unsupported_formats::UnsupportedFormat;

/// Enough to include the tar signature at offset 257.
const MAGIC_BYTES: u64 = 262;

pub fn read_source(
    source: &Source,
    context: &ReadContext<'_>,
    receiver: &mut dyn TableReceiver,
) -> Result<()> {
    let origin = Origin {
        name: source.name.clone(),
        options: &source.options,
        is_optional: source.is_optional,
        is_growing: source.is_growing,
    };
    let remaining_budget = Cell::new(compute_decompression_limit(source.bytes));
    let (file, path) = match &source.location {
        Location::Server(address) => {
            let mut reader = SourceReader { context, receiver, remaining_budget: &remaining_budget };
            return reader.read_origin(&origin, |reader| {
                database::read_server(address, &origin, context, reader.receiver)
            });
        }
        Location::File(path) => (File::open(path), Some(path.as_path())),
        Location::Spooled(file) => (file.try_clone().and_then(|mut file| file.rewind().map(|()| file)), None),
    };
    let file = file.with_context(|| format!("cannot open {}", origin.name))?;
    let mut unread_bytes = source.bytes;
    let mut input = MeteredReader(file, |bytes| {
        context.progress.inc(unread_bytes.min(bytes as u64));
        unread_bytes = unread_bytes.saturating_sub(bytes as u64);
        Ok(())
    });
    let mut reader = SourceReader { context, receiver, remaining_budget: &remaining_budget };
    reader.read_origin(&origin, |reader| reader.read_stream(&origin, &mut input, path, 0))?;
    context.progress.inc(unread_bytes);
    Ok(())
}

/// Error context that holds the origin's name, so that the name is added only once.
#[derive(Debug)]
struct OriginContext(String);

impl std::fmt::Display for OriginContext {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

struct SourceReader<'a> {
    context: &'a ReadContext<'a>,
    receiver: &'a mut dyn TableReceiver,
    /// Number of bytes that may still be decompressed from the source.
    remaining_budget: &'a Cell<u64>,
}

impl<'a> SourceReader<'a> {
    /// Calls `read`. Suppresses errors that end only this origin, and adds its name to the others.
    fn read_origin(&mut self, origin: &Origin<'_>, read: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        let Err(error) = read(self) else { return Ok(()) };
        match error.downcast_ref::<SkipReason>() {
            _ if error.is::<OriginContext>() => Err(error),
            Some(skip_reason)
                if origin.is_optional
                    || !matches!(skip_reason, SkipReason::NoTable(_) | SkipReason::Unsupported(_)) =>
            {
                self.receiver.receive_event(SourceEvent::Skipped(origin.name.clone(), skip_reason.clone()));
                Ok(())
            }
            _ if error.is::<StopReading>() => Ok(()),
            _ => Err(error.context(OriginContext(origin.name.clone()))),
        }
    }

    fn limit_decompressed<R: Read>(&self, input: R) -> impl Read + use<'a, R> {
        let remaining_budget = self.remaining_budget;
        MeteredReader(input, move |bytes| {
            let remaining = remaining_budget.get().checked_sub(bytes as u64);
            remaining.map(|remaining| remaining_budget.set(remaining)).ok_or(DECOMPRESSION_LIMIT_ERROR)
        })
    }

    /// Detects the format of `input` and reads it. `path` is a file with the same bytes, if one exists.
    fn read_stream(
        &mut self,
        origin: &Origin<'_>,
        input: &mut dyn Read,
        path: Option<&Path>,
        depth: usize,
    ) -> Result<()> {
        ensure!(
            depth <= MAX_ARCHIVE_DEPTH,
            "archives are nested deeper than the limit of {MAX_ARCHIVE_DEPTH}"
        );
        let mut magic = Vec::new();
        input.take(MAGIC_BYTES).read_to_end(&mut magic)?;
        // The attribute tables of a GeoPackage are those of an SQLite database.
        let selects_table = origin.options.table.is_some() || origin.options.query.is_some();
        let is_sqlite = magic.starts_with(b"SQLite format 3\0");
        let unsupported = UnsupportedFormat::detect(Path::new(&origin.name), &magic);
        if let Some(format) = unsupported.filter(|_| !(is_sqlite && selects_table && !origin.is_optional)) {
            let message = format.format_message();
            ensure!(!format.holds_records, "{message}, or move it out of the input");
            bail!(SkipReason::Unsupported(message));
        }
        let input = &mut magic.as_slice().chain(input);
        let complete_origin = Origin { is_growing: false, ..origin.clone() };
        match &magic[..] {
            [0x1f, 0x8b, ..] => self.read_stream(
                &complete_origin,
                &mut self.limit_decompressed(GzipReader::new(input)),
                None,
                depth + 1,
            ),
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => self.read_stream(
                &complete_origin,
                &mut self.limit_decompressed(zstd::Decoder::new(input)?),
                None,
                depth + 1,
            ),
            [b'P', b'K', 3, 4, ..] | [b'P', b'K', 5, 6, ..] => {
                self.read_as_file(input, path, |reader, path| reader.read_zip(origin, path, depth))
            }
            [b'P', b'A', b'R', b'1', ..] => self.read_as_file(input, path, |reader, path| {
                parquet::read_parquet(path, origin, reader.receiver)
            }),
            [0xd0, 0xcf, 0x11, 0xe0, ..] => self.read_as_file(input, path, |reader, path| {
                reader.read_workbook(origin, Workbook::open_xls(path)?)
            }),
            _ if is_sqlite => self.read_as_file(input, path, |reader, path| {
                database::read_sqlite(path, origin, reader.context, reader.receiver)
            }),
            _ if magic.get(257..) == Some(b"ustar") => self.read_tar(origin, input, depth),
            _ => self.read_text(origin, input),
        }
    }

    fn read_as_file(
        &mut self,
        input: &mut dyn Read,
        path: Option<&Path>,
        read: impl FnOnce(&mut Self, &Path) -> Result<()>,
    ) -> Result<()> {
        if let Some(path) = path {
            return read(self, path);
        }
        let mut copy = NamedTempFile::new_in(self.context.scratch_directory)?;
        io::copy(input, &mut copy)?;
        read(self, copy.path())
    }

    fn read_text(&mut self, origin: &Origin<'_>, input: &mut dyn Read) -> Result<()> {
        let mut decoding = DecodeReaderBytesBuilder::new();
        decoding
            .encoding(origin.options.parse_encoding()?)
            .bom_override(true)
            .utf8_passthru(true)
            .strip_bom(true);
        let blocks = BlockReader::open(decoding.build(input))?;
        let path = Path::new(&origin.name);
        let head = blocks.get_head().trim_ascii_start();
        if xml::has_signature(head) || (head.starts_with(b"<") && has_format_extension(path, "xml")) {
            self.read_xml(origin, blocks.into_text())
        } else if let Some(variant) = json::detect_variant(head) {
            json::read_json(
                blocks.into_text(),
                variant,
                origin,
                self.context.scratch_directory,
                self.receiver,
            )
        } else if matches!(head, [b'/' | b'`' | b'#', ..]) && has_format_extension(path, "json geojson") {
            bail!(SkipReason::NoTable(
                "line 1 is a comment or a code fence, which JSON does not allow".into()
            ))
        } else if plt::has_signature(head) {
            plt::read_plt(blocks, origin, self.receiver)
        } else if nmea_log::has_signature(head)
            || (!head.is_empty() && has_format_extension(path, "nmea nma"))
        {
            nmea_log::read_nmea(blocks.into_text(), origin, self.receiver)
        } else {
            blocks.read_table(None, origin, self.receiver)
        }
    }

    fn read_xml(&mut self, origin: &Origin<'_>, text: impl Read) -> Result<()> {
        let record_bytes = Cell::new(0);
        let mut reader = XmlReader::new(text, &record_bytes);
        match reader.read_root_name()?.ok_or_else(|| anyhow::Error::msg(SkipReason::Empty))?.as_str() {
            "gpx" => gpx::read_gpx(reader, origin, self.receiver),
            "kml" => kml::read_kml(reader, origin, self.receiver),
            "TrainingCenterDatabase" => tcx::read_tcx(reader, origin, self.receiver),
            root => bail!(SkipReason::Unsupported(format!(
                "this is XML or HTML with the root <{root:.40}>, and not GPX, KML or TCX: convert it to CSV"
            ))),
        }
    }

    fn read_zip(&mut self, origin: &Origin<'_>, path: &Path, depth: usize) -> Result<()> {
        let mut archive = ZipArchive::new(BufReader::new(File::open(path)?))?;
        // The library retains only the last member of each name.
        ensure!(
            !archive.has_duplicate_names(),
            "the zip archive has several members of one name: unpack it, renaming them"
        );
        if archive.index_for_name("xl/workbook.xml").is_some() {
            let workbook = Workbook::open_xlsx(path, &archive, self.remaining_budget.get())?;
            return self.read_workbook(origin, workbook);
        }
        let encoding = origin.options.parse_encoding()?;
        let is_kmz = has_format_extension(Path::new(&origin.name), "kmz")
            || archive.index_for_name("doc.kml").is_some();
        for index in 0..archive.len() {
            let member = archive.by_index(index)?;
            if !member.is_file() {
                continue;
            }
            // Without an encoding, the zip specification's code page 437 applies.
            let name = match encoding {
                Some(_) => decode_path(member.name_raw(), encoding),
                None => member.name()?.into_owned(),
            };
            let name = name.replace('\\', "/");
            let input = &mut self.limit_decompressed(member);
            if !is_kmz {
                self.read_member(origin, &name, input, depth)?;
            } else if has_format_extension(Path::new(&name), "kml") && !name.split('/').any(is_hidden) {
                // The archive's name identifies the track. Its other members are icons and overlays.
                let origin = Origin { is_growing: false, ..origin.clone() };
                self.read_origin(&origin, |reader| reader.read_stream(&origin, input, None, depth + 1))?;
            }
        }
        Ok(())
    }

    fn read_tar(&mut self, origin: &Origin<'_>, input: &mut dyn Read, depth: usize) -> Result<()> {
        let mut archive = tar::Archive::new(input);
        // Reading past the end marker reaches concatenated archives, and the checksum of the compression.
        archive.set_ignore_zeros(true);
        for member in archive.entries()? {
            let mut member = member?;
            if member.header().entry_type().is_file() {
                let name = decode_path(&member.path_bytes(), origin.options.parse_encoding()?);
                self.read_member(origin, name.trim_start_matches("./"), &mut member, depth)?;
            }
        }
        Ok(())
    }

    /// Reads an archive member by the same rules as a file in a directory.
    fn read_member(
        &mut self,
        archive: &Origin<'_>,
        name: &str,
        input: &mut dyn Read,
        depth: usize,
    ) -> Result<()> {
        if name.split('/').any(|part| is_hidden(part) && part != "..") {
            return Ok(());
        }
        let is_optional = classify_file(Path::new(name));
        let origin = archive.create_member_origin(name, is_optional != Some(false));
        self.read_origin(&origin, |reader| match is_optional {
            Some(_) => reader.read_stream(&origin, input, None, depth + 1),
            None if name.ends_with("site.toml") => {
                Err(anyhow::anyhow!("its options do not apply from within an archive: unpack it first"))
            }
            None => bail!(SkipReason::Unsupported(UNKNOWN_EXTENSION_NOTICE.into())),
        })
    }

    /// Reads each visible worksheet. Sheets of notes or charts are skipped if another sheet holds records.
    fn read_workbook(&mut self, origin: &Origin<'_>, mut workbook: Workbook) -> Result<()> {
        let sheets = workbook.list_worksheets();
        let mut causes = Vec::new();
        let mut visible_count = 0;
        for sheet in &sheets {
            let sheet_origin = match sheets.len() {
                1 => Origin { is_growing: false, ..origin.clone() },
                _ => origin.create_member_origin(&sheet.name, true),
            };
            if sheet.visible != SheetVisible::Visible {
                let text = "skipped, because the worksheet is hidden";
                self.receiver.receive_event(SourceEvent::Notice(sheet_origin.name, text));
                continue;
            }
            visible_count += 1;
            self.read_origin(&sheet_origin, |reader| {
                let text = reader.limit_decompressed(workbook.stream_csv(&sheet.name, &sheet_origin)?);
                let result =
                    BlockReader::open(text)?.read_table(Some("a worksheet"), &sheet_origin, reader.receiver);
                causes.extend(
                    result.as_ref().err().and_then(|error| error.downcast_ref::<SkipReason>()).cloned(),
                );
                result
            })?;
        }
        if causes.len() < visible_count {
            return Ok(());
        }
        let cause = causes.into_iter().find(|cause| matches!(cause, SkipReason::NoTable(_)));
        match (cause, sheets.len() - visible_count) {
            (None, 0) => Ok(()),
            (Some(cause), 0) => bail!(cause),
            (None, _) => bail!("no visible worksheet has records: unhide those that are to be read"),
            (Some(cause), _) => bail!("{cause}. Hidden worksheets are not read"),
        }
    }
}
