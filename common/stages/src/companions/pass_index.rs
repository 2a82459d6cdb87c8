//! One partition's passes, indexed by directed checkpoint and by vehicle, and the query for a trip's
//! co-occurrences.

use std::ops::Range;

use super::null_model::compute_closeness;
use super::params::CoOccurrenceRules;
use crate::shared::by_plate::PlateMap;
use myrmex_model::collections::Interner;
use myrmex_model::record::Pass;
use myrmex_model::time::{Duration, Instant};
use myrmex_model::vehicle::Pseudonym;

/// Where a window holds more passes than this, a bounded query narrows it.
const MAX_NEIGHBOUR_COUNT: usize = 96;

/// Where a window holds more passes than this, a bounded query pairs recurring vehicles only. In such
/// traffic, a single joint trip is too common to become a candidate.
const DENSE_NEIGHBOUR_COUNT: usize = 24;

/// A pass in a vehicle's list. Times are milliseconds from the origin of the index.
#[derive(Clone, Copy, Default)]
pub struct VehiclePass {
    time_ms: i32,
    directed_checkpoint: u32,
    /// The range of the directed checkpoint lists that lies within the window.
    neighbours: [u32; 2],
}

/// A pass in a directed checkpoint's list.
#[derive(Clone, Copy, Default)]
struct DirectedCheckpointPass {
    time_ms: i32,
    vehicle_index: u32,
}

/// Counts the leading passes before `time_ms`. The count is usually small, so that case is branchless.
#[inline]
fn count_before(passes: &[DirectedCheckpointPass], time_ms: i32) -> usize {
    match passes.first_chunk::<6>() {
        Some([head @ .., next]) if next.time_ms >= time_ms => {
            head.iter().map(|other| usize::from(other.time_ms < time_ms)).sum()
        }
        _ => passes.iter().take_while(|other| other.time_ms < time_ms).count(),
    }
}

/// Numbered lists in one allocation, built by a stable counting sort.
struct FlattenedLists<T> {
    items: Vec<T>,
    offsets: Vec<u32>,
}

impl<T: Copy + Default> FlattenedLists<T> {
    fn new(list_count: usize, items: impl Iterator<Item = (u32, T)> + Clone) -> Self {
        let mut offsets = vec![0u32; list_count + 2];
        items.clone().for_each(|(list, _)| offsets[list as usize + 2] += 1);
        (2..offsets.len()).for_each(|list| offsets[list] += offsets[list - 1]);
        let mut sorted = vec![T::default(); offsets[list_count + 1] as usize];
        for (list, item) in items {
            let next = &mut offsets[list as usize + 1];
            sorted[*next as usize] = item;
            *next += 1;
        }
        Self { items: sorted, offsets }
    }

    fn get_range(&self, list: u32) -> Range<usize> {
        self.offsets[list as usize] as usize..self.offsets[list as usize + 1] as usize
    }

    fn get_list(&self, list: u32) -> &[T] {
        &self.items[self.get_range(list)]
    }
}

/// Another vehicle's co-occurrences with one trip.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct CoOccurrence {
    pub partner_index: u32,
    /// The time of the trip's own pass at the first co-occurrence.
    pub start_ms: i32,
    end_ms: i32,
    pub co_occurrence_count: u32,
    pub closeness: u32,
}

/// The result of the latest query, and scratch space for the next.
#[derive(Default)]
pub struct QueryBuffer {
    pub co_occurrences: Vec<CoOccurrence>,
    /// By vehicle index, the index of its latest co-occurrence. Stale unless that entry names the vehicle.
    latest_indexes: Vec<u32>,
}

#[derive(Clone, Copy)]
pub struct TripQuery<'a> {
    pub vehicle_index: u32,
    pub trip: &'a [VehiclePass],
    /// Added to the times of `trip`.
    pub shift_ms: i32,
    /// Partners with a lower index are ignored.
    pub min_partner_index: u32,
    /// Whether [`MAX_NEIGHBOUR_COUNT`] and [`DENSE_NEIGHBOUR_COUNT`] apply.
    pub is_bounded: bool,
}

pub struct PassIndex {
    /// Sorted; a vehicle index refers to this list.
    pub vehicles: Vec<Pseudonym>,
    is_recurring: Vec<bool>,
    by_vehicle: FlattenedLists<VehiclePass>,
    by_directed_checkpoint: FlattenedLists<DirectedCheckpointPass>,
    window_ms: i32,
    trip_gap_ms: i32,
}

