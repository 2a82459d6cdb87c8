//! The state that a node retains for one neighbourhood between rounds: micro-clusters, pheromone graphs and
//! class memberships.

use std::cell::LazyCell;

use super::ant_colony::{AntRules, PheromoneGraph};
use super::deltas::{ClassDelta, ClassDeltas, ClassSums, WalkStats};
use super::metric::{BlockKey, PointAttributes};
use super::micro_clusters::{AttributeKey, Lattice, MicroCluster, MicroClusterSet};
use super::rank_index::RankIndex;
use myrmex_engine::{Partition, SiteCatalog, VehicleSamplePool};
use myrmex_model::record::Pass;
use myrmex_model::time::{Duration, SECOND};

/// The state of one neighbourhood of checkpoints.
pub struct NeighborhoodState {
    lattice: Lattice,
    /// Sorted.
    attribute_keys: Vec<AttributeKey>,
    /// Parallel to `attribute_keys`.
    locations: Vec<KeyLocation>,
    /// Sorted by block.
    blocks: Vec<BlockState>,
    threshold: VehicleSamplePool,
}

/// The state of one block. Its micro-clusters are sorted by cell and then by attribute key.
struct BlockState {
    clusters: Vec<MicroCluster>,
    /// Maps the address of a micro-cluster to its index.
    rank_index: RankIndex,
    graph: PheromoneGraph,
    /// For each micro-cluster, whether the coordinator's sums include it.
    is_sent: Vec<bool>,
}

/// Pairs of peak index and micro-cluster index, for micro-clusters that joined or left a class.
type MembershipChanges = [(u32, usize)];

/// Locates the micro-clusters of one attribute key.
#[derive(Clone, Copy)]
struct KeyLocation {
    block_index: usize,
    /// The rank of the key among the `key_count` attribute keys of its block.
    rank: u32,
    key_count: u32,
}

impl KeyLocation {
    /// Returns an address that ascends in the order of the block's micro-clusters, with few gaps.
    fn compute_address(self, cell: i64) -> i128 {
        i128::from(cell) * i128::from(self.key_count) + i128::from(self.rank)
    }
}

impl NeighborhoodState {
    pub(super) fn new(
        lattice: Lattice,
        rules: &AntRules,
        site: &SiteCatalog,
        cluster_set: MicroClusterSet,
    ) -> Self {
        let MicroClusterSet { attribute_keys: unsorted_keys, clusters, threshold } = cluster_set;
        let metric = lattice.get_metric();
        let get_block_key = |attribute_key: &AttributeKey| {
            metric.get_block_key(attribute_key.labels, attribute_key.speed_cell.is_some())
        };

        // Renumber the attribute keys, so that their indexes do not depend on the order of the passes.
        let mut attribute_keys = unsorted_keys.clone();
        attribute_keys.sort_unstable();
        let mut block_keys: Vec<BlockKey> = attribute_keys.iter().map(get_block_key).collect();
        block_keys.sort_unstable();
        block_keys.dedup();
        let mut counts = vec![0; block_keys.len()];
        let location = |attribute_key| {
            let block_index = block_keys.partition_point(|key| *key < get_block_key(attribute_key));
            counts[block_index] += 1;
            KeyLocation { block_index, rank: counts[block_index] - 1, key_count: 0 }
        };
        let mut locations: Vec<KeyLocation> = attribute_keys.iter().map(location).collect();
        locations.iter_mut().for_each(|location| location.key_count = counts[location.block_index]);
        let ranks: Vec<usize> = unsorted_keys
            .iter()
            .map(|attribute_key| attribute_keys.partition_point(|other| other < attribute_key))
            .collect();
        let get_block_index =
            |cluster: &MicroCluster| locations[ranks[cluster.key_index as usize]].block_index;
        let mut sizes = vec![0; block_keys.len()];
        for run in clusters.chunk_by(|a, b| a.key_index == b.key_index) {
            sizes[get_block_index(&run[0])] += run.len();
        }
        let mut clusters_by_block: Vec<Vec<MicroCluster>> =
            sizes.into_iter().map(Vec::with_capacity).collect();
        for cluster in clusters {
            clusters_by_block[get_block_index(&cluster)]
                .push(MicroCluster { key_index: ranks[cluster.key_index as usize] as u32, ..cluster });
        }

        let attributes = attribute_keys.iter().map(|attribute_key| PointAttributes {
            position: site.checkpoints[attribute_key.checkpoint as usize]
                .position
                .map(|position| position.to_cartesian())
                .unwrap_or_default(),
            kmh: attribute_key.speed_cell.map(|cell| lattice.get_cell_speed(cell.into())),
            labels: attribute_key.labels,
        });
        let attributes: Vec<PointAttributes> = attributes.collect();
        let blocks = clusters_by_block
            .into_iter()
            .map(|clusters| BlockState::new(clusters, &locations, &attributes, &lattice, rules));
        let blocks: Vec<BlockState> = blocks.collect();
        Self { lattice, attribute_keys, locations, blocks, threshold }
    }

