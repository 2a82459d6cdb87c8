//! Reduce (Algorithm 3): merges the classes of all sites whose centres lie within R.
//!
//! In descending order of size, each class absorbs all unmerged classes within R of its own centre. Merging
//! is not transitive, so dense traffic does not chain into one class.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use rayon::prelude::*;
use serde::Serialize;

use super::deltas::{ClassDelta, ClassDeltas};
use super::metric::{BlockKey, DistanceMetric, Labels, PointAttributes};
use super::micro_clusters::{AttributeKey, Lattice};
use crate::shared::global_catalog::{GlobalCatalog, get_checked};
use myrmex_model::geometry::Cartesian;
use myrmex_model::point_index::label_connected_components;
use myrmex_model::time::{Duration, SECOND};
use myrmex_model::{Error, Result};

/// The result of MCR-ACA.
pub struct Clustering {
    pub catalog: Arc<GlobalCatalog>,
    pub metric: DistanceMetric,
    /// In an order that depends only on the records.
    pub classes: Vec<Class>,
    pub rounds: Vec<RoundReport>,
    pub converged: bool,
}

/// A merged class. Indexes refer to the global catalog.
#[derive(Clone, Debug)]
pub struct Class {
    pub record_count: u64,
    /// The time of the centre, folded on the cycle, in milliseconds.
    pub time_ms: f64,
    pub centre: PointAttributes,
    /// The record count at each checkpoint, in descending order of count.
    pub checkpoints: Vec<(u32, u64)>,
    pub site_count: u32,
}

#[derive(Clone, Debug, Serialize)]
pub struct RoundReport {
    pub round: u32,
    /// `None` means unlimited.
    pub path_budget: Option<f64>,
    pub classes: usize,
    pub put_down: u64,
    pub put_down_at_once: u64,
    pub abandoned: u64,
    pub withheld: u64,
    /// The record-weighted mean displacement of the class centres since the previous round.
    pub centres_moved: Option<f64>,
}

/// The accumulated sums of a site's class, and the index of the merged class that it last belonged to.
struct ClassEntry {
    total: ClassDelta,
    merged_into: Option<u32>,
}

/// The entries of one attribute key at one site.
struct EntryGroup<'a> {
    site: usize,
    attribute_key: &'a AttributeKey,
    entries: &'a mut [ClassEntry],
}

/// A site's class with its centre computed.
struct LocalClass {
    site: usize,
    block: (u32, BlockKey),
    class: Class,
}

/// The result of merging one block.
struct MergedBlock {
    classes: Vec<Class>,
    /// The displacement of the class centre, summed over all records.
    displacement: f64,
}

/// Accumulates the sums of every site's classes across rounds.
pub struct ClassAccumulator {
    lattice: Lattice,
    catalog: Arc<GlobalCatalog>,
    neighbourhoods: Vec<u32>,
    /// Indexed by site, keyed by attribute key, and sorted by cell.
    entries: Vec<BTreeMap<AttributeKey, Vec<ClassEntry>>>,
    classes: Vec<Class>,
    is_dirty: bool,
}

impl ClassAccumulator {
    pub fn new(lattice: Lattice, catalog: Arc<GlobalCatalog>) -> Self {
        Self {
            neighbourhoods: label_connected_components(
                &catalog.positions,
                lattice.get_metric().get_radius_metres(),
            ),
            entries: catalog.sites.iter().map(|_| BTreeMap::new()).collect(),
            classes: Vec::new(),
            is_dirty: false,
            lattice,
            catalog,
        }
    }

    pub fn apply_deltas(&mut self, site: &str, deltas: ClassDeltas) -> Result<()> {
        let entries_by_key = &mut self.entries[self.catalog.get_site_index(site)?];
        for (attribute_key, deltas) in deltas.0 {
            self.is_dirty = true;
            let entries = entries_by_key.entry(attribute_key).or_default();
            entries.reserve_exact(deltas.len());
            entries.extend(deltas.into_iter().map(|total| ClassEntry { total, merged_into: None }));
            entries.sort_by_key(|entry| entry.total.cell);
            entries.dedup_by(|delta, retained| {
                let is_duplicate = delta.total.cell == retained.total.cell;
                if is_duplicate {
                    retained.total.sums.add_sums(&delta.total.sums);
                }
                is_duplicate
            });
            entries.retain(|entry| entry.total.sums.record_count > 0);
        }
        entries_by_key.retain(|_, entries| !entries.is_empty());
        Ok(())
    }

    pub fn get_class_count(&self) -> usize {
        self.classes.len()
    }