impl PassIndex {
    /// `passes` are sorted by instant, and lie within a few days of `origin`.
    pub fn new(
        passes: &[Pass],
        origin: Instant,
        rules: CoOccurrenceRules,
        get_vehicle: impl Fn(&Pass) -> Pseudonym,
        is_recurring: impl Fn(Pseudonym) -> bool,
    ) -> Self {
        let mut vehicle_indexes = PlateMap::<u32>::default();
        let mut plates = Vec::new();
        for pass in passes {
            if std::mem::replace(vehicle_indexes.entry(pass.plate), 1) == 0 {
                plates.push((get_vehicle(pass), pass.plate));
            }
        }
        plates.sort_unstable();
        let mut vehicles = Vec::new();
        for spellings in plates.chunk_by(|a, b| a.0 == b.0) {
            spellings.iter().for_each(|&(_, plate)| *vehicle_indexes.entry(plate) = vehicles.len() as u32);
            vehicles.push(spellings[0].0);
        }

        let window_ms = rules.window.as_millis() as i32;
        let mut directed_checkpoint_indexes = Interner::default();
        let mut latest_passes = vec![(u32::MAX, 0); vehicles.len()];
        let mut entries = Vec::with_capacity(passes.len());
        for pass in passes {
            let vehicle_index = *vehicle_indexes.entry(pass.plate);
            let directed_checkpoint = directed_checkpoint_indexes.intern(pass.directed_checkpoint());
            let time_ms = (pass.instant - origin).as_millis() as i32;
            // Repeated reads on one directed checkpoint within the window are one pass.
            let (latest_directed_checkpoint, latest_time_ms) = latest_passes[vehicle_index as usize];
            if latest_directed_checkpoint != directed_checkpoint || time_ms - latest_time_ms > window_ms {
                latest_passes[vehicle_index as usize] = (directed_checkpoint, time_ms);
                entries
                    .push((vehicle_index, VehiclePass { time_ms, directed_checkpoint, neighbours: [0; 2] }));
            }
        }
        let directed_checkpoint_passes = entries.iter().map(|&(vehicle_index, pass)| {
            (pass.directed_checkpoint, DirectedCheckpointPass { time_ms: pass.time_ms, vehicle_index })
        });
        let by_directed_checkpoint =
            FlattenedLists::new(directed_checkpoint_indexes.len(), directed_checkpoint_passes);
        // The entries are sorted by time, so each directed checkpoint's window only moves forward.
        let mut windows: Vec<[u32; 2]> =
            by_directed_checkpoint.offsets.iter().map(|&offset| [offset; 2]).collect();
        for (_, pass) in &mut entries {
            let directed_checkpoint_end = by_directed_checkpoint.get_range(pass.directed_checkpoint).end;
            let [start, end] = &mut windows[pass.directed_checkpoint as usize];
            *start += count_before(
                &by_directed_checkpoint.items[*start as usize..directed_checkpoint_end],
                pass.time_ms - window_ms,
            ) as u32;
            *end += count_before(
                &by_directed_checkpoint.items[*end as usize..directed_checkpoint_end],
                pass.time_ms + window_ms + 1,
            ) as u32;
            pass.neighbours = [*start, *end];
        }
        Self {
            by_directed_checkpoint,
            by_vehicle: FlattenedLists::new(vehicles.len(), entries.iter().copied()),
            is_recurring: vehicles.iter().copied().map(is_recurring).collect(),
            vehicles,
            window_ms,
            trip_gap_ms: rules.trip_gap.as_millis() as i32,
        }
    }

    /// Returns a vehicle's passes within `times_ms`, split into trips.
    pub fn get_trips(
        &self,
        vehicle_index: u32,
        times_ms: &Range<i32>,
    ) -> impl Iterator<Item = &[VehiclePass]> {
        let passes = self.by_vehicle.get_list(vehicle_index);
        let start = passes.partition_point(|pass| pass.time_ms < times_ms.start);
        let end = passes.partition_point(|pass| pass.time_ms < times_ms.end);
        passes[start..end].chunk_by(|a, b| b.time_ms - a.time_ms <= self.trip_gap_ms)
    }

    pub fn find_co_occurrences(&self, query: TripQuery<'_>, buffer: &mut QueryBuffer) {
        let QueryBuffer { co_occurrences, latest_indexes } = buffer;
        latest_indexes.resize(self.vehicles.len(), 0);
        co_occurrences.clear();
        for pass in query.trip {
            let time_ms = pass.time_ms + query.shift_ms;
            let mut neighbours = match query.shift_ms {
                0 => {
                    &self.by_directed_checkpoint.items
                        [pass.neighbours[0] as usize..pass.neighbours[1] as usize]
                }
                _ => select_passes_in_window(
                    self.by_directed_checkpoint.get_list(pass.directed_checkpoint),
                    time_ms,
                    self.window_ms,
                ),
            };
            let is_dense = query.is_bounded && neighbours.len() > DENSE_NEIGHBOUR_COUNT;
            if is_dense {
                if !self.is_recurring[query.vehicle_index as usize] {
                    continue;
                }
                neighbours = limit_neighbours(neighbours, time_ms, self.window_ms);
            }
            for other in neighbours {
                let partner_index = other.vehicle_index;
                if partner_index < query.min_partner_index
                    || partner_index == query.vehicle_index
                    || is_dense && !self.is_recurring[partner_index as usize]
                {
                    continue;
                }
                let closeness = compute_closeness(
                    Duration::from_millis((other.time_ms - time_ms).abs().into()),
                    Duration::from_millis(self.window_ms.into()),
                );
                let latest_index = &mut latest_indexes[partner_index as usize];
                match co_occurrences.get_mut(*latest_index as usize) {
                    Some(latest)
                        if latest.partner_index == partner_index
                            && pass.time_ms - latest.end_ms <= self.trip_gap_ms =>
                    {
                        latest.end_ms = pass.time_ms;
                        latest.co_occurrence_count += 1;
                        latest.closeness += closeness;
                    }
                    _ => {
                        *latest_index = co_occurrences.len() as u32;
                        co_occurrences.push(CoOccurrence {
                            partner_index,
                            start_ms: pass.time_ms,
                            end_ms: pass.time_ms,
                            co_occurrence_count: 1,
                            closeness,
                        });
                    }
                }
            }
        }
    }
}