    /// Returns the indexes of the checkpoints with a pass in this neighbourhood. Indexes may repeat.
    pub(super) fn list_checkpoints(&self) -> impl Iterator<Item = u32> {
        self.attribute_keys.iter().map(|attribute_key| attribute_key.checkpoint)
    }

    /// Runs one round. Returns the sorted deltas between the class sums and those last sent.
    pub(super) fn run_round(&mut self, rules: &AntRules, budget: u64) -> (ClassDeltas, WalkStats) {
        let mut deltas_by_key = vec![Vec::new(); self.attribute_keys.len()];
        let mut stats = WalkStats::default();
        for block in &mut self.blocks {
            let mut changes: Vec<(u32, usize)> = Vec::new();
            for (index, walk_result) in block.graph.run_round(rules, budget).into_iter().enumerate() {
                stats.add_walk(walk_result, block.clusters[index].record_count.into());
                block.graph.nodes[index].is_assigned = walk_result.is_assigned;
                if block.is_sent[index] != walk_result.is_assigned {
                    changes.push((block.graph.nodes[index].peak, index));
                }
            }
            changes.sort_by_key(|&(peak, _)| peak);
            let (to_send, suppressed) = block.select_disclosable(&changes, &self.threshold);
            stats.suppressed += suppressed;
            for changes in to_send {
                let peak_key_index = block.clusters[changes[0].0 as usize].key_index;
                deltas_by_key[peak_key_index as usize].push(block.compute_delta(
                    changes,
                    &self.attribute_keys,
                    &self.lattice,
                ));
                changes.iter().for_each(|&(_, index)| block.is_sent[index] ^= true);
            }
        }
        let changed =
            self.attribute_keys.iter().copied().zip(deltas_by_key).filter(|(_, deltas)| !deltas.is_empty());
        (ClassDeltas(changed.collect()), stats)
    }

    /// Returns a class id that is unique within this neighbourhood. Returns `None` if the ants abandoned
    /// `pass`, or if it is from another neighbourhood.
    pub fn find_class(&self, partition: &Partition<'_>, pass: &Pass) -> Option<(u32, u32)> {
        let location = self.locations
            [self.attribute_keys.binary_search(&self.lattice.get_attribute_key(partition, pass)).ok()?];
        let block = &self.blocks[location.block_index];
        let cell = self.lattice.get_cell(self.lattice.get_cycle().fold_time(pass.wall_clock()));
        let index = block.rank_index.find_index(location.compute_address(cell))?;
        let node = &block.graph.nodes[index];
        node.is_assigned.then_some((location.block_index as u32, node.peak))
    }
}

