//! What a column name says apart from its role: a unit, a reference system or the end of a trip.

use myrmex_model::record::normalise_label;
use percent_encoding::percent_decode_str;

/// Words for the start and for the end of a trip. A word comes before its own prefixes.
const TRIP_END_WORDS: [&str; 2] = [
    "ENTRY ENTRANCE STARTED START BEGIN ORIGIN FROM DEPARTURE BOARDING BOARD PICKUP RENTAL TAPIN TAPON CHECKIN IN ON \
     ENTER EN FIRST UPSTREAM 1 A 入口 进站 上车 借车 开始 起点",
    "EXIT ENDED END STOP FINISH DESTINATION DEST TO ARRIVAL ALIGHTING ALIGHT DROPOFF RETURN TAPOUT TAPOFF CHECKOUT OUT OFF \
     EX SECOND DOWNSTREAM 2 B 出口 出站 下车 还车 结束 终点",
];

/// Words that name a reference system other than WGS 84, each with its value for `--crs`.
const REFERENCE_SYSTEM_WORDS: [(&str, &str); 4] = [
    ("GCJ02 GCJ AMAP GAODE 高德 火星 国测局", "gcj02"),
    ("BD09LL BD09 BAIDU BD 百度", "bd09"),
    ("MERCATOR", "EPSG:3857"),
    ("NAD27 ED50 OSGB36 BJ54 XIAN80 北京54 西安80", "with its PROJ string"),
];

const DEGREE_DIVISORS: [(&str, f64); 3] = [("E7", 1e7), ("E6", 1e6), ("E5", 1e5)];

/// Normalizes a column name by removing case, whitespace and punctuation.
pub fn normalize_name(name: &str) -> String {
    let mut normalized = if name.is_ascii() { name.to_ascii_uppercase() } else { normalise_label(name) };
    normalized.retain(char::is_alphanumeric);
    normalized
}

/// Whether `name` is one of the space-separated, normalized `words`.
pub fn is_listed(name: &str, words: &str) -> bool {
    let normalized = normalize_name(name);
    words.split_whitespace().any(|word| word == normalized)
}

/// Returns `name` without its bracketed unit, or `None` if it has none.
pub fn strip_unit(name: &str) -> Option<&str> {
    name.split_once(['(', '[', '（']).map(|(stem, _)| stem)
}

/// Returns `a.b.c`, `b.c` and `c`.
pub fn list_suffixes(name: &str) -> impl Iterator<Item = &str> {
    let stem = strip_unit(name).unwrap_or(name);
    // A limit keeps a line of prose, which is a candidate header too, from taking quadratic time.
    [name].into_iter().chain(stem.match_indices('.').take(8).map(move |(index, _)| &name[index + 1..]))
}

fn strip_affix<'a>(normalized: &'a str, word: &str) -> Option<&'a str> {
    normalized.strip_prefix(word).or_else(|| normalized.strip_suffix(word))
}

/// Returns each reading of `normalized` as the end of a trip (0 or 1), its word and the rest of the name.
pub fn split_trip_end(normalized: &str) -> impl Iterator<Item = (usize, &'static str, &str)> {
    TRIP_END_WORDS.iter().enumerate().flat_map(move |(end, words)| {
        words.split(' ').filter_map(move |word| Some((end, word, strip_affix(normalized, word)?)))
    })
}

/// Returns each reading of `normalized` without a scale or a reference system, as in `latitudeE7`.
pub fn strip_coordinate_qualifier(normalized: &str) -> impl Iterator<Item = &str> {
    let systems = REFERENCE_SYSTEM_WORDS.iter().flat_map(|(words, _)| words.split(' '));
    let words = systems.chain(["WGS84", "WGS"]).chain(DEGREE_DIVISORS.map(|(word, _)| word));
    words.filter_map(move |word| strip_affix(normalized, word))
}

/// Returns each reading of `normalized` without a word for a hemisphere, as in `lng_dir`.
pub fn strip_hemisphere_word(normalized: &str) -> impl Iterator<Item = &str> {
    let words = ["NS", "EW", "DIR", "DIRECTION", "HEM", "HEMI", "HEMISPHERE", "REF", "IND", "INDICATOR"];
    words.into_iter().filter_map(move |word| strip_affix(normalized, word))
}

/// Returns the divisor of scaled integer degrees, if `name` ends in one such as `E7`.
pub fn get_degree_divisor(name: &str) -> Option<f64> {
    let normalized = normalize_name(name);
    DEGREE_DIVISORS.iter().find(|(word, _)| normalized.ends_with(word)).map(|(_, divisor)| *divisor)
}

/// Returns the value for `--crs`, if `name` states a reference system other than WGS 84.
pub fn find_reference_system(name: &str) -> Option<String> {
    let normalized = normalize_name(name);
    if let Some((_, rest)) = normalized.split_once("EPSG").or_else(|| normalized.split_once("SRID")) {
        let code: String = rest.chars().take_while(char::is_ascii_digit).collect();
        return (!code.is_empty() && code != "4326" && code != "0").then(|| format!("EPSG:{code}"));
    }
    // A two-letter word also occurs inside other words.
    let is_stated = |word: &str| {
        if word.len() > 2 { normalized.contains(word) } else { strip_affix(&normalized, word).is_some() }
    };
    let (_, system) = REFERENCE_SYSTEM_WORDS.iter().find(|(words, _)| words.split(' ').any(is_stated))?;
    Some((*system).into())
}

/// Returns the key and value of each Hive partition directory (`key=value/`) in `path`, innermost first.
pub fn parse_partitions(path: &str) -> Vec<(String, String)> {
    let decode =
        |text| percent_decode_str(text).decode_utf8_lossy().replace("__HIVE_DEFAULT_PARTITION__", "");
    let directories = path.rsplit('/').skip(1);
    directories
        .filter_map(|directory| directory.split_once('='))
        .map(|(key, value)| (decode(key), decode(value)))
        .collect()
}
