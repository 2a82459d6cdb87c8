//! Clusters time slots into patterns: slots with similar distributions of vehicles over cells (APDS, table
//! 4).

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use fixedbitset::FixedBitSet;
use rayon::prelude::*;

use crate::hotspots::{CellCount, DensityGrid, Resolution};
use crate::shared::global_catalog::GlobalCatalog;
use myrmex_model::collections::Interner;
use myrmex_model::format::{compute_ratio, format_thousands};
use myrmex_model::time::DAY;
use myrmex_model::{Error, Result};

/// Each pair of slots costs one comparison and one bit.
const MAX_SLOTS: usize = 30_000;

pub struct PatternMember {
    pub slot: i64,
    /// Similarity to the leader of the pattern.
    pub similarity: f64,
    pub visit_count: u64,
}

/// Checks the estimated slot count before anything is counted. An outlier date adds only its own day.
pub fn check_estimated_slot_count(catalog: &GlobalCatalog, resolution: Resolution) -> Result<()> {
    let slot_count =
        (catalog.count_days_with_records() as f64 * DAY.as_millis_f64() / resolution.slot.amount()) as usize;
    check_slot_count(slot_count.min(catalog.count_records() as usize), resolution)
}

fn check_slot_count(slot_count: usize, resolution: Resolution) -> Result<()> {
    if slot_count <= MAX_SLOTS {
        return Ok(());
    }
    Err(Error::Invalid(format!(
        "slots of {} are too fine for these records: there would be {} to compare, and at most {} can be. \
         Raise --slot, or narrow --from and --to",
        resolution.slot,
        format_thousands(slot_count as u64),
        format_thousands(MAX_SLOTS as u64),
    )))
}

/// The vehicle counts of one slot, as (cell index, count).
struct SlotProfile {
    cells: Vec<(u32, u32)>,
    total: u64,
}

/// Returns the profile of each slot, and the number of distinct cells.
fn build_profiles<'a>(slots: impl Iterator<Item = &'a Vec<CellCount>>) -> (Vec<SlotProfile>, usize) {
    let mut cell_indexes = Interner::default();
    let mut index_cell = |count: &CellCount| (cell_indexes.intern(count.cell_id), count.vehicle_count);
    let profiles = slots.map(|counts| SlotProfile {
        cells: counts.iter().map(&mut index_cell).collect(),
        total: counts.iter().map(|count| u64::from(count.vehicle_count)).sum(),
    });
    (profiles.collect(), cell_indexes.len())
}

impl SlotProfile {
    /// Calls `compare` with a function that gives the weighted Jaccard index of this slot to another.
    /// `dense_counts` is a scratch buffer, all zeros before and after.
    fn with_similarity<T>(
        &self,
        dense_counts: &mut [u32],
        compare: impl FnOnce(&dyn Fn(&Self) -> f64) -> T,
    ) -> T {
        self.cells.iter().for_each(|&(cell, vehicle_count)| dense_counts[cell as usize] = vehicle_count);
        let result = compare(&|other| {
            let minima = other
                .cells
                .iter()
                .map(|&(cell, vehicle_count)| u64::from(vehicle_count.min(dense_counts[cell as usize])));
            let common: u64 = minima.sum();
            compute_ratio(common, self.total + other.total - common)
        });
        self.cells.iter().for_each(|&(cell, _)| dense_counts[cell as usize] = 0);
        result
    }
}

/// Greedy clustering: the slot similar to the most others leads the first pattern and takes them, then the
/// remaining slots are clustered likewise. Membership is not transitive. Returns the patterns, largest first;
/// every slot is in one.
pub fn cluster_slots(density: &DensityGrid, delta: f64) -> Result<Vec<Vec<PatternMember>>> {
    check_slot_count(density.counts.len(), density.resolution)?;
    let (profiles, cell_count) = build_profiles(density.counts.values());
    let slots: Vec<i64> = density.counts.keys().copied().collect();
    let mut dense_counts = vec![0; cell_count];
    let patterns = select_leaders(&build_adjacency(&profiles, cell_count, delta)).into_iter().map(
        |(leader, members)| {
            profiles[leader].with_similarity(&mut dense_counts, |similarity| {
                let member = |index: usize| PatternMember {
                    slot: slots[index],
                    similarity: similarity(&profiles[index]),
                    visit_count: profiles[index].total,
                };
                members.into_iter().map(member).collect()
            })
        },
    );
    Ok(patterns.collect())
}

