//! Converts whitespace-separated columns to tab-separated ones.

/// Replaces the whitespace between cells with one tab. Preserves spaces within quotes and, if `joins_times`
/// is set, within timestamps such as `2024-03-04 8:05:00 PM`.
pub fn convert_to_tabs(text: &[u8], joins_times: bool) -> Vec<u8> {
    if !joins_times && has_single_spaces(text) {
        return text.iter().map(|&byte| if byte == b' ' { b'\t' } else { byte }).collect();
    }
    let mut output = Vec::with_capacity(text.len());
    let mut is_quoted = false;
    let mut is_after_gap = false;
    for (index, &byte) in text.iter().enumerate() {
        match byte {
            b'\n' | b'\r' => {
                is_quoted = false;
                is_after_gap = false;
            }
            b' ' | b'\t' if !is_quoted => {
                is_after_gap = output.last().is_some_and(|last| !b"\n\r".contains(last));
                continue;
            }
            _ => is_quoted ^= byte == b'"',
        }
        if std::mem::take(&mut is_after_gap) {
            output.push(if joins_times && continues_time(&output, &text[index..]) { b' ' } else { b'\t' });
        }
        output.push(byte);
    }
    output
}

/// Whether unquoted cells are separated by single spaces, the common case. Branchless, so that it vectorizes.
fn has_single_spaces(text: &[u8]) -> bool {
    let is_irregular = |a: u8, b: u8| (a == b' ') & (b <= b' ') | (a <= b' ') & (b == b' ');
    let pairs = text.iter().zip(text.get(1..).unwrap_or_default());
    !(text.starts_with(b" ") || text.ends_with(b" "))
        && memchr::memchr2(b'"', b'\t', text).is_none()
        && !pairs.fold(false, |any, (&a, &b)| any | is_irregular(a, b))
}

fn continues_time(prefix: &[u8], suffix: &[u8]) -> bool {
    match (prefix, suffix) {
        (_, [b'0'..=b'9', b':', ..] | [b'0'..=b'9', b'0'..=b'9', b':', ..]) => {
            prefix.last().is_some_and(u8::is_ascii_digit)
        }
        ([.., b':', _, _], [b'A' | b'P', b'M', rest @ ..]) => {
            rest.first().is_none_or(u8::is_ascii_whitespace)
        }
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn whitespace_separates_cells_except_in_quotes_and_timestamps() {
        let text = b"  7   3/4/2024 8:05 PM \"Gate 1\" \r\n8 \t x\n";
        assert_eq!(convert_to_tabs(text, true), b"7\t3/4/2024 8:05 PM\t\"Gate 1\"\r\n8\tx\n");
        assert_eq!(convert_to_tabs(b"a b \n c d", false), b"a\tb\nc\td");
        assert_eq!(convert_to_tabs(b"2024-03-04 08:05", false), b"2024-03-04\t08:05");
    }
}
