//! Finds the pairs of a site's ids that differ in one confusable character.

use std::cmp::Reverse;
use std::hash::{BuildHasher, Hasher};
use std::str::FromStr;

use foldhash::quality::FixedState;
use serde::{Deserialize, Serialize};

use myrmex_model::vehicle::{Plate, Pseudonym, normalise_plate};

/// A vehicle's correct plate is assumed to be read at least this many times as often as any one misread of
/// it.
const MIN_FREQUENCY_RATIO: u32 = 2;

/// An id with at least this many passes is a real vehicle, unless a confusable id has far more.
const MIN_ESTABLISHED_PASSES: u32 = 3;

/// A site's ids are sequential if more than one in this many established ids has a similarly frequent
/// confusable id.
const SEQUENTIAL_ID_RATIO: usize = 20;
const MIN_SEQUENTIAL_PAIRS: usize = 5;

/// The maximum number of ids of one skeleton that an id is compared with. More than this implies sequential
/// ids.
const MAX_COMPARED_IDS: usize = 256;

/// Disjoint sets of characters that a camera confuses, parsed from `--look-alikes`.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct ConfusableSets {
    sets: String,
    /// Sorted pairs of a character and the first character of its set.
    representatives: Vec<(char, char)>,
}

impl FromStr for ConfusableSets {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut representatives = Vec::new();
        for set in normalise_plate(text).split(',').filter(|_| !text.eq_ignore_ascii_case("none")) {
            match set.chars().collect::<Vec<_>>()[..] {
                [first, _, ..] => representatives.extend(set.chars().map(|character| (character, first))),
                _ => return Err("give sets of two or more characters, such as 0OD,8B, or none".into()),
            }
        }
        representatives.sort_unstable();
        match representatives.windows(2).find(|pair| pair[0].0 == pair[1].0) {
            Some(pair) => Err(format!("{} is given twice: join its sets into one", pair[0].0)),
            None => Ok(Self { sets: text.into(), representatives }),
        }
    }
}

impl TryFrom<String> for ConfusableSets {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<ConfusableSets> for String {
    fn from(confusables: ConfusableSets) -> Self {
        confusables.sets
    }
}

/// A plate string as one site read it, before normalization.
#[derive(Clone, Copy)]
pub struct RawPlate<'a> {
    pub index: u32,
    pub plate: &'a Plate,
    pub pass_count: u32,
}

/// All raw plates that normalize to one id.
#[derive(Clone, Copy)]
pub struct NormalizedPlate<'a> {
    pub raw_plates: &'a [RawPlate<'a>],
    pub pass_count: u32,
}

impl NormalizedPlate<'_> {
    pub fn get_vehicle(&self) -> Pseudonym {
        self.raw_plates[0].plate.vehicle
    }

    pub fn get_text(&self) -> String {
        normalise_plate(&self.raw_plates[0].plate.read)
    }
}

/// The confusable ids of one site.
#[derive(Default)]
pub struct ConfusablePairs<'a> {
    /// Pairs of a rare id and its most frequent confusable id. Empty if the site's ids are sequential.
    pub candidates: Vec<[NormalizedPlate<'a>; 2]>,
    /// Ids that are confusable with another established id, whose misreads may therefore be attributed to
    /// them.
    pub ambiguous_vehicles: Vec<Pseudonym>,
    pub has_sequential_ids: bool,
}

impl ConfusableSets {
    pub fn is_empty(&self) -> bool {
        self.representatives.is_empty()
    }

    pub fn get_representative(&self, character: char) -> char {
        self.representatives
            .binary_search_by_key(&character, |entry| entry.0)
            .map_or(character, |index| self.representatives[index].1)
    }

    fn are_confusable(&self, a: &str, b: &str) -> bool {
        let mut differences = a.chars().zip(b.chars()).filter(|(a, b)| a != b);
        differences.next().is_some_and(|(a, b)| self.get_representative(a) == self.get_representative(b))
            && differences.next().is_none()
            && a.chars().count() == b.chars().count()
    }

    /// Finds the confusable pairs, and reorders `raw_plates`. Only ids with the same skeleton (the text with
    /// each character replaced by the first of its set) need to be compared.
    pub fn find_pairs<'a>(&self, raw_plates: &'a mut Vec<RawPlate<'a>>) -> ConfusablePairs<'a> {
        let ascii: [char; 128] = std::array::from_fn(|byte| self.get_representative(char::from(byte as u8)));
        let hash_skeleton = |raw_plate: &RawPlate<'_>| {
            let mut hasher = FixedState::default().build_hasher();
            for character in normalise_plate(&raw_plate.plate.read).chars() {
                hasher.write_u32(
                    ascii
                        .get(character as usize)
                        .copied()
                        .unwrap_or_else(|| self.get_representative(character))
                        .into(),
                );
            }
            hasher.finish()
        };
        let mut keyed: Vec<_> = raw_plates
            .iter()
            .map(|raw_plate| ((hash_skeleton(raw_plate), raw_plate.plate.vehicle), *raw_plate))
            .collect();
        keyed.sort_unstable_by_key(|(key, _)| *key);
        *raw_plates = keyed.iter().map(|(_, raw_plate)| *raw_plate).collect();

