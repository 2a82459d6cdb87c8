//! The only scan over records: aggregates passes into weighted micro-clusters on a lattice with a spacing of
//! R/4.

use std::collections::BTreeMap;

use bytemuck::{Pod, Zeroable};
use foldhash::{HashMap, HashMapExt};
use serde::{Deserialize, Serialize};

use super::metric::{DistanceMetric, Labels};
use myrmex_engine::{
    IncrementalAggregate, Partition, Partitioning, SiteCatalog, VehicleListId, VehicleSamplePool,
};
use myrmex_model::Result;
use myrmex_model::collections::Interner;
use myrmex_model::record::Pass;
use myrmex_model::time::{Cycle, Duration, MILLISECOND, SECOND};

const CELLS_PER_RADIUS: f64 = 4.0;

/// The maximum number of micro-cluster slots that are preallocated for a partition.
const MAX_DENSE_SLOTS: usize = 1 << 16;

/// All attributes of a micro-cluster except its time. Indexes refer to the site's catalog.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct AttributeKey {
    pub checkpoint: u32,
    pub labels: Labels,
    pub speed_cell: Option<u32>,
}

/// The passes with one attribute key in one time cell.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct MicroCluster {
    pub cell: i64,
    /// Index into `MicroClusterSet::attribute_keys`.
    pub key_index: u32,
    pub record_count: u32,
    /// The sum of the records' times, in seconds from the cell's origin.
    pub seconds: i64,
    pub vehicles: VehicleListId,
    /// Always zero. Micro-clusters are stored as raw bytes, so the layout must have no implicit padding.
    pub padding: u32,
}

/// The running totals of a micro-cluster during the scan.
#[derive(Clone, Copy, Default)]
struct ClusterTotals {
    record_count: u32,
    vehicles: VehicleListId,
    seconds: i64,
}

/// Quantizes time and speed into cells.
#[derive(Clone, Debug, Serialize)]
pub struct Lattice {
    metric: DistanceMetric,
    cell_ms: f64,
    cells_per_ms: f64,
    cell_kmh: f64,
}

impl Lattice {
    pub fn new(metric: &DistanceMetric) -> Self {
        // If time has zero weight, one cell covers all instants.
        let target_cell_ms = (1.0 / metric.per_ms / CELLS_PER_RADIUS).clamp(1.0, 1e14);
        let cell_ms = metric.cycle.period().map_or(target_cell_ms, |period| {
            // Use an integer number of cells, so that a cell boundary coincides with the end of the cycle.
            period.as_millis_f64() / (period.as_millis_f64() / target_cell_ms).round().max(1.0)
        });
        let cell_kmh = (1.0 / metric.per_kmh / CELLS_PER_RADIUS).max(0.1);
        Self { metric: metric.clone(), cell_ms, cells_per_ms: 1.0 / cell_ms, cell_kmh }
    }

    pub fn get_metric(&self) -> &DistanceMetric {
        &self.metric
    }

    pub fn get_cycle(&self) -> Cycle {
        self.metric.cycle
    }

    pub fn get_cell(&self, folded: Duration) -> i64 {
        // Adding half a millisecond protects a time on a cell boundary from rounding errors.
        let cells = (folded.as_millis_f64() + 0.5) * self.cells_per_ms;
        cells as i64 - i64::from(cells < 0.0)
    }

    pub fn get_cell_time_ms(&self, cell: i64) -> f64 {
        (cell as f64 + 0.5) * self.cell_ms
    }

    /// Returns the whole second relative to which the times in `cell` are summed.
    pub fn get_origin_second(&self, cell: i64) -> i64 {
        self.get_cell_time_ms(cell) as i64 / SECOND.as_millis()
    }

    pub fn get_cell_speed(&self, speed_cell: f64) -> f64 {
        (speed_cell + 0.5) * self.cell_kmh
    }

