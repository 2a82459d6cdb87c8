//! Decides from the order of the rows to which occurrence of a repeated daylight-saving hour a time belongs.
//!
//! A log in time order steps back once, at the clock change. That holds for a whole table that is sorted by
//! time, or else for each vehicle's rows.

use std::collections::BTreeMap;

use myrmex_model::record::Record;
use myrmex_model::time::{Duration, Instant};

/// The largest step back that is still a late row, and the largest step within a continuous track.
pub const MAX_SMALL_STEP: Duration = Duration::from_minutes(10);

/// What is needed to reject a row after its block is gone.
pub struct SourceRow {
    pub line: u64,
    pub text: String,
    pub vehicle: String,
}

/// A record whose written time occurred twice.
pub struct RepeatedRecord<R> {
    pub occurrences: [R; 2],
    pub source_row: SourceRow,
    /// The index of the occurrence that continues the adjacent row of the same vehicle.
    adjacent_occurrence: Option<usize>,
}

/// The numbers of steps from one row to the next, forwards and backwards in time.
#[derive(Clone, Copy, Default)]
struct StepCounts {
    all: [u64; 2],
    same_vehicle: [u64; 2],
    /// Steps over `MAX_SMALL_STEP`, except those within the repeated hour.
    large: [u64; 2],
}

/// The records of one block that lie in a repeated hour, and the order of the block's rows.
pub struct RepeatedHourBlock<R> {
    records: Vec<RepeatedRecord<R>>,
    steps: StepCounts,
}

impl<R: Record> RepeatedHourBlock<R> {
    /// Removes the repeated records from `records`, which hold their first occurrence. `second_occurrences` has
    /// their indices in ascending order.
    #[cold]
    pub fn extract(records: &mut Vec<R>, second_occurrences: Vec<(usize, R, SourceRow)>) -> Self {
        let mut repeated: BTreeMap<usize, RepeatedRecord<R>> = second_occurrences
            .into_iter()
            .map(|(index, second, source_row)| {
                (
                    index,
                    RepeatedRecord {
                        occurrences: [records[index], second],
                        source_row,
                        adjacent_occurrence: None,
                    },
                )
            })
            .collect();
        let mut steps = StepCounts::default();
        for (index, [previous, next]) in records.array_windows().enumerate() {
            let step = next.instant() - previous.instant();
            let is_same_vehicle = previous.plate() == next.plate();
            let is_repeated = [index, index + 1].map(|index| repeated.contains_key(&index));
            if step != Duration::ZERO {
                let direction = usize::from(step < Duration::ZERO);
                steps.all[direction] += 1;
                steps.same_vehicle[direction] += u64::from(is_same_vehicle);
                steps.large[direction] += u64::from(step.abs() > MAX_SMALL_STEP && is_repeated != [true; 2]);
            }
            let (own_index, neighbour) = if is_repeated[0] { (index, next) } else { (index + 1, previous) };
            if let Some(own) =
                repeated.get_mut(&own_index).filter(|_| is_same_vehicle && is_repeated != [true; 2])
            {
                let is_adjacent =
                    |record: &R| (record.instant() - neighbour.instant()).abs() <= MAX_SMALL_STEP;
                own.adjacent_occurrence =
                    own.adjacent_occurrence.or(own.occurrences.iter().position(is_adjacent));
            }
        }
        let mut indices = 0..;
        records.retain(|_| indices.next().is_some_and(|index| !repeated.contains_key(&index)));
        Self { records: repeated.into_values().collect(), steps }
    }
}

/// Resolves the blocks of one table, given in input order. Returns the resolved records and those that remain
/// ambiguous.
pub fn resolve_repeated_hours<R: Record>(
    blocks: Vec<RepeatedHourBlock<R>>,
) -> (Vec<R>, Vec<RepeatedRecord<R>>) {
    let sum = |select: fn(&StepCounts) -> [u64; 2]| {
        [0, 1].map(|direction| blocks.iter().map(|block| select(&block.steps)[direction]).sum::<u64>())
    };
    let find_direction =
        |counts: [u64; 2]| (0..2).find(|&index| counts[index] >= (2 * counts[1 - index]).max(1));
    let table_direction = find_direction(sum(|steps| steps.all));
    let direction = find_direction(sum(|steps| steps.same_vehicle)).or(table_direction);
    let is_sorted_by_time = table_direction == direction
        && direction.is_some_and(|index| sum(|steps| steps.large)[1 - index] == 0);
    let mut records: Vec<RepeatedRecord<R>> = blocks.into_iter().flat_map(|block| block.records).collect();
    if direction == Some(1) {
        records.reverse();
    }
    // The first occurrences of one clock change lie on one local date.
    let mut by_date = BTreeMap::<i32, Vec<RepeatedRecord<R>>>::new();
    for record in records {
        by_date.entry(record.occurrences[0].wall_clock().epoch_day()).or_default().push(record);
    }
    let mut resolved = Vec::new();
    let mut ambiguous = Vec::new();
    let mut split_at = |group: &[RepeatedRecord<R>], change_index: usize| {
        resolved.extend(
            group
                .iter()
                .enumerate()
                .map(|(index, record)| record.occurrences[usize::from(index >= change_index)]),
        );
    };
    for group in by_date.into_values() {
        if let Some(change_index) = find_only_step_back(&group, MAX_SMALL_STEP).filter(|_| is_sorted_by_time)
        {
            split_at(&group, change_index);
            continue;
        }
        let mut by_plate = BTreeMap::<u32, Vec<RepeatedRecord<R>>>::new();
        for record in group {
            by_plate.entry(record.occurrences[0].plate()).or_default().push(record);
        }
        for track in by_plate.into_values() {
            match direction.and_then(|_| find_change_in_track(&track)) {
                Some(change_index) => split_at(&track, change_index),
                None => ambiguous.extend(track),
            }
        }
    }
    (resolved, ambiguous)
}

/// Returns the index of the first record of one vehicle's `track` that follows the clock change.
fn find_change_in_track<R: Record>(track: &[RepeatedRecord<R>]) -> Option<usize> {
    let find_step = |tolerance| find_only_step_back(track, tolerance);
    let is_adjacent_to =
        |occurrence| track.iter().any(|record| record.adjacent_occurrence == Some(occurrence));
    match (find_step(MAX_SMALL_STEP), is_adjacent_to(0), is_adjacent_to(1)) {
        (Some(index), ..) => Some(index),
        // A continuous track that only enters or only leaves the hour lies on one side of the change.
        (None, true, false) => Some(track.len()),
        (None, false, true) => Some(0),
        (None, true, true) => find_step(Duration::ZERO),
        (None, false, false) => None,
    }
}

/// Returns the index of the record that is over `tolerance` earlier than its predecessor, if there is only one.
fn find_only_step_back<R: Record>(records: &[RepeatedRecord<R>], tolerance: Duration) -> Option<usize> {
    let get_instant = |index: usize| -> Instant { records[index].occurrences[0].instant() };
    let mut indices =
        (1..records.len()).filter(|&index| get_instant(index - 1) - get_instant(index) > tolerance);
    indices.next().filter(|_| indices.next().is_none())
}