        let mut pairs = ConfusablePairs::default();
        let mut established_count = 0;
        let mut ambiguous_count = 0;
        let mut remaining = &raw_plates[..];
        let mut ids = Vec::new();
        for skeleton_group in keyed.chunk_by(|a, b| a.0.0 == b.0.0) {
            ids.clear();
            for run in skeleton_group.chunk_by(|a, b| a.0 == b.0) {
                let raw_plates = remaining.split_off(..run.len()).unwrap_or_default();
                let id = NormalizedPlate {
                    raw_plates,
                    pass_count: raw_plates
                        .iter()
                        .fold(0, |sum, raw_plate| raw_plate.pass_count.saturating_add(sum)),
                };
                ids.push((id, if skeleton_group.len() > 1 { id.get_text() } else { String::new() }));
            }
            ids.sort_by_key(|(id, _)| Reverse(id.pass_count));
            for (index, (id, text)) in ids.iter().enumerate() {
                let mut confusable = ids[..index]
                    .iter()
                    .take(MAX_COMPARED_IDS)
                    .filter(|(_, other)| self.are_confusable(text, other));
                match confusable.next() {
                    Some((known, _)) if known.pass_count / MIN_FREQUENCY_RATIO >= id.pass_count => {
                        pairs.candidates.push([*id, *known])
                    }
                    counterpart if id.pass_count >= MIN_ESTABLISHED_PASSES => {
                        established_count += 1;
                        ambiguous_count += usize::from(counterpart.is_some());
                        pairs.ambiguous_vehicles.extend(
                            counterpart
                                .into_iter()
                                .flat_map(|(counterpart, _)| [id.get_vehicle(), counterpart.get_vehicle()]),
                        );
                    }
                    _ => {}
                }
            }
        }
        pairs.has_sequential_ids = ambiguous_count >= MIN_SEQUENTIAL_PAIRS
            && SEQUENTIAL_ID_RATIO * ambiguous_count > established_count;
        if pairs.has_sequential_ids {
            pairs.candidates.clear();
        }
        pairs
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;

    use super::*;
    use myrmex_model::vehicle::PseudonymKey;

    proptest! {
        #![proptest_config(myrmex_model::testing::make_seeded_config())]

        #[test]
        fn candidates_match_exhaustive_comparison(
            ids in prop::collection::btree_map(prop::collection::vec(prop::sample::select(vec!['0', 'D', 'Q', '8', 'B', '3']), 2..4), 1..4u32, 0..12),
        ) {
            let confusables: ConfusableSets = "0dq,8B".parse().unwrap();
            let ids: Vec<(String, u32)> = ids.into_iter().map(|(text, pass_count)| (text.into_iter().collect(), pass_count)).collect();
            let plates: Vec<Plate> = ids.iter().map(|(text, _)| PseudonymKey::new([0; 32]).pseudonymise_plate(text)).collect();
            let build_raw_plate = |index: usize| RawPlate { index: index as u32, plate: &plates[index], pass_count: ids[index].1 };
            let mut raw_plates = (0..ids.len()).map(build_raw_plate).collect();
            let actual = confusables.find_pairs(&mut raw_plates).candidates;

            let list_substitutions = |text: &str| {
                let substitute = |index: usize, set: &'static str| set.chars().filter(move |_| set.contains(&text[index..=index])).map(move |character| format!("{}{character}{}", &text[..index], &text[index + 1..])).collect::<Vec<_>>();
                (0..text.len()).flat_map(|index| [substitute(index, "0DQ"), substitute(index, "8B")]).flatten().collect::<Vec<_>>()
            };
            let expected = ids.iter().filter(|(text, pass_count)| ids.iter().any(|(other, other_pass_count)| *other_pass_count >= 2 * pass_count && list_substitutions(text).contains(other)));
            let actual: BTreeSet<String> = actual.iter().map(|[read, _]| read.get_text()).collect();
            prop_assert_eq!(actual, expected.map(|(text, _)| text.clone()).collect());
        }
    }

    #[test]
    fn invalid_sets_are_rejected() {
        assert!("0O,8".parse::<ConfusableSets>().unwrap_err().contains("two or more"));
        assert!("0O,OD".parse::<ConfusableSets>().unwrap_err().contains("O is given twice"));
        assert!("None".parse::<ConfusableSets>().unwrap().is_empty());
    }
}