fn select_passes_in_window(
    passes: &[DirectedCheckpointPass],
    time_ms: i32,
    radius_ms: i32,
) -> &[DirectedCheckpointPass] {
    let tail = &passes[passes.partition_point(|other| other.time_ms < time_ms - radius_ms)..];
    &tail[..tail.partition_point(|other| other.time_ms <= time_ms + radius_ms)]
}

/// Narrows the window around `time_ms` to a half or a quarter, so that at most [`MAX_NEIGHBOUR_COUNT`] passes
/// remain. Returns no passes for a denser burst, whose pairs would displace all other candidates.
fn limit_neighbours(
    neighbours: &[DirectedCheckpointPass],
    time_ms: i32,
    window_ms: i32,
) -> &[DirectedCheckpointPass] {
    let mut selections = [1, 2, 4]
        .into_iter()
        .map(|divisor| select_passes_in_window(neighbours, time_ms, window_ms / divisor));
    selections.find(|passes| passes.len() <= MAX_NEIGHBOUR_COUNT).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use bytemuck::Zeroable;
    use myrmex_model::time::MILLISECOND;
    use proptest::prelude::*;

    use super::*;

    const RULES: CoOccurrenceRules =
        CoOccurrenceRules { window: Duration::from_millis(10), trip_gap: Duration::from_seconds(100) };

    fn build_pass(plate: u32, checkpoint: u32, instant_ms: i64) -> Pass {
        Pass { instant: Instant::from_millis(instant_ms), plate, checkpoint, ..Pass::zeroed() }
    }

    /// Returns the closeness of each partner of the lowest plate.
    fn query_first_vehicle(mut passes: Vec<Pass>, shift_ms: i32) -> BTreeMap<u64, u32> {
        passes.sort_by_key(|pass| pass.instant);
        let index =
            PassIndex::new(&passes, Instant::EPOCH, RULES, |pass| Pseudonym(pass.plate.into()), |_| true);
        let trip = index.get_trips(0, &(0..i32::MAX)).next().unwrap();
        let query = TripQuery { vehicle_index: 0, trip, shift_ms, min_partner_index: 0, is_bounded: true };
        let mut buffer = QueryBuffer::default();
        index.find_co_occurrences(query, &mut buffer);
        let entries = buffer.co_occurrences.iter();
        entries.map(|entry| (index.vehicles[entry.partner_index as usize].0, entry.closeness)).collect()
    }

    proptest! {
        #![proptest_config(myrmex_model::testing::make_seeded_config())]

        #[test]
        fn co_occurrences_match_a_comparison_of_all_passes(
            instants in prop::collection::btree_map((0..8u32, 0..5u32), 0..60i64, 1..40),
            shift_ms in prop::sample::select(vec![0, 20]),
        ) {
            let passes: Vec<Pass> =
                instants.iter().map(|(&(plate, checkpoint), &instant)| build_pass(plate, checkpoint, instant)).collect();
            let mut expected = BTreeMap::new();
            for own in passes.iter().filter(|pass| pass.plate == passes[0].plate) {
                for other in passes.iter().filter(|pass| pass.plate != own.plate && pass.checkpoint == own.checkpoint) {
                    let gap = (own.instant + i64::from(shift_ms) * MILLISECOND - other.instant).abs();
                    if gap <= RULES.window {
                        *expected.entry(u64::from(other.plate)).or_insert(0) +=
                            compute_closeness(gap, RULES.window);
                    }
                }
            }
            prop_assert_eq!(query_first_vehicle(passes, shift_ms), expected);
        }
    }

    #[test]
    fn a_burst_at_one_checkpoint_adds_no_pairs_and_hides_no_partner() {
        let mut passes: Vec<Pass> = (0..10_000).map(|plate| build_pass(plate, 0, 5)).collect();
        passes.extend([build_pass(0, 1, 100), build_pass(7, 1, 100)]);
        assert_eq!(query_first_vehicle(passes, 0), [(7, 10)].into());
    }
}
