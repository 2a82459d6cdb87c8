//! The normal forms of vehicle ids and labels, under which different spellings compare equal.

use std::borrow::Cow;

use unicode_normalization::UnicodeNormalization;

/// Incremented whenever a normal form changes, to invalidate what was cached under the previous one.
pub const NORMAL_FORM_VERSION: u8 = 3;

/// Capital letters of one shape, indexed by [`Script`]. A script without that shape repeats the Latin letter.
const HOMOGLYPHS: [[char; 3]; 17] = [
    ['A', '\u{391}', '\u{410}'],
    ['B', '\u{392}', '\u{412}'],
    ['C', 'C', '\u{421}'],
    ['E', '\u{395}', '\u{415}'],
    ['H', '\u{397}', '\u{41d}'],
    ['I', '\u{399}', '\u{406}'],
    ['J', 'J', '\u{408}'],
    ['K', '\u{39a}', '\u{41a}'],
    ['M', '\u{39c}', '\u{41c}'],
    ['N', '\u{39d}', 'N'],
    ['O', '\u{39f}', '\u{41e}'],
    ['P', '\u{3a1}', '\u{420}'],
    ['S', 'S', '\u{405}'],
    ['T', '\u{3a4}', '\u{422}'],
    ['X', '\u{3a7}', '\u{425}'],
    ['Y', '\u{3a5}', '\u{423}'],
    ['Z', '\u{396}', 'Z'],
];

/// Trailing whitespace that an export from xlsx or HTML left escaped, as written and in uppercase.
const ESCAPED_SPACES: [&str; 4] = ["_x000D_", "_X000D_", "&nbsp;", "&NBSP;"];

/// The marks that programs put before and after an id to set its direction.
const BIDI_MARKS: [(&str, &str); 7] = [
    ("\u{200e}", ""),
    ("\u{200f}", ""),
    ("", "\u{200e}"),
    ("\u{200e}", "\u{200e}"),
    ("\u{202a}", "\u{202c}"),
    ("\u{202d}", "\u{202c}"),
    ("\u{2066}", "\u{2069}"),
];

#[derive(Clone, Copy)]
enum Script {
    Latin,
    Greek,
    Cyrillic,
}

fn find_homoglyphs(letter: char) -> Option<&'static [char; 3]> {
    HOMOGLYPHS.iter().find(|homoglyphs| homoglyphs.contains(&letter))
}

/// Returns the script of the first Greek or Cyrillic letter that has no Latin homoglyph, else Latin.
fn detect_script(id: &str) -> Script {
    let get_script = |letter| match letter {
        '\u{370}'..='\u{3ff}' => find_homoglyphs(letter).is_none().then_some(Script::Greek),
        '\u{400}'..='\u{52f}' => find_homoglyphs(letter).is_none().then_some(Script::Cyrillic),
        _ => None,
    };
    id.chars().find_map(get_script).unwrap_or(Script::Latin)
}

fn convert_homoglyphs(id: &str, script: Script) -> String {
    id.chars().map(|letter| find_homoglyphs(letter).map_or(letter, |row| row[script as usize])).collect()
}

/// Removes case, character width and spacing from an id. This was the normal form of shard formats 1 and 2.
pub fn fold_plate(raw_id: &str) -> String {
    if raw_id.bytes().all(|byte| byte.is_ascii_graphic()) {
        return raw_id.to_ascii_uppercase();
    }
    let is_spacing = |c: char| c.is_whitespace() || matches!(c, '·' | '•' | '\u{200b}' | '\u{feff}');
    raw_id.nfkc().filter(|&c| !is_spacing(c)).flat_map(char::to_uppercase).collect()
}

/// Removes case, character width and repeated spaces from a label. This was the normal form of shard formats 1
/// and 2.
pub fn fold_label(label: &str) -> String {
    let folded: String = label.nfkc().flat_map(char::to_uppercase).collect();
    folded.split_whitespace().collect::<Vec<_>>().join(" ")
}

/// Whether `c` is a control character other than whitespace, a bidirectional mark or another character without a glyph.
fn is_invisible(c: char) -> bool {
    (c.is_control() && !c.is_whitespace())
        || matches!(c, '\u{ad}' | '\u{34f}' | '\u{61c}' | '\u{180e}' | '\u{200b}'..='\u{200f}' | '\u{202a}'..='\u{202e}')
        || matches!(c, '\u{2060}'..='\u{206f}' | '\u{fe00}'..='\u{fe0f}' | '\u{feff}')
}

