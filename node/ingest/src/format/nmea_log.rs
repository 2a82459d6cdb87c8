//! Reads a log of NMEA 0183 sentences. The RMC, GGA and GLL sentences of one time form one fix.

use std::cell::Cell;
use std::io::{BufRead, Read};

use anyhow::{Result, ensure};
use jiff::civil::{Date, DateTime, Time};
use jiff::{SignedDuration, ToSpan};
use nmea::sentences::rmc::RmcStatusOfFix;
use nmea::sentences::{parse_gga, parse_gll, parse_rmc, parse_zda};
use nmea::{NmeaSentence, SentenceType};

use super::metered_reader::limit_record_size;
use super::origin::Origin;
use super::receiver::{SkipReason, SourceEvent, TableReceiver};
use super::track_writer::{TrackPoint, TrackWriter};

/// A sentence without a date continues that of the previous one, unless it is later by more than this. The
/// receiver may then have been off for days.
const MAX_UNDATED_GAP: SignedDuration = SignedDuration::from_mins(10);

/// Whether one of the first lines is a sentence. A log may begin with a comment or in mid-sentence.
pub fn has_signature(head: &[u8]) -> bool {
    head.split(|byte| b"\r\n".contains(byte)).take(40).any(|line| match line {
        [b'$' | b'!', rest @ ..] => {
            rest.get(5) == Some(&b',') && rest[..5].iter().all(u8::is_ascii_uppercase)
        }
        _ => false,
    })
}

/// The content of one sentence, or of consecutive sentences with the same time.
struct Epoch {
    line: u64,
    date: Option<Date>,
    time: Option<Time>,
    /// Longitude and latitude, unless the receiver marks them invalid.
    position: Option<(f64, f64)>,
    message_ids: Vec<SentenceType>,
}

impl Epoch {
    /// A second sentence of one type is another fix, as when a receiver omits fractions of seconds.
    fn is_continued_by(&self, sentence: &Self) -> bool {
        sentence.time == self.time
            && sentence.date.zip(self.date).is_none_or(|(a, b)| a == b)
            && !sentence.message_ids.iter().any(|message_id| self.message_ids.contains(message_id))
    }
}

struct NmeaParser<'a> {
    writer: TrackWriter<'a>,
    epoch: Option<Epoch>,
    previous_time: Option<DateTime>,
    has_date: bool,
    has_position: bool,
    ais_sentence_count: u64,
}

pub fn read_nmea(text: impl Read, origin: &Origin<'_>, receiver: &mut dyn TableReceiver) -> Result<()> {
    let record_bytes = Cell::new(0);
    let mut text = limit_record_size(text, &record_bytes);
    let mut parser = NmeaParser {
        writer: TrackWriter::begin_table("NMEA 0183", origin, receiver)?,
        epoch: None,
        previous_time: None,
        has_date: false,
        has_position: false,
        ais_sentence_count: 0,
    };
    let mut buffer = Vec::new();
    for line_number in 1.. {
        buffer.clear();
        record_bytes.set(0);
        if text.read_until(b'\n', &mut buffer)? == 0 || (origin.is_growing && !buffer.ends_with(b"\n")) {
            break;
        }
        parser.add_line(&String::from_utf8_lossy(&buffer), line_number)?;
    }
    parser.write_epoch()?;
    let NmeaParser { writer, has_date, has_position, ais_sentence_count, .. } = parser;
    let point_count = writer.finish()?;
    if !buffer.is_empty() {
        receiver.receive_event(SourceEvent::Unfinished(origin.name.clone()));
    }
    ensure!(
        point_count > 0 || ais_sentence_count == 0,
        "this is a log of encoded AIS sentences, which Myrmex does not read: decode it to CSV"
    );
    receiver.receive_event(SourceEvent::IgnoredItems("encoded AIS sentence", ais_sentence_count));
    ensure!(has_date || !has_position, "the NMEA log has no date: it needs RMC or ZDA sentences");
    ensure!(point_count > 0, SkipReason::NoTrack);
    Ok(())
}

