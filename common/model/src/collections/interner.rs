//! Dense indexes for hashable keys.

use std::hash::Hash;

use foldhash::fast::RandomState;
use indexmap::IndexMap;

/// Assigns consecutive `u32` indexes to keys, in order of first appearance. Each key may carry a value.
#[derive(Clone, Debug)]
pub struct Interner<K, V = ()>(IndexMap<K, V, RandomState>);

impl<K, V> Default for Interner<K, V> {
    fn default() -> Self {
        Self(IndexMap::default())
    }
}

impl<K: Hash + Eq> Interner<K> {
    /// Returns the index of `key`, which is inserted if it is new.
    #[inline]
    pub fn intern(&mut self, key: K) -> u32 {
        self.intern_with(key, || ()).0
    }
}

impl<K: Hash + Eq, V> Interner<K, V> {
    /// Returns the index and value of `key`. Calls `create_value` only if `key` is new.
    #[inline]
    pub fn intern_with(&mut self, key: K, create_value: impl FnOnce() -> V) -> (u32, &mut V) {
        let entry = self.0.entry(key);
        (entry.index() as u32, entry.or_insert_with(create_value))
    }

    #[inline]
    pub fn get_index(&self, key: &K) -> Option<u32> {
        self.0.get_index_of(key).map(|index| index as u32)
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Iterates over the keys in index order.
    pub fn keys(&self) -> impl Iterator<Item = &K> {
        self.0.keys()
    }

    /// Returns the keys in index order.
    pub fn into_keys(self) -> Vec<K> {
        self.0.into_keys().collect()
    }

    /// Returns the values in index order.
    pub fn into_values(self) -> Vec<V> {
        self.0.into_values().collect()
    }
}

/// Iterates in index order.
impl<K, V> IntoIterator for Interner<K, V> {
    type Item = (K, V);
    type IntoIter = indexmap::map::IntoIter<K, V>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}

impl<K: Hash + Eq> FromIterator<K> for Interner<K> {
    fn from_iter<I: IntoIterator<Item = K>>(keys: I) -> Self {
        Self(keys.into_iter().map(|key| (key, ())).collect())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::make_seeded_config;

    proptest! {
        #![proptest_config(make_seeded_config())]

        #[test]
        fn indexes_and_values_match_linear_search(entries in prop::collection::vec((0..12u8, 0..99u8), 0..40)) {
            let mut interner = Interner::default();
            let mut expected: Vec<(u8, u8)> = Vec::new();
            for (key, value) in entries {
                let known_index = expected.iter().position(|entry| entry.0 == key);
                prop_assert_eq!(interner.get_index(&key), known_index.map(|index| index as u32));
                let index = known_index.unwrap_or(expected.len());
                expected.extend(known_index.is_none().then_some((key, value)));
                prop_assert_eq!(interner.intern_with(key, || value), (index as u32, &mut expected[index].1));
            }
            prop_assert_eq!(Vec::from_iter(interner), expected);
        }
    }
}