fn remove_invisible(text: &str) -> Cow<'_, str> {
    if text.contains(is_invisible) { text.replace(is_invisible, "").into() } else { text.into() }
}

/// Returns the content of a Python literal `b'…'` or `u'…'`, or of a list of one string, with its escapes.
fn strip_python_literal(text: &str) -> Option<&str> {
    let quoted = text.strip_prefix(['b', 'B', 'u', 'U']).or_else(|| text.strip_circumfix('[', ']'))?;
    let content = quoted.strip_circumfix('\'', '\'').or_else(|| quoted.strip_circumfix('"', '"'))?;
    (!content.contains(['\'', '"'])).then_some(content)
}

/// Decodes the uppercased escapes of a bytes literal, except for whitespace, which it omits. Returns `None` unless the
/// bytes are UTF-8.
fn decode_escapes(content: &str) -> Option<String> {
    let mut parts = content.split('\\');
    let mut bytes = Vec::from(parts.next()?);
    for part in parts {
        let rest = match part.split_at_checked(1)? {
            ("X", digits) => {
                bytes.push(u8::from_str_radix(digits.get(..2)?, 16).ok()?);
                &digits[2..]
            }
            ("N" | "R" | "T", rest) => rest,
            _ => return None,
        };
        bytes.extend(rest.bytes());
    }
    String::from_utf8(bytes).ok()
}

/// Returns the normal form of a vehicle id. It ignores case, character width, spacing, invisible characters, the
/// syntax of spreadsheets and Python, and the script of homoglyphs. Hyphens, points and leading zeros remain: `1-23` is not `12-3`, nor `01` `1`.
pub fn normalise_plate(raw_id: &str) -> String {
    let folded = fold_plate(&remove_invisible(raw_id));
    let id = strip_zero_fraction(strip_text_markers(&folded, |_| true));
    if let Some(decoded) = strip_python_literal(id).and_then(decode_escapes) {
        normalise_plate(&decoded)
    } else if !id.is_ascii() {
        let is_hyphen = |c| matches!(c, '\u{2010}'..='\u{2015}' | '\u{2212}');
        let converted = convert_homoglyphs(id, detect_script(id)).replace(is_hyphen, "-");
        // The conversion can expose syntax, as in a Cyrillic "В'1'".
        if converted == id { converted } else { normalise_plate(&converted) }
    } else if id.len() < folded.len() {
        id.to_owned()
    } else {
        folded
    }
}

/// Returns `id` as text if it has only ASCII capitals, digits and hyphens, and so is its own normal form.
#[inline]
pub fn to_plain_id(id: &[u8]) -> Option<&str> {
    let is_plain = id.iter().fold(true, |is_plain, byte| {
        is_plain & (byte.is_ascii_uppercase() | byte.is_ascii_digit() | (*byte == b'-'))
    });
    is_plain.then(|| str::from_utf8(id).ok()).flatten()
}

/// Returns the Latin letter with the shape of `letter`, or else `letter`.
pub fn to_latin_homoglyph(letter: char) -> char {
    find_homoglyphs(letter).map_or(letter, |row| row[Script::Latin as usize])
}

/// Returns the key by which labels, such as checkpoint names, are compared. It ignores case, spacing, invisible
/// characters and the syntax of spreadsheets and Python.
pub fn normalise_label(label: &str) -> String {
    strip_spreadsheet_syntax(&fold_label(&remove_invisible(label))).to_owned()
}

/// Restores the label `72` from `72.0`, `="72"`, `b'72'` or `'72`. The apostrophe of `'t Harde` remains.
pub fn strip_spreadsheet_syntax(label: &str) -> &str {
    let label = label.trim_matches(is_invisible);
    strip_zero_fraction(strip_text_markers(label, |rest| rest.starts_with(|c: char| c.is_ascii_digit())))
}

/// Removes the `="…"` or leading apostrophe that makes a spreadsheet keep a cell as text, and a Python literal
/// without escapes. An apostrophe is removed only if `is_marked` accepts the text after it.
fn strip_text_markers(mut text: &str, is_marked: fn(&str) -> bool) -> &str {
    while let Some(inner) = text
        .strip_circumfix("=\"", '"')
        .or_else(|| ESCAPED_SPACES.iter().find_map(|space| text.strip_suffix(space)))
        .or_else(|| strip_python_literal(text).filter(|content| !content.contains('\\')))
        .or_else(|| text.strip_prefix('\'').filter(|rest| is_marked(rest)).map(|rest| rest.trim_suffix('\'')))
    {
        text = inner.trim();
    }
    text
}