impl NmeaParser<'_> {
    fn add_line(&mut self, line: &str, line_number: u64) -> Result<()> {
        self.ais_sentence_count += u64::from(line.contains("!AIVD"));
        // A logger may write its own timestamp before the sentence.
        for text in line.split('$').skip(1).map(str::trim_end) {
            let message_id = match text.get(2..6) {
                // A proprietary sentence, such as PGRMC, has no talker id.
                _ if text.starts_with('P') => continue,
                Some("RMC,") => SentenceType::RMC,
                Some("GGA,") => SentenceType::GGA,
                Some("GLL,") => SentenceType::GLL,
                Some("ZDA,") => SentenceType::ZDA,
                _ => continue,
            };
            match (parse_sentence(text, message_id), &mut self.epoch) {
                (Some(sentence), Some(epoch)) if epoch.is_continued_by(&sentence) => {
                    epoch.date = epoch.date.or(sentence.date);
                    epoch.position = epoch.position.or(sentence.position);
                    epoch.message_ids.push(message_id);
                }
                (Some(sentence), _) => {
                    self.write_epoch()?;
                    self.epoch = Some(Epoch { line: line_number, ..sentence });
                }
                // The sentence is listed as a row with an unreadable time.
                (None, _) => {
                    let point = TrackPoint { time: format!("${text}"), ..TrackPoint::default() };
                    self.writer.write_point(&point, Some(line_number))?;
                }
            }
        }
        Ok(())
    }

    fn write_epoch(&mut self) -> Result<()> {
        let Some(Epoch { line, date, time, position, message_ids }) = self.epoch.take() else {
            return Ok(());
        };
        let continue_date = |time: Time| {
            let previous = self.previous_time?;
            let same_day = previous.date().to_datetime(time);
            let mut candidates = [Ok(same_day), same_day.checked_add(1.day())].into_iter().flatten();
            candidates.find(|candidate| candidate.duration_since(previous).abs() <= MAX_UNDATED_GAP)
        };
        let time =
            time.and_then(|time| date.map(|date| date.to_datetime(time)).or_else(|| continue_date(time)));
        self.previous_time = time;
        self.has_date |= date.is_some();
        self.has_position |= position.is_some();
        if message_ids == [SentenceType::ZDA] {
            return Ok(());
        }
        let (lon, lat) = position.map_or_default(|(lon, lat)| (format!("{lon:.10}"), format!("{lat:.10}")));
        let time = time.map_or_default(|time| format!("{time}Z"));
        self.writer.write_point(&TrackPoint { time, lon, lat, track: String::new() }, Some(line))
    }
}

/// Parses the `text` after a `$`. Returns `None` if it is malformed or has a wrong checksum.
///
/// The library's own framing requires a checksum and at most 102 bytes, which not all receivers observe.
fn parse_sentence(text: &str, message_id: SentenceType) -> Option<Epoch> {
    let (body, trailer) = text.split_once('*').map_or((text, None), |(body, trailer)| (body, Some(trailer)));
    let sentence = NmeaSentence { talker_id: body.get(..2)?, message_id, data: body.get(6..)?, checksum: 0 };
    if let Some(trailer) = trailer
        && u8::from_str_radix(trailer.get(..2)?, 16) != Ok(sentence.calc_checksum())
    {
        return None;
    }
    let (date, time, position) = match message_id {
        SentenceType::RMC => parse_rmc(sentence).ok().map(|rmc| {
            let is_valid = rmc.status_of_fix != RmcStatusOfFix::Invalid;
            (rmc.fix_date, rmc.fix_time, rmc.lon.zip(rmc.lat).filter(|_| is_valid))
        }),
        SentenceType::GGA => parse_gga(sentence).ok().map(|gga| {
            let is_valid = gga.fix_type.is_some_and(|fix_type| fix_type.is_valid());
            (None, gga.fix_time, gga.longitude.zip(gga.latitude).filter(|_| is_valid))
        }),
        SentenceType::GLL => {
            // Before version 2.3, the sentence has no mode field.
            let data = format!(
                "{}{}",
                sentence.data,
                if sentence.data.matches(',').count() == 5 { "," } else { "" }
            );
            let gll = parse_gll(NmeaSentence { data: &data, ..sentence }).ok();
            gll.map(|gll| (None, gll.fix_time, gll.longitude.zip(gll.latitude).filter(|_| gll.valid)))
        }
        _ => parse_zda(sentence).ok().map(|zda| (zda.utc_date(), zda.utc_time, None)),
    }?;
    Some(Epoch {
        line: 0,
        date: date.and_then(|date| date.to_string().parse().ok()),
        time: time.and_then(|time| time.to_string().parse().ok()),
        position,
        message_ids: vec![message_id],
    })
}
