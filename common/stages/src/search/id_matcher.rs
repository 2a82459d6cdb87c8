//! Matches a site's ids against the values of `--vehicle`.

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use crate::plates::ConfusableSets;
use myrmex_engine::{Partition, VehicleSelector};
use myrmex_model::Result;
use myrmex_model::spelling::to_latin_homoglyph;
use myrmex_model::suggestions::compute_edit_distance;
use myrmex_model::vehicle::{Plate, Pseudonym, normalise_plate};

pub const WILDCARDS: [char; 2] = ['?', '*'];

/// Near spellings are searched for at most this many values, since each is compared with every id.
pub const MAX_NEAR_VALUE_COUNT: usize = 10;

#[derive(Clone, Serialize, Deserialize)]
pub enum IdValues {
    Plain(Vec<String>),
    /// Encrypted under the sites' key.
    Sealed(Vec<u8>),
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Tolerance {
    Exact,
    LookAlikes,
    /// Look-alike characters, punctuation, or one edit.
    NearSpellings,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct IdQuery {
    pub values: IdValues,
    pub look_alikes: ConfusableSets,
    pub tolerance: Tolerance,
}

/// In order of decreasing certainty.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum MatchKind {
    Exact,
    Wildcard,
    LookAlike,
    OneEdit,
}

impl MatchKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Exact => "exact",
            Self::Wildcard => "wildcard",
            Self::LookAlike => "look-alike",
            Self::OneEdit => "one edit",
        }
    }
}

/// How an id matches, and the index of the value that it matches.
pub type IdMatch = (MatchKind, u32);

/// The maps give the indexes of the values.
pub struct IdMatcher<'a> {
    query: &'a IdQuery,
    ids: HashMap<String, Vec<u32>>,
    skeletons: HashMap<String, Vec<u32>>,
    pseudonyms: HashMap<Pseudonym, Vec<u32>>,
    patterns: Vec<(String, u32)>,
    near_ids: Vec<(Vec<char>, u32)>,
}

impl<'a> IdMatcher<'a> {
    pub fn open_query(query: &'a IdQuery, partition: &Partition<'_>) -> Result<Self> {
        Ok(match &query.values {
            IdValues::Plain(values) => Self::new(query, values),
            IdValues::Sealed(sealed) => Self::new(query, &partition.open_sealed_ids(sealed)?),
        })
    }

    fn new(query: &'a IdQuery, values: &[String]) -> Self {
        let mut matcher = Self {
            query,
            ids: HashMap::default(),
            skeletons: HashMap::default(),
            pseudonyms: HashMap::default(),
            patterns: Vec::new(),
            near_ids: Vec::new(),
        };
        for (value, index) in values.iter().zip(0..) {
            let id = normalise_plate(value);
            if id.contains(WILDCARDS) {
                matcher.patterns.push((id, index));
                continue;
            }
            if let Ok(pseudonym) = value.parse() {
                matcher.pseudonyms.entry(pseudonym).or_default().push(index);
            }
            if query.tolerance != Tolerance::Exact {
                matcher.skeletons.entry(matcher.build_skeleton(&id)).or_default().push(index);
            }
            if query.tolerance == Tolerance::NearSpellings && values.len() <= MAX_NEAR_VALUE_COUNT {
                matcher.near_ids.push((id.chars().collect(), index));
            }
            matcher.ids.entry(id).or_default().push(index);
        }
        matcher
    }