    pub fn get_attribute_key(&self, partition: &Partition<'_>, pass: &Pass) -> AttributeKey {
        let metric = &self.metric;
        let labels = Labels {
            direction: (metric.direction > 0.0).then_some(pass.direction.into()),
            colour: (metric.colour > 0.0).then(|| partition.site.get_colour_index(pass).into()),
            plate: (metric.plate > 0.0).then(|| partition.get_vehicle(pass)),
        };
        let kmh = if metric.per_kmh > 0.0 { pass.speed.to_kmh() } else { None };
        let speed_cell = kmh.map(|kmh| ((kmh + 0.05) / self.cell_kmh) as u32);
        AttributeKey { checkpoint: pass.checkpoint, labels, speed_cell }
    }

    /// Packs the fields of `pass` that determine its attribute key into one integer.
    fn pack_attribute_key(&self, pass: &Pass) -> u128 {
        let mask = |has_weight: bool, field: u32| u128::from(if has_weight { field } else { 0 });
        u128::from(pass.checkpoint)
            | mask(self.metric.direction > 0.0, pass.direction.into()) << 32
            | mask(self.metric.colour > 0.0, pass.appearance.into()) << 48
            | mask(self.metric.per_kmh > 0.0, pass.speed.to_tenths_kmh().unwrap_or(u16::MAX).into()) << 64
            | mask(self.metric.plate > 0.0, pass.plate) << 80
    }

    fn aggregate_passes(&self, partition: &Partition<'_>) -> Result<MicroClusterSet> {
        let mut cluster_set = MicroClusterSet {
            attribute_keys: Vec::new(),
            clusters: Vec::new(),
            threshold: VehicleSamplePool::new(partition.min_vehicles),
        };
        let mut attribute_keys = Interner::default();
        let mut sparse: HashMap<(u32, i64), ClusterTotals> = HashMap::new();
        // A cycle has few cells, so the first attribute keys get one slot per cell and need no hashing.
        let cell_count = self
            .get_cycle()
            .period()
            .map_or(MAX_DENSE_SLOTS + 1, |period| self.get_cell(period - MILLISECOND) as usize + 1);
        let max_dense_keys = MAX_DENSE_SLOTS / cell_count;
        let mut dense: Vec<ClusterTotals> = Vec::new();
        // Caches the latest attribute key by checkpoint and direction, so that most passes skip the hash
        // lookup.
        let mut key_cache = [(u128::MAX, 0); 64];
        partition.scan_passes(|passes| {
            for pass in passes {
                let packed_key = self.pack_attribute_key(pass);
                let slot = &mut key_cache[(pass.checkpoint as usize * 8 + usize::from(pass.direction)) % 64];
                if slot.0 != packed_key {
                    let key_index = attribute_keys.intern(self.get_attribute_key(partition, pass));
                    let dense_length = attribute_keys.len().min(max_dense_keys) * cell_count;
                    if dense.len() < dense_length {
                        dense.resize(dense_length, ClusterTotals::default());
                    }
                    *slot = (packed_key, key_index);
                }
                let folded = self.get_cycle().fold_time(pass.wall_clock());
                let cell = self.get_cell(folded);
                let totals = match dense.get_mut((slot.1 as usize * cell_count).wrapping_add(cell as usize)) {
                    Some(totals) => totals,
                    None => sparse.entry((slot.1, cell)).or_default(),
                };
                totals.record_count += 1;
                totals.seconds += folded.div_euclid(SECOND);
                if cluster_set.threshold.is_enabled() {
                    cluster_set.threshold.add_vehicle(&mut totals.vehicles, || partition.get_vehicle(pass));
                }
            }
        })?;
        cluster_set.attribute_keys = attribute_keys.into_keys();
        cluster_set
            .clusters
            .reserve_exact(dense.iter().filter(|totals| totals.record_count > 0).count() + sparse.len());
        let dense = dense.chunks(cell_count).zip(0..).flat_map(|(row, key_index)| {
            row.iter()
                .zip(0..)
                .filter(|(totals, _)| totals.record_count > 0)
                .map(move |(&totals, cell)| ((key_index, cell), totals))
        });
        cluster_set.clusters.extend(dense.chain(sparse).map(
            |((key_index, cell), ClusterTotals { record_count, vehicles, seconds })| MicroCluster {
                cell,
                key_index,
                record_count,
                seconds: seconds - i64::from(record_count) * self.get_origin_second(cell),
                vehicles,
                padding: 0,
            },
        ));
        Ok(cluster_set)
    }
}