    /// Recomputes the merged classes. Returns the record-weighted mean displacement of their centres, in
    /// units of R.
    pub fn merge_classes(&mut self) -> Result<f64> {
        if !std::mem::take(&mut self.is_dirty) {
            return Ok(0.0);
        }
        let mut sites = std::mem::take(&mut self.entries);
        let mut blocks: BTreeMap<(u32, BlockKey), Vec<EntryGroup<'_>>> = BTreeMap::new();
        for (site, entries_by_key) in sites.iter_mut().enumerate() {
            for (attribute_key, entries) in entries_by_key {
                let LocalClass { block, .. } = self.build_local_class(site, attribute_key, &entries[0])?;
                blocks.entry(block).or_default().push(EntryGroup { site, attribute_key, entries });
            }
        }
        let mut blocks: Vec<_> = blocks.into_values().collect();
        let merged: Vec<MergedBlock> = blocks
            .par_iter_mut()
            .map(|entry_groups| self.merge_entry_groups(entry_groups))
            .collect::<Result<_>>()?;

        self.classes.clear();
        self.classes.reserve(merged.iter().map(|block| block.classes.len()).sum());
        let mut displacement = 0.0;
        for (block, entry_groups) in merged.into_iter().zip(blocks) {
            for entry in entry_groups.into_iter().flat_map(|group| group.entries) {
                entry.merged_into = entry.merged_into.map(|class| self.classes.len() as u32 + class);
            }
            self.classes.extend(block.classes);
            displacement += block.displacement;
        }
        self.entries = sites;
        Ok(displacement / self.classes.iter().map(|class| class.record_count).sum::<u64>().max(1) as f64)
    }

