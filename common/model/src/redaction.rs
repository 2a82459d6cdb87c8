//! Finds and masks the ids and pseudonyms of erased vehicles in text.

use std::collections::BTreeSet;
use std::ops::Range;

use crate::vehicle::{Pseudonym, normalise_plate};

/// The length of a pseudonym as text.
pub const PSEUDONYM_BYTES: usize = 17;

/// The maximum number of words over which one id is recognized, as in `B AB 123`.
const MAX_ID_WORDS: usize = 6;

/// Iterates over the pseudonyms in `text`, with their byte offsets.
pub fn find_pseudonyms(text: &[u8]) -> impl Iterator<Item = (usize, Pseudonym)> {
    let windows = text.windows(PSEUDONYM_BYTES).enumerate();
    windows
        .filter(|(_, window)| matches!(window[0], b'v' | b'V'))
        .filter_map(|(offset, window)| Some((offset, str::from_utf8(window).ok()?.parse().ok()?)))
}

#[derive(Clone, Default)]
pub struct Redactor {
    /// Normalized.
    ids: BTreeSet<String>,
    pseudonyms: BTreeSet<Pseudonym>,
}

impl Redactor {
    pub fn new(raw_ids: &[String], pseudonyms: impl IntoIterator<Item = Pseudonym>) -> Self {
        Self {
            ids: raw_ids.iter().map(|raw_id| normalise_plate(raw_id)).collect(),
            pseudonyms: pseudonyms.into_iter().collect(),
        }
    }

    pub fn has_pseudonym(&self, text: &[u8]) -> bool {
        find_pseudonyms(text).any(|(_, pseudonym)| self.pseudonyms.contains(&pseudonym))
    }

    /// Whether `text` has a pseudonym, or whole words that spell an id.
    pub fn has_match(&self, text: &str) -> bool {
        !self.find_ranges(text).is_empty()
    }

    /// Returns `text` with an asterisk for each byte of a match, so its length in bytes stays the same.
    pub fn mask_text(&self, text: &str) -> String {
        let mut masked = text.as_bytes().to_vec();
        self.find_ranges(text).into_iter().for_each(|range| masked[range].fill(b'*'));
        String::from_utf8_lossy(&masked).into_owned()
    }

    fn find_ranges(&self, text: &str) -> Vec<Range<usize>> {
        let pseudonyms = find_pseudonyms(text.as_bytes())
            .filter(|(_, pseudonym)| self.pseudonyms.contains(pseudonym))
            .map(|(offset, _)| offset..offset + PSEUDONYM_BYTES);
        let words = split_words(text);
        let phrases = words.iter().enumerate().flat_map(|(index, first)| {
            words[index..].iter().take(MAX_ID_WORDS).map(|last| first.start..last.end)
        });
        let candidates = phrases.chain(std::iter::once(0..text.len()));
        let ids = candidates.filter(|range| self.ids.contains(&normalise_plate(&text[range.clone()])));
        pseudonyms.chain(ids).collect()
    }
}

/// Returns the runs of ASCII letters and digits, and each other letter or digit alone, because some scripts
/// have no spaces.
fn split_words(text: &str) -> Vec<Range<usize>> {
    let mut words: Vec<Range<usize>> = Vec::new();
    let mut is_in_ascii_word = false;
    for (offset, character) in text.char_indices() {
        let end = offset + character.len_utf8();
        match words.last_mut() {
            Some(word) if is_in_ascii_word && character.is_ascii_alphanumeric() => word.end = end,
            _ if character.is_alphanumeric() => words.push(offset..end),
            _ => {}
        }
        is_in_ascii_word = character.is_ascii_alphanumeric();
    }
    words
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_ids_and_listed_pseudonyms_are_masked() {
        let redactor = Redactor::new(&["B-AB123".into(), "苏A1".into()], [Pseudonym(7)]);
        assert_eq!(redactor.mask_text("theft of b-ab 123, not B-AB1234"), "theft of ********, not B-AB1234");
        assert_eq!(redactor.mask_text("车辆苏A·1被盗"), "车辆*******被盗");
        assert_eq!(
            redactor.mask_text("v0000000000000007 v0000000000000008"),
            "***************** v0000000000000008"
        );
    }
}
