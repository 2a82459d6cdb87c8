//! Merges of sorted lists, in linear time.

use std::cmp::Ordering;
use std::hint::select_unpredictable;

/// Merges the sorted list `other` into the sorted list `into`.
pub fn merge_sorted<T: Ord>(into: &mut Vec<T>, other: Vec<T>) {
    merge_sorted_by(into, other, T::cmp);
}

/// Like [`merge_sorted`], but retains one of each run of equal items.
pub fn merge_sorted_distinct<T: Ord>(into: &mut Vec<T>, other: Vec<T>) {
    merge_sorted(into, other);
    into.dedup();
}

/// Merges two lists that are sorted by `compare`. Of equal items, those of `into` come first.
pub fn merge_sorted_by<T>(into: &mut Vec<T>, mut other: Vec<T>, compare: impl Fn(&T, &T) -> Ordering) {
    if into.is_empty() {
        *into = other;
        return;
    }
    let is_ordered = into.last().zip(other.first()).is_none_or(|(last, first)| compare(last, first).is_le());
    into.append(&mut other);
    if !is_ordered {
        // The stable sort finds the two runs and merges them in linear time.
        into.sort_by(compare);
    }
}

/// Merges two lists that are strictly ascending by `get_key`, and replaces two items with equal keys by the
/// result of `combine`. `combine` must be cheap and must not panic: it is also evaluated for unequal keys.
#[inline]
pub fn merge_sorted_combining<T: Copy, K: Ord>(
    into: &mut Vec<T>,
    other: Vec<T>,
    get_key: impl Fn(&T) -> K,
    combine: impl Fn(T, T) -> T,
) {
    if into.is_empty() {
        *into = other;
        return;
    }
    let mut merged = Vec::with_capacity(into.len() + other.len());
    let mut left = into.as_slice();
    let mut right = other.as_slice();
    while let (Some(&left_item), Some(&right_item)) = (left.first(), right.first()) {
        // Branchless, because the comparison is unpredictable.
        let ordering = get_key(&left_item).cmp(&get_key(&right_item));
        let smaller = select_unpredictable(ordering.is_lt(), left_item, right_item);
        merged.push(select_unpredictable(ordering.is_eq(), combine(left_item, right_item), smaller));
        left = &left[usize::from(ordering.is_le())..];
        right = &right[usize::from(ordering.is_ge())..];
    }
    merged.extend_from_slice(left);
    merged.extend_from_slice(right);
    *into = merged;
}

#[cfg(test)]
mod tests {
    use proptest::collection::btree_map;
    use proptest::prelude::*;

    use super::*;
    use crate::testing::make_seeded_config;

    proptest! {
        #![proptest_config(make_seeded_config())]

        #[test]
        fn merges_match_sorting_and_a_map(maps in prop::array::uniform2(btree_map(0..20u8, 0..3u32, 0..12))) {
            let [left, right] = maps.clone().map(Vec::from_iter);
            let mut expected = [left.clone(), right.clone()].concat();

            let mut merged = left.clone();
            merge_sorted_by(&mut merged, right.clone(), |a, b| a.0.cmp(&b.0));
            expected.sort_by_key(|item| item.0);
            prop_assert_eq!(&merged, &expected);

            let mut merged = left.clone();
            merge_sorted_distinct(&mut merged, right.clone());
            expected.sort_unstable();
            expected.dedup();
            prop_assert_eq!(merged, expected);

            let [mut sums, added] = maps;
            added.into_iter().for_each(|(key, count)| *sums.entry(key).or_default() += count);
            let mut merged = left;
            merge_sorted_combining(&mut merged, right, |item| item.0, |a, b| (a.0, a.1 + b.1));
            prop_assert_eq!(merged, Vec::from_iter(sums));
        }
    }
}
