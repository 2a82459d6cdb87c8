//! Streams the elements of an XML file, for the readers of GPX, KML and TCX.

use std::borrow::Cow;
use std::cell::Cell;
use std::io::{BufReader, Read};

use anyhow::{Context, Result, ensure};
use encoding_rs_io::DecodeReaderBytesBuilder;
use quick_xml::Reader;
use quick_xml::escape::unescape;
use quick_xml::events::{BytesStart, Event};

use super::metered_reader::limit_record_size;
use crate::limits::{MAX_CELL_BYTES, MAX_NESTING_DEPTH};

pub fn has_signature(head: &[u8]) -> bool {
    let starts = [&b"<?xml"[..], b"<!", b"<gpx", b"<kml", b"<TrainingCenterDatabase", b"<html", b"<table"];
    starts
        .iter()
        .any(|start| head.get(..start.len()).is_some_and(|prefix| prefix.eq_ignore_ascii_case(start)))
}

/// Receives the elements below the root. A `path` is the local names from the root's child to the element,
/// each preceded by a slash.
pub trait ElementVisitor {
    fn enter_element(&mut self, path: &str, tag: &BytesStart<'_>);

    /// `text` is the trimmed text after the element's last child.
    fn leave_element(&mut self, path: &str, text: &str) -> Result<()>;
}

/// Returns the name and the value of each well-formed attribute.
pub fn iter_attributes<'t>(tag: &'t BytesStart<'_>) -> impl Iterator<Item = (&'t str, Cow<'t, str>)> {
    let mut attributes = tag.attributes();
    attributes.with_checks(false);
    attributes.flatten().map(|attribute| (attribute.key.into_inner(), attribute.value))
}

pub struct XmlReader<'a> {
    reader: Reader<BufReader<Box<dyn Read + 'a>>>,
    record_bytes: &'a Cell<usize>,
    buffer: Vec<u8>,
}

impl<'a> XmlReader<'a> {
    pub fn new(text: impl Read + 'a, record_bytes: &'a Cell<usize>) -> Self {
        // Times and positions are ASCII regardless of the encoding of the names.
        let text = DecodeReaderBytesBuilder::new().encoding(Some(encoding_rs::UTF_8)).build(text);
        let text: Box<dyn Read> = Box::new(limit_record_size(text, record_bytes));
        let mut reader = Reader::from_reader(BufReader::with_capacity(1 << 16, text));
        reader.config_mut().expand_empty_elements = true;
        Self { reader, record_bytes, buffer: Vec::new() }
    }

    #[inline(always)]
    fn read_event(&mut self) -> Result<Event<'_>> {
        self.buffer.clear();
        self.record_bytes.set(0);
        let event = self.reader.read_event_into(&mut self.buffer);
        event.with_context(|| format!("the XML is malformed at byte {}", self.reader.error_position()))
    }

    /// Reads the start tag of the root and returns its local name, or `None` if there is no element.
    pub fn read_root_name(&mut self) -> Result<Option<String>> {
        loop {
            match self.read_event()? {
                Event::Start(tag) => return Ok(Some(tag.local_name().as_ref().to_owned())),
                Event::Eof => return Ok(None),
                _ => {}
            }
        }
    }

    /// Reads the rest of the file, after [`Self::read_root_name`]. It may hold further documents.
    pub fn visit_elements(mut self, visitor: &mut impl ElementVisitor) -> Result<()> {
        let mut path = String::new();
        // For each open element, the length of its parent's path.
        let mut parent_lengths = vec![0];
        let mut text = String::new();
        let append_text = |text: &mut String, part: &str| {
            if text.len() <= MAX_CELL_BYTES {
                text.push_str(if text.is_empty() { part.trim_ascii_start() } else { part });
            }
        };
        loop {
            match self.read_event()? {
                Event::Start(tag) => {
                    ensure!(
                        parent_lengths.len() < MAX_NESTING_DEPTH,
                        "elements are nested deeper than the limit of {MAX_NESTING_DEPTH}"
                    );
                    parent_lengths.push(path.len());
                    if parent_lengths.len() > 1 {
                        path.push('/');
                        path.push_str(tag.local_name().as_ref());
                        visitor.enter_element(&path, &tag);
                    }
                    text.clear();
                }
                Event::End(_) => {
                    visitor.leave_element(&path, text.trim_ascii_end())?;
                    path.truncate(parent_lengths.pop().unwrap_or(0));
                    text.clear();
                }
                Event::Text(part) => append_text(&mut text, &part),
                Event::CData(part) => append_text(&mut text, &part),
                Event::GeneralRef(name) => {
                    append_text(&mut text, &unescape(&format!("&{};", &*name)).unwrap_or_default())
                }
                Event::Eof => break,
                _ => {}
            }
        }
        ensure!(parent_lengths.is_empty(), "the file is truncated: it ends within an element");
        Ok(())
    }
}
