//! A CSV writer that is fast enough to write one row for each fix.

use core::fmt::NumBuffer;
use std::io::Write;

use super::TableValue;
use myrmex_model::format::escape_formula;
use myrmex_model::time::LocalTime;

/// Numbers with up to this many decimals are written without a search for their shortest form.
const DECIMALS: usize = 7;
const SCALE: u64 = 10u64.pow(DECIMALS as u32);

/// Writes a comma after each field; [`Self::end_row`] replaces the last comma with a newline.
#[derive(Default)]
pub struct CsvWriter {
    pub bytes: Vec<u8>,
    /// The midnight before the last time written, and its text up to the `T`.
    date: Option<(LocalTime, String)>,
}

#[inline]
fn encode_two_digits(number: u32) -> [u8; 2] {
    [b'0' + (number / 10) as u8, b'0' + (number % 10) as u8]
}

/// Returns the eight decimal digits of a number below 10⁸, one in each byte, the first in the lowest. Each
/// step splits all digit groups in parallel.
#[inline]
fn encode_eight_digits(number: u64) -> u64 {
    let fours = (number / 10_000) | ((number % 10_000) << 32);
    let hundreds = ((fours * 10_486) >> 20) & 0x7f_0000_007f;
    let twos = hundreds | ((fours - 100 * hundreds) << 16);
    let tens = ((twos * 103) >> 10) & 0x000f_000f_000f_000f;
    tens | ((twos - 10 * tens) << 8)
}

impl CsvWriter {
    pub fn write_row(&mut self, values: &[TableValue]) {
        let start = self.bytes.len();
        for value in values {
            match value {
                TableValue::Empty => self.bytes.push(b','),
                TableValue::Count(count) => {
                    self.write_raw_field(count.format_into(&mut NumBuffer::new()).as_bytes())
                }
                TableValue::Number(number) => self.write_number(*number),
                TableValue::Time { wall_clock, utc_offset_minutes } => {
                    self.write_time(*wall_clock, *utc_offset_minutes)
                }
                TableValue::Text(text) => self.write_raw_field(Self::quote_field(text).as_bytes()),
            }
        }
        // Write an empty quoted field, since CSV readers skip an empty line.
        if self.bytes.len() <= start + 1 {
            self.bytes.splice(start.., *b"\"\",");
        }
        self.end_row();
    }

    /// Escapes formulas in `text`, and quotes it if CSV requires that.
    pub fn quote_field(text: &str) -> std::borrow::Cow<'_, str> {
        let text = escape_formula(text);
        if text.contains([',', '"', '\n', '\r']) {
            format!("\"{}\"", text.replace('"', "\"\"")).into()
        } else {
            text
        }
    }

    #[inline]
    pub fn write_raw_field(&mut self, value: &[u8]) {
        self.bytes.extend_from_slice(value);
        self.bytes.push(b',');
    }

    /// Writes `number` in the format of `Display`.
    #[inline]
    pub fn write_number(&mut self, number: f64) {
        let scaled = (number.abs() * SCALE as f64 + 0.5) as i64;
        if number.abs() >= 1e8 || scaled as f64 / SCALE as f64 != number.abs() {
            // Writing to memory cannot fail.
            let _ = write!(self.bytes, "{number},");
            return;
        }
        if number.is_sign_negative() {
            self.bytes.push(b'-');
        }
        let whole = encode_eight_digits(scaled as u64 / SCALE);
        let fraction = encode_eight_digits(scaled as u64 % SCALE);
        let zeros = u64::from_le_bytes([b'0'; 8]);
        let leading = (whole.trailing_zeros() / 8).min(7);
        self.push_low_bytes((whole | zeros) >> (8 * leading), 8 - leading);
        // The fraction's first digit is always zero, and is replaced with the decimal point.
        self.push_low_bytes((fraction | zeros) - u64::from(b'0' - b'.'), 8 - fraction.leading_zeros() / 8);
        self.bytes.push(b',');
    }

    /// Appends the lowest `count` bytes of `word`. A fixed-length copy and a truncation are faster than a
    /// variable-length copy.
    #[inline]
    fn push_low_bytes(&mut self, word: u64, count: u32) {
        let end = self.bytes.len() + count as usize;
        self.bytes.extend_from_slice(&word.to_le_bytes());
        self.bytes.truncate(end);
    }

    /// Writes a time in the format of [`LocalTime::format_iso`].
    #[inline]
    pub fn write_time(&mut self, wall_clock: LocalTime, utc_offset_minutes: Option<i16>) {
        let midnight = wall_clock.start_of_day();
        let since_midnight_ms = (wall_clock - midnight).as_millis() as u32;
        self.date.take_if(|(cached_midnight, _)| *cached_midnight != midnight);
        let (_, date) =
            self.date.get_or_insert_with(|| (midnight, format!("{}T", midnight.to_civil_time().date())));
        self.bytes.extend_from_slice(date.as_bytes());
        let seconds = since_midnight_ms / 1000;
        let ms = since_midnight_ms % 1000;
        let [[a, b], [c, d], [e, f]] =
            [seconds / 3600, seconds / 60 % 60, seconds % 60].map(encode_two_digits);
        self.bytes.extend_from_slice(&[a, b, b':', c, d, b':', e, f]);
        if ms > 0 {
            let digits = encode_eight_digits(u64::from(ms) * 10_000);
            let text = (digits | u64::from_le_bytes([b'0'; 8])) - u64::from(b'0' - b'.');
            self.push_low_bytes(text, 8 - digits.leading_zeros() / 8);
        }
        if let Some(offset) = utc_offset_minutes {
            let minutes = u32::from(offset.unsigned_abs());
            let [[a, b], [c, d]] = [minutes / 60 % 100, minutes % 60].map(encode_two_digits);
            self.bytes.extend_from_slice(&[if offset < 0 { b'-' } else { b'+' }, a, b, b':', c, d]);
        }
        self.bytes.push(b',');
    }

    #[inline]
    pub fn end_row(&mut self) {
        self.bytes.pop();
        self.bytes.push(b'\n');
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use myrmex_model::testing::make_seeded_config;

    fn format_row(values: &[TableValue]) -> String {
        let mut text = CsvWriter::default();
        text.write_row(values);
        String::from_utf8(text.bytes).unwrap()
    }

    #[test]
    fn text_is_quoted_and_formulas_are_escaped() {
        assert_eq!(
            format_row(&["1,\"a\"".into(), TableValue::Empty, "=b".into(), 7u32.into()]),
            "\"1,\"\"a\"\"\",,'=b,7\n"
        );
        assert_eq!(format_row(&[TableValue::Empty]), "\"\"\n");
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 3000, ..make_seeded_config() })]

        #[test]
        fn numbers_and_times_match_display_format(
            (digits, length, decimals) in (any::<i64>(), 0..18u32, 0..10i32),
            any_number in any::<f64>(),
            (seconds, ms) in (-4_000_000_000..8_000_000_000i64, prop_oneof![Just(0), Just(500), 0..1000i64]),
            utc_offset_minutes in prop::option::of(-900..900i16),
        ) {
            let number = (digits % 10i64.pow(length)) as f64 / 10f64.powi(decimals);
            let time =
                TableValue::Time { wall_clock: LocalTime::from_millis(seconds * 1000 + ms), utc_offset_minutes };
            let expected = format!("{number},{time},{any_number}\n");
            prop_assert_eq!(format_row(&[number.into(), time, any_number.into()]), expected);
        }
    }
}
