//! The partial of one round: the deltas of the record count and the sums of each site's classes.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::ant_colony::WalkResult;
use super::micro_clusters::AttributeKey;
use myrmex_engine::merge_sorted;

#[derive(Default, Serialize, Deserialize)]
pub struct RoundPartial {
    /// Keyed by site name and by the round whose state the deltas apply to. Round 0 is the empty state.
    pub deltas: BTreeMap<(String, u32), ClassDeltas>,
    pub stats: WalkStats,
}

impl RoundPartial {
    pub fn merge_partial(&mut self, Self { deltas, stats }: Self) {
        for (source, deltas) in deltas {
            merge_sorted(&mut self.deltas.entry(source).or_default().0, deltas.0);
        }
        self.stats.add_counts(stats);
    }
}

/// The delta of one class, which is identified by the attribute key and the `cell` of its peak.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ClassDelta {
    pub cell: i64,
    pub sums: ClassSums,
}

/// The paper's N and C. Labels are never summed: a class has those of its peak.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct ClassSums {
    pub record_count: i64,
    /// The sum of the records' times, in seconds from the origin of the peak's cell.
    pub seconds: i64,
    pub speed_cells: i64,
    /// Record counts at checkpoints other than the peak's, sorted by checkpoint. They determine the sum of
    /// positions.
    pub other_checkpoints: Vec<(u32, i64)>,
}

impl ClassSums {
    pub fn add_sums(&mut self, other: &Self) {
        self.record_count += other.record_count;
        self.seconds += other.seconds;
        self.speed_cells += other.speed_cells;
        for &(checkpoint, record_count) in &other.other_checkpoints {
            self.add_other_checkpoint(checkpoint, record_count);
        }
    }

    pub fn add_other_checkpoint(&mut self, checkpoint: u32, record_count: i64) {
        match self.other_checkpoints.binary_search_by_key(&checkpoint, |&(key, _)| key) {
            Ok(index) => self.other_checkpoints[index].1 += record_count,
            Err(index) => self.other_checkpoints.insert(index, (checkpoint, record_count)),
        }
    }
}

/// The statistics of one round. Counts are in records.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct WalkStats {
    pub assigned: u64,
    /// The assigned records whose ant took no step.
    pub assigned_without_step: u64,
    pub abandoned: u64,
    /// Records whose change of class membership the site suppresses, because too few vehicles share it.
    pub suppressed: u64,
    pub min_abandoned_path_length: Option<u64>,
}

impl WalkStats {
    pub fn add_walk(&mut self, walk_result: WalkResult, record_count: u64) {
        if walk_result.is_assigned {
            self.assigned += record_count;
            self.assigned_without_step += record_count * u64::from(walk_result.path_length == 0);
        } else {
            self.add_counts(Self {
                abandoned: record_count,
                min_abandoned_path_length: Some(walk_result.path_length),
                ..Self::default()
            });
        }
    }

    fn add_counts(
        &mut self,
        Self { assigned, assigned_without_step, abandoned, suppressed, min_abandoned_path_length }: Self,
    ) {
        self.assigned += assigned;
        self.assigned_without_step += assigned_without_step;
        self.abandoned += abandoned;
        self.suppressed += suppressed;
        self.min_abandoned_path_length =
            self.min_abandoned_path_length.into_iter().chain(min_abandoned_path_length).min();
    }
}

/// Sorted by attribute key and then by cell. Serialized column by column, which compresses to less than half
/// the size.
#[derive(Default)]
pub struct ClassDeltas(pub Vec<(AttributeKey, Vec<ClassDelta>)>);

#[derive(Default, Serialize, Deserialize)]
struct DeltaColumns {
    /// Each attribute key with its number of classes.
    attribute_keys: Vec<(AttributeKey, usize)>,
    cell_deltas: Vec<i64>,
    record_counts: Vec<i64>,
    seconds: Vec<i64>,
    speed_cells: Vec<i64>,
    /// The number of entries in `other_checkpoints` of each class.
    other_checkpoint_counts: Vec<u32>,
    other_checkpoints: Vec<(u32, i64)>,
}

impl Serialize for ClassDeltas {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut columns = DeltaColumns::default();
        for (attribute_key, deltas) in &self.0 {
            columns.attribute_keys.push((*attribute_key, deltas.len()));
            let mut previous = 0;
            for ClassDelta { cell, sums } in deltas {
                columns.cell_deltas.push(cell - std::mem::replace(&mut previous, *cell));
                columns.record_counts.push(sums.record_count);
                columns.seconds.push(sums.seconds);
                columns.speed_cells.push(sums.speed_cells);
                columns.other_checkpoint_counts.push(sums.other_checkpoints.len() as u32);
                columns.other_checkpoints.extend(&sums.other_checkpoints);
            }
        }
        columns.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for ClassDeltas {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let DeltaColumns {
            attribute_keys,
            cell_deltas,
            record_counts,
            seconds,
            speed_cells,
            other_checkpoint_counts,
            other_checkpoints,
        } = DeltaColumns::deserialize(deserializer)?;
        let mut rows = cell_deltas
            .into_iter()
            .zip(record_counts)
            .zip(seconds)
            .zip(speed_cells)
            .zip(other_checkpoint_counts);
        let mut other_checkpoints = &other_checkpoints[..];
        let attribute_keys = attribute_keys.into_iter().map(|(attribute_key, class_count)| {
            let mut deltas = Vec::with_capacity(class_count.min(rows.len()));
            let mut cell = 0i64;
            for _ in 0..class_count {
                let ((((cell_delta, record_count), seconds), speed_cells), other_count) = rows.next()?;
                let other_checkpoints = other_checkpoints.split_off(..other_count as usize)?.to_vec();
                cell = cell.wrapping_add(cell_delta);
                deltas.push(ClassDelta {
                    cell,
                    sums: ClassSums { record_count, seconds, speed_cells, other_checkpoints },
                });
            }
            Some((attribute_key, deltas))
        });
        attribute_keys.collect::<Option<_>>().map(Self).ok_or_else(|| {
            serde::de::Error::custom("a class delta column has fewer entries than its counts require")
        })
    }
}
