//! Places: checkpoints whose passes Reduce put into the same classes, such as two sites' cameras at
//! one junction. A vehicle that passes both has one habit there, not two.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use crate::classes::Clustering;

/// Returns, by checkpoint index, the checkpoint that identifies its place.
///
/// The busiest checkpoint takes those that have a quarter of their passes in its classes, then the
/// next busiest does. As with classes, none joins through another.
pub fn merge_checkpoints(clustering: &Clustering) -> Vec<u32> {
    let checkpoint_count = clustering.catalog.checkpoints.len();
    let mut record_counts = vec![0; checkpoint_count];
    let mut in_classes_of: Vec<BTreeMap<u32, u64>> = vec![BTreeMap::new(); checkpoint_count];
    for class in &clustering.classes {
        for &(checkpoint, record_count) in &class.checkpoints {
            record_counts[checkpoint as usize] += record_count;
            for &(other, other_record_count) in
                class.checkpoints.iter().filter(|(other, _)| *other != checkpoint)
            {
                *in_classes_of[checkpoint as usize].entry(other).or_default() += other_record_count;
            }
        }
    }
    let mut busiest_first: Vec<usize> = (0..checkpoint_count).collect();
    busiest_first.sort_by_key(|&checkpoint| Reverse(record_counts[checkpoint]));
    let mut place_by_checkpoint = vec![None; checkpoint_count];
    for leader in busiest_first {
        if *place_by_checkpoint[leader].get_or_insert(leader as u32) != leader as u32 {
            continue;
        }
        for (&other, &shared) in &in_classes_of[leader] {
            if 4 * shared >= record_counts[other as usize] {
                place_by_checkpoint[other as usize].get_or_insert(leader as u32);
            }
        }
    }
    place_by_checkpoint.into_iter().flatten().collect()
}