    /// Merges one block. Sets each entry's `merged_into` to an index into the returned classes.
    fn merge_entry_groups(&self, entry_groups: &mut [EntryGroup<'_>]) -> Result<MergedBlock> {
        let mut candidates = Vec::with_capacity(entry_groups.iter().map(|group| group.entries.len()).sum());
        for EntryGroup { site, attribute_key, entries } in entry_groups {
            for entry in entries.iter_mut() {
                candidates
                    .push((self.build_local_class(*site, attribute_key, entry)?, &mut entry.merged_into));
            }
        }
        let mut by_time: Vec<_> =
            candidates.iter_mut().map(|(local, merged_into)| (&*local, merged_into)).collect();
        by_time.sort_by(|a, b| a.0.class.time_ms.total_cmp(&b.0.class.time_ms));
        let locals: Vec<&LocalClass> = by_time.iter().map(|&(local, _)| local).collect();
        let metric = self.lattice.get_metric();
        let (classes, memberships) = merge_block(metric, &locals);
        let displacement =
            by_time.into_iter().zip(memberships).filter_map(|((local, merged_into), class)| {
                let old = &self.classes[merged_into.replace(class)? as usize];
                let new = &classes[class as usize];
                let attribute_distance = metric.compute_attribute_distance_squared(
                    &old.centre,
                    &PointAttributes { labels: old.centre.labels, ..new.centre },
                );
                Some(
                    metric.compute_distance(compute_time_offset_ms(metric, old, new), attribute_distance)
                        * local.class.record_count as f64,
                )
            });
        Ok(MergedBlock { displacement: displacement.sum(), classes })
    }

    pub fn build_clustering(&mut self, rounds: Vec<RoundReport>, converged: bool) -> Clustering {
        let catalog = self.catalog.clone();
        let metric = self.lattice.get_metric().clone();
        Clustering { catalog, metric, classes: std::mem::take(&mut self.classes), rounds, converged }
    }

    fn build_local_class(
        &self,
        site: usize,
        attribute_key: &AttributeKey,
        entry: &ClassEntry,
    ) -> Result<LocalClass> {
        let site_entry = &self.catalog.sites[site];
        let metric = self.lattice.get_metric();
        let ClassDelta { cell, sums } = &entry.total;
        let at_peak = sums.record_count
            - sums.other_checkpoints.iter().map(|&(_, record_count)| record_count).sum::<i64>();
        let mut checkpoints = Vec::with_capacity(1 + sums.other_checkpoints.len());
        for &(checkpoint, record_count) in
            [(attribute_key.checkpoint, at_peak)].iter().chain(&sums.other_checkpoints)
        {
            let record_count =
                u64::try_from(record_count).map_err(|_| Error::Malformed(format!("a class has record count {record_count} at checkpoint {checkpoint}; it must not be negative")))?;
            checkpoints.push((get_checked("checkpoint", &site_entry.checkpoints, checkpoint)?, record_count));
        }
        let labels = Labels {
            direction: attribute_key
                .labels
                .direction
                .map(|index| get_checked("direction", &site_entry.directions, index))
                .transpose()?,
            colour: attribute_key
                .labels
                .colour
                .map(|index| get_checked("colour", &site_entry.colours, index))
                .transpose()?,
            plate: attribute_key.labels.plate,
        };
        let record_count = sums.record_count as f64;
        let seconds = self.lattice.get_origin_second(*cell) as f64 + sums.seconds as f64 / record_count;
        let centre = PointAttributes {
            position: compute_mean_position(checkpoints.iter().filter_map(|&(checkpoint, count)| {
                Some((self.catalog.positions[checkpoint as usize]?, count))
            })),
            kmh: attribute_key
                .speed_cell
                .map(|_| self.lattice.get_cell_speed(sums.speed_cells as f64 / record_count)),
            labels,
        };
        let block = (
            self.neighbourhoods[checkpoints[0].0 as usize],
            metric.get_block_key(labels, centre.kmh.is_some()),
        );
        let time_ms = fold_time(metric, seconds * SECOND.as_millis_f64());
        Ok(LocalClass {
            site,
            block,
            class: Class {
                record_count: sums.record_count as u64,
                time_ms,
                centre,
                checkpoints,
                site_count: 1,
            },
        })
    }
}

/// Returns the merged classes of one block, and the index of the merged class of each of `locals`.
fn merge_block(metric: &DistanceMetric, locals: &[&LocalClass]) -> (Vec<Class>, Vec<u32>) {
    let times: Vec<f64> = locals.iter().map(|local| local.class.time_ms).collect();
    let mut links = Vec::new();
    let attribute_distance_squared = |a: usize, b: usize| {
        metric.compute_attribute_distance_squared(&locals[a].class.centre, &locals[b].class.centre)
    };
    metric.for_each_pair(&times, attribute_distance_squared, |a, b, _| links.extend([(a, b), (b, a)]));
    links.sort_unstable();

    let mut by_size: Vec<usize> = (0..locals.len()).collect();
    by_size.sort_by_key(|&local| Reverse(locals[local].class.record_count));
    let mut classes = Vec::new();
    let mut memberships = vec![u32::MAX; locals.len()];
    let mut parts = Vec::new();
    for leader in by_size {
        if memberships[leader] != u32::MAX {
            continue;
        }
        let neighbours = links[links.partition_point(|&(from, _)| from < leader)..].iter();
        for local in
            [leader].into_iter().chain(neighbours.take_while(|link| link.0 == leader).map(|link| link.1))
        {
            if memberships[local] == u32::MAX {
                memberships[local] = classes.len() as u32;
                parts.push(locals[local]);
            }
        }
        classes.push(merge_parts(metric, &parts));
        parts.clear();
    }
    (classes, memberships)
}

/// Merges `parts` into one class, which has the labels of the first part.
fn merge_parts(metric: &DistanceMetric, parts: &[&LocalClass]) -> Class {
    let leader = &parts[0].class;
    if let ([_], [_]) = (parts, &leader.checkpoints[..]) {
        return leader.clone();
    }
    let classes = || parts.iter().map(|part| &part.class);
    let record_count: u64 = classes().map(|class| class.record_count).sum();
    let mean = |value: &dyn Fn(&Class) -> f64| {
        classes().map(|class| value(class) * class.record_count as f64).sum::<f64>() / record_count as f64
    };
    let mut checkpoints: Vec<(u32, u64)> = classes().flat_map(|class| &class.checkpoints).copied().collect();
    checkpoints.sort_unstable();
    checkpoints.dedup_by(|next, retained| {
        let is_duplicate = next.0 == retained.0;
        retained.1 += if is_duplicate { next.1 } else { 0 };
        is_duplicate
    });
    checkpoints.retain(|&(_, record_count)| record_count > 0);
    checkpoints.sort_by_key(|&(_, record_count)| Reverse(record_count));
    let positioned = classes().filter(|class| class.centre.position != Cartesian::default());
    let centre = PointAttributes {
        position: compute_mean_position(positioned.map(|class| (class.centre.position, class.record_count))),
        kmh: leader.centre.kmh.map(|_| mean(&|class| class.centre.kmh.unwrap_or_default())),
        labels: leader.centre.labels,
    };
    let is_first_of_its_site =
        |index: &usize| parts[..*index].iter().all(|part| part.site != parts[*index].site);
    Class {
        record_count,
        time_ms: fold_time(
            metric,
            leader.time_ms + mean(&|class| compute_time_offset_ms(metric, leader, class)),
        ),
        centre,
        checkpoints,
        site_count: (0..parts.len()).filter(is_first_of_its_site).count() as u32,
    }
}

/// Returns the weighted mean. Averages offsets from the first position, so that the mean of a single
/// position is exact.
fn compute_mean_position(mut positions: impl Iterator<Item = (Cartesian, u64)>) -> Cartesian {
    let Some((Cartesian(first), mut total_weight)) = positions.next() else { return Cartesian::default() };
    let mut offset = [0.0; 3];
    for (Cartesian(position), weight) in positions {
        offset = [0, 1, 2].map(|axis| offset[axis] + (position[axis] - first[axis]) * weight as f64);
        total_weight += weight;
    }
    Cartesian([0, 1, 2].map(|axis| first[axis] + offset[axis] / total_weight.max(1) as f64))
}

fn compute_time_offset_ms(metric: &DistanceMetric, from: &Class, to: &Class) -> f64 {
    let direct = to.time_ms - from.time_ms;
    let period_ms = metric.cycle.period().map(Duration::as_millis_f64);
    period_ms.map_or(direct, |period_ms| direct - period_ms * (direct / period_ms).round())
}

fn fold_time(metric: &DistanceMetric, time_ms: f64) -> f64 {
    metric.cycle.period().map_or(time_ms, |period| time_ms.rem_euclid(period.as_millis_f64()))
}