    /// Calls `select` with the fastest selector of the matching vehicles.
    pub fn with_selector<T>(&self, select: impl FnOnce(VehicleSelector<'_>) -> T) -> T {
        if self.query.tolerance == Tolerance::Exact && self.pseudonyms.is_empty() && self.patterns.len() <= 1
        {
            select(VehicleSelector::ById(&|id| {
                self.ids.contains_key(id)
                    || self.patterns.iter().any(|(pattern, _)| match_wildcards(pattern, id, fold_script))
            }))
        } else {
            select(VehicleSelector::ByPlate(&|plate: &Plate| {
                !self.list_matches(plate.vehicle, &plate.read).is_empty()
            }))
        }
    }

    /// Returns the matches of a `vehicle` whose id was read as `raw_id`.
    pub fn list_matches(&self, vehicle: Pseudonym, raw_id: &str) -> Vec<IdMatch> {
        let id = normalise_plate(raw_id);
        let is_tolerant = self.query.tolerance != Tolerance::Exact;
        let mut matches = Vec::new();
        let mut add_matches = |kind, indexes: Option<&Vec<u32>>| {
            matches.extend(indexes.into_iter().flatten().map(|&index| (kind, index)))
        };
        add_matches(MatchKind::Exact, self.ids.get(&id));
        add_matches(MatchKind::Exact, self.pseudonyms.get(&vehicle));
        if is_tolerant {
            add_matches(MatchKind::LookAlike, self.skeletons.get(&self.build_skeleton(&id)));
        }
        for (pattern, index) in &self.patterns {
            if match_wildcards(pattern, &id, fold_script) {
                matches.push((MatchKind::Wildcard, *index));
            } else if is_tolerant
                && match_wildcards(pattern, &id, |character| self.fold_look_alike(character))
            {
                matches.push((MatchKind::LookAlike, *index));
            }
        }
        if !self.near_ids.is_empty() {
            let characters = Vec::from_iter(id.chars());
            let near_ids =
                self.near_ids.iter().filter(|(near_id, _)| is_within_one_edit(near_id, &characters));
            matches.extend(near_ids.map(|&(_, index)| (MatchKind::OneEdit, index)));
        }
        matches
    }

    fn fold_look_alike(&self, character: char) -> char {
        self.query.look_alikes.get_representative(fold_script(character))
    }

    /// Returns the text that `id` shares with its look-alikes.
    fn build_skeleton(&self, id: &str) -> String {
        let keeps_punctuation = self.query.tolerance != Tolerance::NearSpellings;
        let characters = id.chars().filter(|character| keeps_punctuation || character.is_alphanumeric());
        characters.map(|character| self.fold_look_alike(character)).collect()
    }
}

/// The normal form of an id depends on the script of all its letters, some of which a wildcard hides.
fn fold_script(character: char) -> char {
    if character.is_ascii() { character } else { to_latin_homoglyph(character) }
}

fn is_within_one_edit(a: &[char], b: &[char]) -> bool {
    // One edit changes both ends only in a text of at most two characters.
    let is_candidate = a.len() <= 2 || a.first() == b.first() || a.last() == b.last();
    is_candidate && a.len().abs_diff(b.len()) <= 1 && compute_edit_distance(a, b) <= 1
}

/// Whether `pattern` matches all of `id`. Other characters than wildcards are compared after `fold`.
fn match_wildcards(pattern: &str, id: &str, fold: impl Fn(char) -> char) -> bool {
    let (mut pattern, mut id) = (pattern.chars(), id.chars());
    // The pattern after its latest `*`, and the id after the characters that this `*` has consumed.
    let mut backtrack = None;
    loop {
        let expected = pattern.next();
        if expected == Some('*') {
            backtrack = Some((pattern.clone(), id.clone()));
            continue;
        }
        match (expected, id.next()) {
            (None, None) => return true,
            (Some(expected), Some(actual)) if expected == '?' || fold(expected) == fold(actual) => {}
            _ => {
                let Some((pattern_tail, id_tail)) = &mut backtrack else { return false };
                if id_tail.next().is_none() {
                    return false;
                }
                (pattern, id) = (pattern_tail.clone(), id_tail.clone());
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn match_recursively(pattern: &[char], id: &[char]) -> bool {
        match pattern {
            [] => id.is_empty(),
            ['*', tail @ ..] => (0..=id.len()).any(|count| match_recursively(tail, &id[count..])),
            [first, tail @ ..] => {
                id.first().is_some_and(|actual| *first == '?' || first == actual)
                    && match_recursively(tail, &id[1..])
            }
        }
    }

    proptest! {
        #![proptest_config(myrmex_model::testing::make_seeded_config())]

        #[test]
        fn wildcards_match_recursive_definition(pattern in "[A苏?*]{0,6}", ids in prop::collection::vec("[A苏]{0,6}", 8)) {
            for id in ids {
                let expected = match_recursively(&Vec::from_iter(pattern.chars()), &Vec::from_iter(id.chars()));
                prop_assert_eq!(match_wildcards(&pattern, &id, fold_script), expected);
            }
        }

        #[test]
        fn prefilter_keeps_every_id_within_one_edit(a in "[AB]{0,4}", b in "[AB]{0,4}") {
            let [a, b] = [a, b].map(|text| Vec::from_iter(text.chars()));
            prop_assert_eq!(is_within_one_edit(&a, &b), compute_edit_distance(&a, &b) <= 1);
        }
    }

    #[test]
    fn best_match_depends_on_the_tolerance() {
        use MatchKind::*;
        for (value, raw_id, expected) in [
            ("ab 12", "AB12", [Some(Exact); 3]),
            ("?к 1*", "ЖК123", [Some(Wildcard); 3]),
            ("8O", "B0", [None, Some(LookAlike), Some(LookAlike)]),
            ("8*", "B77", [None, Some(LookAlike), Some(LookAlike)]),
            ("AC 12 X", "AC-12-X", [None, None, Some(LookAlike)]),
            ("AC21", "AC12", [None, None, Some(OneEdit)]),
            ("AC34", "AC12", [None; 3]),
        ] {
            let actual =
                [Tolerance::Exact, Tolerance::LookAlikes, Tolerance::NearSpellings].map(|tolerance| {
                    let query = IdQuery {
                        values: IdValues::Plain(Vec::new()),
                        look_alikes: "0O,8B".parse().unwrap(),
                        tolerance,
                    };
                    let matches = IdMatcher::new(&query, &[value.into()]).list_matches(Pseudonym(0), raw_id);
                    matches.into_iter().map(|(kind, _)| kind).min()
                });
            assert_eq!(actual, expected, "{value} and {raw_id}");
        }
    }
}
