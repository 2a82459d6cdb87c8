//! Parses the flags with which a source marks its own rows as invalid.

use super::values::{normalize_optional, parse_text};
use crate::schema::names::{is_listed, normalize_name};

const TRUE_WORDS: &str =
    "1 TRUE T YES Y X ON WAHR JA VRAI OUI VERDADERO VERDADEIRO VERO SI SÍ SIM ИСТИНА ДА 是";
const FALSE_WORDS: &str = "0 FALSE F NO N V FALSCH NEIN FAUX NON FALSO NÃO ЛОЖЬ НЕТ 否";

/// Words that state validity whatever the name of their column.
const VALID_WORDS: &str = "VALID GÜLTIG VALIDE 有效 已定位";
const INVALID_WORDS: &str = "INVALID NOTVALID VOID OUTLIER NOFIX NOTFIXED UNFIXED FIXNOTAVAILABLE NOGPS NOSIGNAL \
                             UNGÜLTIG INVALIDE INVÁLIDO 无效 無效 未定位 不定位 无效定位";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FlagKind {
    Validity,
    /// A true value marks the row as invalid.
    Negated,
    /// The fix of a receiver, for which `none` is a value and not a null marker.
    Fix,
}

impl FlagKind {
    pub fn from_name(name: &str) -> Self {
        let normalized = normalize_name(name);
        let has_any = |words: &[&str]| words.iter().any(|word| normalized.contains(word));
        if has_any(&["INVALID", "NOTVALID", "OUTLIER", "NOFIX", "无效"]) {
            Self::Negated
        } else if has_any(&["FIX", "STATUS", "STATE"]) && !has_any(&["VALID"]) {
            Self::Fix
        } else {
            Self::Validity
        }
    }

    pub fn is_invalid(self, cell: &[u8]) -> bool {
        let Ok(text) = parse_text(cell) else { return false };
        if text.eq_ignore_ascii_case("none") {
            return self == Self::Fix;
        }
        let value = normalize_optional(text);
        // Names are compared without punctuation, which numbers other than the -1 of Access need.
        let is_among = |words| !value.contains(['.', ',']) && is_listed(value, words);
        is_among(if self == Self::Negated { TRUE_WORDS } else { FALSE_WORDS }) || is_among(INVALID_WORDS)
    }
}

pub fn is_status_word(text: &str) -> bool {
    is_listed(text, VALID_WORDS) || is_listed(text, INVALID_WORDS)
}
