//! Lookup in lists of intervals.

use std::ops::Range;

/// Returns the index of the interval that contains `value`. `intervals` must be sorted and disjoint.
#[inline]
pub fn find_containing_interval<T: Ord>(intervals: &[Range<T>], value: T) -> Option<usize> {
    let index = intervals.partition_point(|interval| interval.end <= value);
    intervals.get(index).is_some_and(|interval| interval.start <= value).then_some(index)
}
