//! A rank index: finds the index of an integer in a sorted list without accessing the list.
//!
//! It stores each word of bits beside its rank, so that a lookup reads one cache line. `FixedBitSet` has no
//! constant-time rank.

/// A bitmap over the range of the list is small enough to stay in the CPU cache, whereas a binary search
/// misses the cache at every step.
pub enum RankIndex {
    /// For each run of 64 integers from `first` on: a membership bitmap and the number of preceding members.
    Bitmap {
        first: i128,
        words: Vec<(u64, u32)>,
    },
    Sparse(Vec<i128>),
}

impl RankIndex {
    /// `numbers` must be ascending.
    pub fn new(numbers: impl DoubleEndedIterator<Item = i128> + ExactSizeIterator + Clone) -> Self {
        let [first, last] =
            [numbers.clone().next(), numbers.clone().next_back()].map(Option::unwrap_or_default);
        let word_count = (last - first) / 64 + 1;
        if word_count > numbers.len() as i128 {
            return Self::Sparse(numbers.collect());
        }
        let mut words = vec![(0, 0); word_count as usize];
        for (number, index) in numbers.zip(0..) {
            let offset = (number - first) as usize;
            let (bits, rank) = &mut words[offset / 64];
            *rank = if *bits == 0 { index } else { *rank };
            *bits |= 1 << (offset % 64);
        }
        Self::Bitmap { first, words }
    }

    #[inline]
    pub fn find_index(&self, number: i128) -> Option<usize> {
        match self {
            Self::Bitmap { first, words } => {
                let offset = usize::try_from(number - first).ok()?;
                let &(bits, rank) = words.get(offset / 64)?;
                let bit = 1 << (offset % 64);
                (bits & bit != 0).then(|| (rank + (bits & (bit - 1)).count_ones()) as usize)
            }
            Self::Sparse(numbers) => numbers.binary_search(&number).ok(),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(myrmex_model::testing::make_seeded_config())]

        #[test]
        fn find_index_matches_linear_search(numbers in prop::collection::btree_set(-300..300i128, 0..20)) {
            let rank_index = RankIndex::new(numbers.iter().copied());
            for number in -400..400 {
                prop_assert_eq!(rank_index.find_index(number), numbers.iter().position(|&member| member == number));
            }
        }
    }
}
