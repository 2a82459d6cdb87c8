//! Finds the known names that are nearest to a mistyped one.

use std::collections::BTreeSet;

use crate::spelling::normalise_label;

const MAX_SUGGESTIONS: usize = 5;

/// Returns the number of insertions, deletions, substitutions and swaps of adjacent characters from `a` to `b`
/// (the optimal string alignment distance).
pub fn compute_edit_distance(a: &[char], b: &[char]) -> usize {
    // The rows of the distance matrix for the last three prefixes of `a`, oldest first.
    let mut rows = [(); 3].map(|()| Vec::from_iter(0..=b.len()));
    for (i, &a_char) in a.iter().enumerate() {
        rows.rotate_left(1);
        let [before_previous, previous, current] = &mut rows;
        current[0] = i + 1;
        for (j, &b_char) in b.iter().enumerate() {
            let substitution = previous[j] + usize::from(a_char != b_char);
            current[j + 1] = substitution.min(previous[j + 1] + 1).min(current[j] + 1);
            if i > 0 && j > 0 && a_char == b[j - 1] && a[i - 1] == b_char {
                current[j + 1] = current[j + 1].min(before_previous[j - 1] + 1);
            }
        }
    }
    rows[2][b.len()]
}

/// Returns the clause of an error message that follows an `unknown` checkpoint name: the `known_names` that
/// contain it or are the fewest edits away.
pub fn suggest_checkpoints<'a>(unknown: &str, known_names: impl IntoIterator<Item = &'a str>) -> String {
    let unknown_key = normalise_label(unknown);
    let unknown_chars = Vec::from_iter(unknown_key.chars());
    let rank_name = |name: &'a str| {
        let key = normalise_label(name);
        (
            !key.contains(&unknown_key),
            compute_edit_distance(&unknown_chars, &Vec::from_iter(key.chars())),
            name,
        )
    };
    let ranked_names = BTreeSet::from_iter(known_names.into_iter().map(rank_name));
    match Vec::from_iter(ranked_names.iter().take(MAX_SUGGESTIONS).map(|(.., name)| format!("\"{name}\""))) {
        names if names.is_empty() => "the sites have no checkpoints; select fixes with --area".into(),
        names => format!("the nearest names are {}", names.join(", ")),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn compute_distance_recursively(a: &[char], b: &[char]) -> usize {
        let ([a_first, a_rest @ ..], [b_first, b_rest @ ..]) = (a, b) else { return a.len() + b.len() };
        let is_swap = a_rest.first() == Some(b_first) && b_rest.first() == Some(a_first);
        let swap = if is_swap { 1 + compute_distance_recursively(&a[2..], &b[2..]) } else { usize::MAX };
        swap.min(usize::from(a_first != b_first) + compute_distance_recursively(a_rest, b_rest))
            .min(1 + compute_distance_recursively(a_rest, b))
            .min(1 + compute_distance_recursively(a, b_rest))
    }

    proptest! {
        #![proptest_config(crate::testing::make_seeded_config())]

        #[test]
        fn edit_distance_matches_recursive_definition(a in "[abc]{0,5}", b in "[abc]{0,5}") {
            let [a, b] = [a, b].map(|text| Vec::from_iter(text.chars()));
            prop_assert_eq!(compute_edit_distance(&a, &b), compute_distance_recursively(&a, &b));
        }
    }

    #[test]
    fn names_that_contain_the_unknown_name_come_first() {
        let suggestion = suggest_checkpoints("north", ["South", "Dock", "North gate 2"]);
        assert_eq!(suggestion, r#"the nearest names are "North gate 2", "South", "Dock""#);
    }
}
