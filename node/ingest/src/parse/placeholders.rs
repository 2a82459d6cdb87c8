//! Recognises placeholder ids, which mean "plate not read". Each would otherwise be mined as one vehicle that
//! appears everywhere.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use myrmex_model::vehicle::normalise_plate;
use myrmex_storage::Manifest;

use super::rejects::RejectReason;
use crate::options::IngestOptions;
use crate::source::discovery::Sources;

/// Without spaces and punctuation.
const PLACEHOLDER_WORDS: &str = "\
    UNKNOWN UNREAD UNREADABLE UNRECOGNIZED UNRECOGNISED UNLICENSED UNLICENCED UNIDENTIFIED UNDETECTED UNDEFINED \
    UNPLATED UNKNOWNPLATE UNKNOWNVEHICLE NOPLATE NOPLATES NOPLATEFOUND NOPLATEDETECTED NOPLATEREAD PLATENOTFOUND \
    NOLICENSE NOLICENCE NOLICENSEPLATE NOLICENCEPLATE NONUMBER NONUMBERPLATE NOVRM NOLPR NOREAD NOTAG NODATA \
    NORESULT NOMATCH NOTREAD NOTFOUND NOTDETECTED NOTRECOGNIZED NOTRECOGNISED NOTAVAILABLE ILLEGIBLE OBSCURED \
    NOTVISIBLE BLANKPLATE FALSE NONE NULL NA NAN \
    UNBEKANNT KEINKENNZEICHEN OHNEKENNZEICHEN NICHTERKANNT INCONNU SANSPLAQUE DESCONOCIDO SINPLACA SINMATRICULA \
    SINMATRÍCULA DESCONHECIDO SEMPLACA SCONOSCIUTO SENZATARGA ONBEKEND GEENKENTEKEN PLAKASIZ \
    БЕЗНОМЕРА НЕТНОМЕРА НЕРАСПОЗНАН НЕРАСПОЗНАНО НЕИЗВЕСТНО \
    无 無 空 车牌 不明 미인식 인식불가";

/// Chinese phrases, which vendors extend in many ways. No plate contains one.
const PLACEHOLDER_PHRASES: &str = "无牌 无车牌 无号牌 未识别 未知 无法识别 不能识别 识别失败 未检测 未上牌 未悬挂 \
                                   無牌 無車牌 未識別 未辨識 無法識別 無法辨識";

/// The default plate of Chinese toll systems, to which they may append a colour code.
const DEFAULT_TOLL_PLATE: &str = "默A00000";

/// Sets of normalised ids.
pub struct Placeholders {
    user_defined: BTreeSet<String>,
    pub detected_ids: BTreeSet<String>,
    /// Ids that are never placeholders, from `--keep`.
    pub allowed_ids: BTreeSet<String>,
}

impl Placeholders {
    pub fn new(sources: &Sources, manifest: &Manifest) -> Self {
        let collect_ids = |list: fn(&IngestOptions) -> &Vec<String>| {
            sources.iter_options().flat_map(list).map(|id| normalise_plate(id)).collect()
        };
        Self {
            user_defined: collect_ids(|options| &options.placeholder),
            detected_ids: manifest.placeholders.keys().cloned().collect(),
            allowed_ids: collect_ids(|options| &options.keep),
        }
    }

    pub fn get_reject_reason(&self, vehicle: &str) -> Option<RejectReason> {
        if self.allowed_ids.contains(vehicle) {
            None
        } else if self.user_defined.contains(vehicle) || matches_placeholder_pattern(vehicle) {
            Some(RejectReason::Placeholder)
        } else {
            self.detected_ids.contains(vehicle).then_some(RejectReason::DetectedPlaceholder)
        }
    }
}

fn matches_placeholder_pattern(vehicle: &str) -> bool {
    let letters = || vehicle.chars().filter(|c| c.is_alphanumeric());
    let is_all = |filler: char| letters().all(|c| c == filler) && letters().count() >= 5;
    let is_word = || {
        static WORDS: LazyLock<BTreeSet<String>> =
            LazyLock::new(|| PLACEHOLDER_WORDS.split_whitespace().map(normalise_plate).collect());
        WORDS.contains(&letters().collect::<String>())
            || PLACEHOLDER_PHRASES.split_whitespace().any(|phrase| vehicle.contains(phrase))
    };
    // Fast path: most plates contain a non-zero digit.
    vehicle.starts_with(DEFAULT_TOLL_PLATE)
        || (!vehicle.contains(|c| matches!(c, '1'..='9'))
            && (letters().next().is_none() || is_all('0') || is_all('X') || is_word()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn placeholder_pattern_matches_words_and_fillers_but_not_short_numbers() {
        for id in ["UNKNOWN", "无车牌", "000000", "00-00-00", "N/A", "NO_PLATE", "???", "-", "XXXXXXX"] {
            assert!(matches_placeholder_pattern(id), "{id}");
        }
        for id in [
            "Unlicensed",
            "not-read",
            "默A00000",
            "默A00000_9",
            "无牌照",
            "车牌未识别",
            "нет номера",
            "'NULL",
        ] {
            assert!(matches_placeholder_pattern(&normalise_plate(id)), "{id}");
        }
        for id in ["0", "000", "000001", "S032V0", "XX", "NANA", "苏A00000"] {
            assert!(!matches_placeholder_pattern(id), "{id}");
        }
    }
}