/// Returns the matrix of weighted Jaccard indexes among the first `slot_count` slots.
pub fn compute_similarity_matrix(density: &DensityGrid, slot_count: usize) -> Vec<Vec<f64>> {
    let (profiles, cell_count) = build_profiles(density.counts.values().take(slot_count));
    let to_earlier = |dense_counts: &mut Vec<u32>, (index, profile): (usize, &SlotProfile)| {
        profile.with_similarity(dense_counts, |similarity| {
            profiles[..=index].iter().map(similarity).collect::<Vec<_>>()
        })
    };
    let lower: Vec<_> =
        profiles.par_iter().enumerate().map_init(|| vec![0; cell_count], to_earlier).collect();
    (0..lower.len()).map(|a| (0..lower.len()).map(|b| lower[a.max(b)][a.min(b)]).collect()).collect()
}

/// Returns, for each slot, a bitset of the slots whose similarity to it is at least `delta`.
fn build_adjacency(profiles: &[SlotProfile], cell_count: usize, delta: f64) -> Vec<FixedBitSet> {
    let with_earlier = |dense_counts: &mut Vec<u32>, (index, profile): (usize, &SlotProfile)| {
        let mut bits = FixedBitSet::with_capacity(profiles.len());
        bits.insert(index);
        profile.with_similarity(dense_counts, |similarity| {
            for (earlier, other) in profiles[..index].iter().enumerate() {
                // The Jaccard index is at most the ratio of the totals.
                let may_be_similar =
                    compute_ratio(profile.total.min(other.total), profile.total.max(other.total)) >= delta;
                if may_be_similar && similarity(other) >= delta {
                    bits.insert(earlier);
                }
            }
        });
        bits
    };
    let mut rows: Vec<FixedBitSet> =
        profiles.par_iter().enumerate().map_init(|| vec![0; cell_count], with_earlier).collect();
    for index in 0..rows.len() {
        rows[index].clone().ones().for_each(|earlier| rows[earlier].insert(index));
    }
    rows
}

/// Returns the leader and members of each pattern. Ties go to the earlier leader.
fn select_leaders(adjacency: &[FixedBitSet]) -> Vec<(usize, Vec<usize>)> {
    let mut assigned = FixedBitSet::with_capacity(adjacency.len());
    let mut patterns = Vec::new();
    // The count of a slot's unassigned neighbours only falls, so it is recomputed only at the top of the
    // heap.
    let mut leaders: BinaryHeap<_> = (0..adjacency.len()).map(|slot| (usize::MAX, Reverse(slot))).collect();
    while let Some((previous_count, Reverse(leader))) = leaders.pop() {
        if assigned.contains(leader) {
            continue;
        }
        let neighbour_count = adjacency[leader].difference_count(&assigned);
        if neighbour_count < previous_count {
            leaders.push((neighbour_count, Reverse(leader)));
            continue;
        }
        let members: Vec<usize> = adjacency[leader].difference(&assigned).collect();
        assigned.union_with(&adjacency[leader]);
        patterns.push((leader, members));
    }
    patterns
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use myrmex_model::testing::make_seeded_config;

    proptest! {
        #![proptest_config(make_seeded_config())]

        #[test]
        fn patterns_match_reference(
            slots in prop::collection::vec([1..5u32, 0..5u32, 0..3u32], 0..90),
            delta in prop::sample::select(&[0.5, 0.8, 1.0][..]),
        ) {
            let are_similar = |a: usize, b: usize| {
                let sum = |select: fn(u32, u32) -> u32| (0..3).map(|cell| select(slots[a][cell], slots[b][cell])).sum::<u32>();
                f64::from(sum(u32::min)) / f64::from(sum(u32::max)) >= delta
            };
            let mut unassigned = Vec::from_iter(0..slots.len());
            let mut expected = Vec::new();
            while !unassigned.is_empty() {
                let find_neighbours = |leader| Vec::from_iter(unassigned.iter().copied().filter(|&slot| are_similar(leader, slot)));
                let leader = *unassigned.iter().min_by_key(|&&leader| Reverse(find_neighbours(leader).len())).unwrap();
                expected.push((leader, find_neighbours(leader)));
                unassigned.retain(|&slot| !are_similar(leader, slot));
            }
            let profiles = slots.iter().map(|slot| SlotProfile {
                cells: (0..).zip(*slot).filter(|&(_, vehicle_count)| vehicle_count > 0).collect(),
                total: slot.iter().sum::<u32>().into(),
            });
            prop_assert_eq!(select_leaders(&build_adjacency(&Vec::from_iter(profiles), 3, delta)), expected);
        }
    }
}
