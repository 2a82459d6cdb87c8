//! The speed filter of APDS: each fix must be reachable from the previous fix, and the next from it.
//!
//! Testing each fix against the last retained one would let a bad first fix reject the whole track. Instead,
//! the track is split into runs at every step that is too fast, and the runs are chained to retain the most
//! fixes. Runs that are mutually unreachable are joined by a jump, which has a cost.

use super::point::TrackPoint;
use super::{CleaningOptions, CoordinateSystem};

/// The maximum number of fixes that a link may trim from the ends of the two runs that it joins. A bad fix
/// after a sampling gap is reachable from the previous fix, and so ends a good run.
pub(super) const MAX_TRIMMED_FIXES: usize = 2;

/// The number of preceding runs searched for a link, which keeps the time linear on pure noise.
const MAX_SEARCHED_RUNS: usize = 256;

const TOLERATED_DEVIATIONS: f64 = 4.0;

pub(super) struct SpeedLimit {
    coordinate_system: CoordinateSystem,
    metres_per_ms: f64,
    tolerance_metres: f64,
}

impl SpeedLimit {
    pub fn new(coordinate_system: CoordinateSystem, cleaning: &CleaningOptions) -> Self {
        let tolerance_metres = TOLERATED_DEVIATIONS * cleaning.fix_error.amount();
        Self { coordinate_system, metres_per_ms: cleaning.max_speed.amount() / 3600.0, tolerance_metres }
    }

    #[inline]
    pub fn is_reachable(&self, from: &TrackPoint, to: &TrackPoint) -> bool {
        let radius = self.metres_per_ms * (to.instant - from.instant).as_millis_f64() + self.tolerance_metres;
        self.coordinate_system.compute_ground_distance(from.position, to.position) <= radius
    }
}

/// Returns the cost of a jump in fixes. It is lower in a short track, where a jump could otherwise never be
/// chosen.
pub(super) fn compute_jump_cost(cleaning: &CleaningOptions, fix_count: usize) -> i64 {
    i64::from(cleaning.jump_cost).min((fix_count as i64 / 4).max(2))
}

/// The best chain that ends at some fix.
#[derive(Clone, Copy)]
struct FixChain {
    /// The number of retained fixes minus the cost of the jumps.
    score: i64,
    /// The path length. It breaks ties in `score`, since a bad fix causes a detour.
    metres: f64,
    /// The index of the previous fix in the chain.
    previous: Option<usize>,
    follows_jump: bool,
}

impl FixChain {
    fn is_better_than(&self, other: &Self) -> bool {
        self.score > other.score || (self.score == other.score && self.metres < other.metres)
    }
}

struct ReachableRun {
    start: usize,
    last: usize,
    /// The index of the last fix of the best chain over this run and all earlier ones.
    best_end: usize,
}

/// Removes unreachable points, sets `follows_jump` on the others, and returns the number of jumps.
pub(super) fn remove_unreachable(
    track: &mut Vec<TrackPoint>,
    coordinate_system: CoordinateSystem,
    cleaning: &CleaningOptions,
) -> u64 {
    let speed_limit = SpeedLimit::new(coordinate_system, cleaning);
    let run_lengths: Vec<usize> =
        track.chunk_by(|from, to| speed_limit.is_reachable(from, to)).map(<[_]>::len).collect();
    if run_lengths.len() < 2 {
        return 0;
    }
    let (chains, end) =
        find_best_chains(track, &run_lengths, &speed_limit, compute_jump_cost(cleaning, track.len()));
    let mut is_retained = vec![false; track.len()];
    let mut jump_count = 0;
    for index in std::iter::successors(Some(end), |&index| chains[index].previous) {
        is_retained[index] = true;
        track[index].follows_jump = chains[index].follows_jump;
        jump_count += u64::from(chains[index].follows_jump);
    }
    let mut is_retained = is_retained.into_iter();
    track.retain(|_| is_retained.next() == Some(true));
    jump_count
}

/// Returns the best chain that ends at each fix, and the index at which the best of all ends.
fn find_best_chains(
    track: &[TrackPoint],
    run_lengths: &[usize],
    speed_limit: &SpeedLimit,
    jump_cost: i64,
) -> (Vec<FixChain>, usize) {
    let mut chains = Vec::<FixChain>::with_capacity(track.len());
    let mut runs = Vec::<ReachableRun>::new();
    let mut best_end = 0;
    for &length in run_lengths {
        let start = chains.len();
        for (depth, point) in track[start..start + length].iter().enumerate() {
            let extend_chain = |from: usize| FixChain {
                score: chains[from].score + 1,
                metres: chains[from].metres + track[from].position.compute_distance(point.position),
                previous: Some(from),
                follows_jump: false,
            };
            let mut best = match depth {
                0 if start > 0 && chains[best_end].score > jump_cost => FixChain {
                    score: chains[best_end].score + 1 - jump_cost,
                    follows_jump: true,
                    ..extend_chain(best_end)
                },
                0 => FixChain { score: 1, metres: 0.0, previous: None, follows_jump: false },
                _ => extend_chain(start + depth - 1),
            };
            if depth <= MAX_TRIMMED_FIXES {
                for run in runs.iter().rev().take(MAX_SEARCHED_RUNS) {
                    if chains[run.best_end].score + 1 < best.score {
                        break;
                    }
                    for from in (run.start..=run.last).rev().take(1 + MAX_TRIMMED_FIXES - depth) {
                        if speed_limit.is_reachable(&track[from], point)
                            && extend_chain(from).is_better_than(&best)
                        {
                            best = extend_chain(from);
                        }
                    }
                }
            }
            chains.push(best);
        }
        let last = chains.len() - 1;
        if start == 0 || chains[last].is_better_than(&chains[best_end]) {
            best_end = last;
        }
        runs.push(ReachableRun { start, last, best_end });
    }
    (chains, best_end)
}