/// Restores an integer that was formatted as a float. A float has no leading zero, and `1.000` may be a
/// thousand.
fn strip_zero_fraction(text: &str) -> &str {
    let significant = text.trim_end_matches('0');
    let zero_count = text.len() - significant.len();
    let Some(integer) = significant.strip_suffix(['.', ',']) else { return text };
    let digits = integer.trim_prefix('-');
    let is_integer = digits == "0"
        || (digits.starts_with(|c| matches!(c, '1'..='9'))
            && digits.bytes().all(|byte| byte.is_ascii_digit()));
    let may_be_thousands = zero_count == 3 && digits.len() <= 3;
    if zero_count > 0 && is_integer && !may_be_thousands { integer } else { text }
}

/// Returns forms that the vehicle `raw_id` may have had under [`fold_plate`]: that of `raw_id` itself, and those
/// of its usual exported spellings and of each single script.
pub fn list_legacy_spellings(raw_id: &str) -> impl Iterator<Item = String> {
    let id = normalise_plate(raw_id);
    let mut spellings = vec![fold_plate(raw_id), format!("'{id}"), format!("=\"{id}\""), format!("B'{id}'")];
    spellings.extend(BIDI_MARKS.map(|(start, end)| format!("{start}{id}{end}")));
    if id.trim_prefix('-').bytes().all(|byte| byte.is_ascii_digit()) {
        spellings.extend([".0", ".00", ".000", ".000000", ",0", ",00"].map(|fraction| id.clone() + fraction));
    } else {
        spellings.extend(
            [Script::Latin, Script::Greek, Script::Cyrillic].map(|script| convert_homoglyphs(&id, script)),
        );
    }
    spellings.into_iter().filter(move |spelling| *spelling != id && normalise_plate(spelling) == id)
}

#[cfg(test)]
mod tests {
    use proptest::proptest;

    use super::*;

    #[test]
    fn spellings_of_one_id_have_one_normal_form() {
        for (expected, spellings) in [
            ("4417", &["4417.0", "4417.000", "4417,00", "'4417", "'4417'", "=\"4417\"", "４４１７．０"][..]),
            ("004417", &["=\"004417\"", "'004417", "'=\"004417\""]),
            ("XKB4417", &["ΧΚΒ4417", "ХКВ4417", "хкв 4417", "XΚВ4417"]),
            (
                "AB1",
                &[
                    "\u{202a}AB1\u{202c}",
                    "A\u{200d}B1\u{200e}",
                    "b'AB1'",
                    "u'ab1'",
                    "['AB1']",
                    r"b'AB1\x00\r\n'",
                ],
            ),
            ("AB2", &["AB2_x000D_", "ab2&nbsp;"]),
            ("苏A1", &[r"b'\xe8\x8b\x8fA1'"]),
            ("AB-1", &["AB\u{2011}1", "AB–1"]),
            ("ЖК12", &["ЖK12", "жк12"]),
            ("ΔΑ12", &["ΔA12", "δα12"]),
        ] {
            for spelling in spellings {
                assert_eq!(normalise_plate(spelling), expected, "{spelling}");
            }
        }
    }

    #[test]
    fn different_ids_are_unchanged() {
        for id in [
            "4417.5",
            "12.10",
            "1.000",
            "1,000",
            "007.0",
            "A1.0",
            "1.2.0",
            "44170",
            "1.",
            "O'NEIL",
            "ПЕТРОВ",
            "З1",
            "Й1",
        ] {
            assert_eq!(normalise_plate(id), id);
        }
    }

    #[test]
    fn labels_lose_only_spreadsheet_syntax() {
        let keys = ["72.0", "=\"072\"", "'72", "'t Harde", "km 12.0", "12.5"].map(normalise_label);
        assert_eq!(keys, ["72", "072", "72", "'T HARDE", "KM 12.0", "12.5"]);
    }

    proptest! {
        /// Chunks and catalogues hold texts in either form, which are normalised again as they are read.
        #[test]
        fn stored_forms_normalise_like_the_raw_text(text in "(=\"|b')?['=\" 01.,abвKКжΔ\u{200e}–-]{0,6}[\"']?") {
            let (id, key) = (normalise_plate(&text), normalise_label(&text));
            assert_eq!([normalise_plate(&id), normalise_plate(&fold_plate(&text))], [id.clone(), id]);
            assert_eq!([normalise_label(&key), normalise_label(&fold_label(&text))], [key.clone(), key]);
        }
    }
}