impl BlockState {
    fn new(
        mut clusters: Vec<MicroCluster>,
        locations: &[KeyLocation],
        attributes: &[PointAttributes],
        lattice: &Lattice,
        rules: &AntRules,
    ) -> Self {
        // The list mostly consists of a few sorted runs, which the stable sort merges.
        clusters.sort_by_key(|cluster| i128::from(cluster.cell) << 32 | i128::from(cluster.key_index));
        let times: Vec<f64> = clusters.iter().map(|cluster| lattice.get_cell_time_ms(cluster.cell)).collect();
        let record_counts: Vec<u32> = clusters.iter().map(|cluster| cluster.record_count).collect();
        let metric = lattice.get_metric();
        let attribute_distance_squared =
            |a: usize, b: usize| match (clusters[a].key_index as usize, clusters[b].key_index as usize) {
                (a, b) if a == b => 0.0,
                (a, b) => metric.compute_attribute_distance_squared(&attributes[a], &attributes[b]),
            };
        let graph = PheromoneGraph::new(metric, rules, &times, &record_counts, attribute_distance_squared);
        let rank_index = RankIndex::new(
            clusters
                .iter()
                .map(|cluster| locations[cluster.key_index as usize].compute_address(cluster.cell)),
        );
        Self { rank_index, is_sent: vec![false; clusters.len()], clusters, graph }
    }

    /// Returns the membership changes of each class whose delta may be disclosed, and the number of
    /// suppressed records.
    ///
    /// Both a delta and the remainder of its class are aggregates, so each must reach `min_vehicles`.
    fn select_disclosable<'m>(
        &self,
        changes: &'m MembershipChanges,
        threshold: &VehicleSamplePool,
    ) -> (Vec<&'m MembershipChanges>, u64) {
        let nodes = &self.graph.nodes;
        let members = LazyCell::new(|| {
            let assigned = nodes.iter().enumerate().filter(|(_, node)| node.is_assigned);
            let mut members: Vec<(u32, usize)> = assigned.map(|(index, node)| (node.peak, index)).collect();
            members.sort_unstable();
            members
        });
        let meets_threshold = |clusters: &MembershipChanges| {
            threshold.is_met_by(clusters.iter().map(|&(_, index)| self.clusters[index].vehicles))
        };
        let remainder_meets_threshold = |peak: u32| {
            let remaining = &members[members.partition_point(|member| member.0 < peak)..];
            let remaining = &remaining[..remaining.partition_point(|member| member.0 == peak)];
            remaining.is_empty() || meets_threshold(remaining)
        };
        let (to_send, suppressed): (Vec<_>, Vec<_>) =
            changes.chunk_by(|a, b| a.0 == b.0).partition(|changes| {
                let only_grows = || changes.iter().all(|&(_, index)| nodes[index].is_assigned);
                !threshold.is_enabled()
                    || meets_threshold(changes) && (only_grows() || remainder_meets_threshold(changes[0].0))
            });
        (
            to_send,
            suppressed
                .into_iter()
                .flatten()
                .map(|&(_, index)| u64::from(self.clusters[index].record_count))
                .sum(),
        )
    }

    /// Returns the shortest signed offset on the cycle between the cell origins of two micro-clusters.
    fn compute_offset_seconds(&self, from: usize, to: usize, lattice: &Lattice) -> i64 {
        let origin =
            |index: usize| Duration::from_seconds(lattice.get_origin_second(self.clusters[index].cell));
        lattice.get_cycle().compute_offset(origin(from), origin(to)) / SECOND
    }

    /// Returns the delta of the class sums for `changes`, which must all belong to one class.
    fn compute_delta(
        &self,
        changes: &MembershipChanges,
        attribute_keys: &[AttributeKey],
        lattice: &Lattice,
    ) -> ClassDelta {
        let peak = changes[0].0 as usize;
        let peak_key = attribute_keys[self.clusters[peak].key_index as usize];
        let mut sums = ClassSums::default();
        for &(_, index) in changes {
            let cluster = &self.clusters[index];
            let sign = if self.graph.nodes[index].is_assigned { 1 } else { -1 };
            let attribute_key = &attribute_keys[cluster.key_index as usize];
            let record_count = sign * i64::from(cluster.record_count);
            sums.record_count += record_count;
            sums.seconds +=
                sign * cluster.seconds + record_count * self.compute_offset_seconds(peak, index, lattice);
            sums.speed_cells += record_count * i64::from(attribute_key.speed_cell.unwrap_or(0));
            if attribute_key.checkpoint != peak_key.checkpoint {
                sums.add_other_checkpoint(attribute_key.checkpoint, record_count);
            }
        }
        ClassDelta { cell: self.clusters[peak].cell, sums }
    }
}