/// The micro-clusters of one partition.
#[derive(Serialize, Deserialize)]
pub struct MicroClusterSet {
    /// Unordered.
    pub attribute_keys: Vec<AttributeKey>,
    /// Unordered.
    #[serde(with = "myrmex_model::codec::verbatim")]
    pub clusters: Vec<MicroCluster>,
    pub threshold: VehicleSamplePool,
}

impl MicroClusterSet {
    /// Merges `other`, which must cover different passes of the same neighbourhood.
    fn merge_cluster(&mut self, other: Self) {
        let mut attribute_keys: Interner<_> = self.attribute_keys.iter().copied().collect();
        let key_indexes: Vec<u32> =
            other.attribute_keys.iter().map(|&key| attribute_keys.intern(key)).collect();
        self.attribute_keys = attribute_keys.into_keys();
        let key = |cluster: &MicroCluster| (cluster.key_index, cluster.cell);
        let existing_count = self.clusters.len();
        // The list is mostly sorted already, which the stable sort exploits.
        self.clusters.sort_by_key(key);
        for source in other.clusters {
            let key_index = key_indexes[source.key_index as usize];
            let vehicles = VehicleListId::default();
            let index = self.clusters[..existing_count]
                .binary_search_by_key(&(key_index, source.cell), key)
                .unwrap_or_else(|_| {
                    self.clusters.push(MicroCluster {
                        key_index,
                        record_count: 0,
                        seconds: 0,
                        vehicles,
                        ..source
                    });
                    self.clusters.len() - 1
                });
            let target = &mut self.clusters[index];
            target.record_count += source.record_count;
            target.seconds += source.seconds;
            self.threshold.merge_list(&mut target.vehicles, &other.threshold, source.vehicles);
        }
    }
}

/// The incremental aggregate that computes the micro-clusters of a site.
#[derive(Serialize)]
pub struct MicroClusterAggregate<'a> {
    lattice: &'a Lattice,
    /// The neighbourhood of each checkpoint, as the partitioning assigns it.
    neighbourhoods: Vec<u32>,
}

impl<'a> MicroClusterAggregate<'a> {
    pub fn new(lattice: &'a Lattice, site: &SiteCatalog) -> Self {
        Self { lattice, neighbourhoods: site.compute_neighbourhoods(lattice.metric.get_radius_metres()) }
    }
}

impl IncrementalAggregate for MicroClusterAggregate<'_> {
    const NAME: &'static str = "spots";
    /// By neighbourhood.
    type Value = BTreeMap<u32, MicroClusterSet>;

    fn get_partitioning(&self) -> Partitioning {
        Partitioning::ByLocation { margin_metres: self.lattice.metric.get_radius_metres() }
    }

    fn map(&self, partition: &Partition<'_>) -> Result<Self::Value> {
        let cluster_set = self.lattice.aggregate_passes(partition)?;
        let neighbourhood = cluster_set
            .attribute_keys
            .first()
            .map(|attribute_key| self.neighbourhoods[attribute_key.checkpoint as usize]);
        Ok(neighbourhood.zip(Some(cluster_set)).into_iter().collect())
    }

    fn combine(&self, into: &mut Self::Value, other: Self::Value) {
        for (neighbourhood, source) in other {
            match into.get_mut(&neighbourhood) {
                Some(target) => target.merge_cluster(source),
                None => _ = into.insert(neighbourhood, source),
            }
        }
    }

    fn merge_delta(&self, cached: &mut Self::Value, delta: Self::Value) {
        self.combine(cached, delta);
    }
}
