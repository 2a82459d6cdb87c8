//! Counts by integer key, which merge in linear time and know how many vehicles are behind each cell.

use rayon::prelude::*;
use serde::{Deserialize, Serialize, Serializer};

use myrmex_engine::meets_min_vehicles;
use myrmex_model::collections::merge_sorted_combining;

/// Counts in ascending order of their keys, which have at most 63 bits. The keys that differ only in their lowest
/// `BIN_BITS` bits form a *cell*, which is suppressed as a whole.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(from = "Vec<(u64, u32)>")]
pub struct KeyCounts<const BIN_BITS: u32>(Vec<KeyCount>);

#[derive(Clone, Copy, Debug)]
pub struct KeyCount {
    pub key: u64,
    pub count: u32,
    /// The vehicles whose lowest key in the cell is this one. It is never sent.
    vehicle_count: u32,
}

impl<const BIN_BITS: u32> KeyCounts<BIN_BITS> {
    /// Adds `other`, which must have no vehicle in common with `self`.
    pub fn merge_disjoint(&mut self, other: Self) {
        let add_counts = |left: KeyCount, right: KeyCount| KeyCount {
            key: left.key,
            count: left.count.saturating_add(right.count),
            vehicle_count: left.vehicle_count.saturating_add(right.vehicle_count),
        };
        merge_sorted_combining(&mut self.0, other.0, |entry| entry.key, add_counts);
    }

    /// Removes the cells of fewer than `min_vehicles` vehicles. The builder must have had the same threshold.
    pub fn suppress_small_cells(&mut self, min_vehicles: u32) {
        if min_vehicles > 1 {
            let is_released = |bins: &&[KeyCount]| {
                meets_min_vehicles(bins.iter().map(|bin| u64::from(bin.vehicle_count)).sum(), min_vehicles)
            };
            self.0 = self.iter_cells().map(|(_, bins)| bins).filter(is_released).flatten().copied().collect();
        }
    }

    /// Iterates over the cells: their keys without the bin, and their entries.
    pub fn iter_cells(&self) -> impl Iterator<Item = (u64, &[KeyCount])> {
        let cells = self.0.chunk_by(|left, right| left.key >> BIN_BITS == right.key >> BIN_BITS);
        cells.map(|bins| (bins[0].key >> BIN_BITS, bins))
    }

    /// Adds the sums of the consecutive cells to which `get_total_key` gives the same key. That key must ascend with
    /// the cells. Sums cannot be suppressed, since their vehicles are unknown.
    pub fn add_totals(&mut self, get_total_key: impl Fn(u64) -> Option<u64> + Sync) {
        let get_key = |entry: &KeyCount| get_total_key(entry.key >> BIN_BITS);
        let runs = self.0.par_chunk_by(|left, right| get_key(left) == get_key(right));
        let totals = runs.flat_map_iter(|run| {
            let mut counts = vec![0u32; 1 << BIN_BITS];
            for entry in run {
                let count = &mut counts[entry.key as usize % (1 << BIN_BITS)];
                *count = count.saturating_add(entry.count);
            }
            let total_key = get_key(&run[0]);
            let bins = counts.into_iter().zip(0..).filter(|&(count, _)| count > 0);
            bins.filter_map(move |(count, bin)| {
                Some(KeyCount { key: total_key? << BIN_BITS | bin, count, vehicle_count: 0 })
            })
        });
        let totals = Self(totals.collect());
        self.merge_disjoint(totals);
    }

    pub fn get_entries(&self) -> &[KeyCount] {
        &self.0
    }

    /// Returns the entries of the cell whose key without the bin is `cell_key`.
    pub fn get_cell(&self, cell_key: u64) -> &[KeyCount] {
        let entries = &self.0[self.0.partition_point(|entry| entry.key >> BIN_BITS < cell_key)..];
        &entries[..entries.iter().take_while(|entry| entry.key >> BIN_BITS == cell_key).count()]
    }
}

/// Sends each key as its difference from the previous one, which compresses well.
impl<const BIN_BITS: u32> Serialize for KeyCounts<BIN_BITS> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut previous_key = 0;
        serializer.collect_seq(
            self.0
                .iter()
                .map(|entry| (entry.key - std::mem::replace(&mut previous_key, entry.key), entry.count)),
        )
    }
}

impl<const BIN_BITS: u32> From<Vec<(u64, u32)>> for KeyCounts<BIN_BITS> {
    fn from(differences: Vec<(u64, u32)>) -> Self {
        let mut key = 0u64;
        let entries = differences.into_iter().map(|(difference, count)| {
            key = key.saturating_add(difference);
            KeyCount { key, count, vehicle_count: 0 }
        });
        Self(entries.collect())
    }
}

/// Collects the keys of one vehicle after another.
pub struct KeyCountBuilder<const BIN_BITS: u32> {
    /// Each key shifted left by one. The lowest bit marks a vehicle's lowest key in a cell.
    marked_keys: Vec<u64>,
    vehicle_start: usize,
    counts_vehicles: bool,
}

impl<const BIN_BITS: u32> KeyCountBuilder<BIN_BITS> {
    pub fn new(min_vehicles: u32) -> Self {
        Self { marked_keys: Vec::new(), vehicle_start: 0, counts_vehicles: min_vehicles > 1 }
    }

    #[inline]
    pub fn add_key(&mut self, key: u64) {
        self.marked_keys.push(key << 1);
    }

    /// Must follow the last key of each vehicle.
    pub fn finish_vehicle(&mut self) {
        if self.counts_vehicles {
            let keys = &mut self.marked_keys[self.vehicle_start..];
            keys.sort_unstable();
            for cell in keys.chunk_by_mut(|left, right| (left ^ right) >> (BIN_BITS + 1) == 0) {
                cell[0] |= 1;
            }
            self.vehicle_start = self.marked_keys.len();
        }
    }

    pub fn build(mut self) -> KeyCounts<BIN_BITS> {
        self.marked_keys.sort_unstable();
        let runs = self.marked_keys.chunk_by(|left, right| left >> 1 == right >> 1);
        let entries = runs.map(|run| KeyCount {
            key: run[0] >> 1,
            count: run.len() as u32,
            vehicle_count: run.iter().map(|&key| key as u32 & 1).sum(),
        });
        KeyCounts(entries.collect())
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use myrmex_model::codec;
    use myrmex_model::testing::make_seeded_config;
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(make_seeded_config())]

        #[test]
        fn merged_and_suppressed_counts_match_a_map(
            vehicles in prop::collection::vec(prop::collection::vec(0..40u64, 0..8), 0..12),
            min_vehicles in 1..5u32,
        ) {
            let mut counts = KeyCounts::<2>::default();
            for partition in vehicles.chunks(5) {
                let mut builder = KeyCountBuilder::new(min_vehicles);
                for keys in partition {
                    keys.iter().for_each(|&key| builder.add_key(key));
                    builder.finish_vehicle();
                }
                counts.merge_disjoint(builder.build());
            }
            counts.suppress_small_cells(min_vehicles);
            let received: KeyCounts<2> = codec::decode(&codec::encode(&counts).unwrap()).unwrap();

            let mut expected = BTreeMap::<u64, u32>::new();
            for &key in vehicles.iter().flatten() {
                let in_cell = vehicles.iter().filter(|keys| keys.iter().any(|other| other / 4 == key / 4));
                if in_cell.count() >= min_vehicles as usize {
                    *expected.entry(key).or_default() += 1;
                }
            }
            let entries = received.get_entries().iter().map(|entry| (entry.key, entry.count));
            prop_assert_eq!(Vec::from_iter(entries), Vec::from_iter(expected));
        }
    }
}
