//! Finds checkpoints whose links imply a speed far above that of the other links. A slow link alone is no
//! contradiction, since congestion or a detour explains it.

use super::asymmetry::{MIN_OFFSET, list_estimates};
use super::sites::{SiteEvidence, blame_sites};
use super::{Contradiction, ContradictionKind, LinkGraph, format_offset};
use crate::shared::global_catalog::GlobalCatalog;
use crate::shared::links::TravelTimes;
use myrmex_model::statistics::find_upper_median;
use myrmex_model::time::{Duration, HOUR};

/// The speed of a shorter link depends on where exactly the cameras read.
const MIN_METRES: f64 = 200.0;

/// Added to each travel time, for the jitter of the clocks.
const JITTER: Duration = Duration::from_seconds(5);

/// A link is too fast above this speed, if it also has [`MIN_MEDIAN_RATIO`] times the median speed of all links.
const MAX_ROAD_KMH: f64 = 200.0;
const MIN_MEDIAN_RATIO: f64 = 2.0;

/// A link is also too fast at this many times the speed that nine in ten links do not exceed. That is more than a
/// motorway gains on the streets of a town.
const MIN_DECILE_RATIO: f64 = 5.0;

/// A checkpoint is blamed only if the speeds of its trips differ from the median by this factor, in the geometric mean.
const MIN_MEAN_DEVIATION: f64 = 1.5;

/// The offsets that the arriving and the leaving links imply agree within this fraction of their sum.
const MAX_OFFSET_DEVIATION: f64 = 0.25;

struct MeasuredLink {
    neighbour: u32,
    is_arriving: bool,
    trip_count: u64,
    metres: f64,
    median_time: Duration,
    kmh: f64,
    /// The speed if the clock resolution has shortened the travel time as much as it can.
    min_kmh: f64,
}

fn measure_links(
    graph: &LinkGraph<'_>,
    checkpoint: u32,
    get_metres: &dyn Fn(u32, u32) -> Option<f64>,
) -> Vec<MeasuredLink> {
    let measure_link = |neighbour, times: &TravelTimes, is_arriving| {
        let metres =
            if is_arriving { get_metres(neighbour, checkpoint) } else { get_metres(checkpoint, neighbour) };
        let metres = metres.filter(|&metres| metres >= MIN_METRES)?;
        let compute_kmh = |time: Duration| metres / 1000.0 / (time + JITTER).div_duration_f64(HOUR);
        let median_time = times.get_median();
        Some(MeasuredLink {
            neighbour,
            is_arriving,
            trip_count: times.count_trips(),
            metres,
            median_time,
            kmh: compute_kmh(median_time),
            min_kmh: compute_kmh(median_time + graph.get_resolution(checkpoint, neighbour)),
        })
    };
    let arriving =
        graph.iter_incoming(checkpoint).filter_map(|(source, times)| measure_link(source, times, true));
    let leaving =
        graph.iter_outgoing(checkpoint).filter_map(|(target, times)| measure_link(target, times, false));
    arriving.chain(leaving).collect()
}

/// Returns the clock offset that would give the busiest arriving and the busiest leaving link the speed `usual_kmh`.
fn estimate_offset(busiest_links: [&MeasuredLink; 2], usual_kmh: f64) -> Option<Duration> {
    let [arrival_delay, departure_delay] =
        busiest_links.map(|link| link.median_time - HOUR.mul_f64(link.metres / 1000.0 / usual_kmh));
    let doubled_offset = arrival_delay - departure_delay;
    ((arrival_delay + departure_delay).abs() <= doubled_offset.abs().mul_f64(MAX_OFFSET_DEVIATION))
        .then_some(doubled_offset / 2)
}

/// Returns whether several two-way links show that the clock of `checkpoint` is right.
fn has_verified_clock(graph: &LinkGraph<'_>, checkpoint: u32) -> bool {
    let mut offsets =
        Vec::from_iter(list_estimates(graph, checkpoint).iter().map(|estimate| estimate.offset.abs()));
    offsets.len() > 1 && find_upper_median(&mut offsets).is_some_and(|offset| offset < MIN_OFFSET / 2)
}

fn describe_link(catalog: &GlobalCatalog, link: &MeasuredLink) -> String {
    let preposition = if link.is_arriving { "from" } else { "to" };
    format!("{:.0} km/h {preposition} {}", link.kmh, catalog.checkpoints[link.neighbour as usize].name)
}

/// Returns the median speed of the links, and the speed above which a link is too fast, in km/h.
fn infer_speeds(graph: &LinkGraph<'_>, get_metres: &dyn Fn(u32, u32) -> Option<f64>) -> Option<(f64, f64)> {
    let all_links =
        graph.iter_checkpoints().flat_map(|checkpoint| measure_links(graph, checkpoint, get_metres));
    let mut speeds = Vec::from_iter(all_links.filter(|link| link.is_arriving).map(|link| link.kmh));
    speeds.sort_by(f64::total_cmp);
    let last_index = speeds.len().checked_sub(1)?;
    let usual_kmh = speeds[last_index / 2];
    Some((
        usual_kmh,
        MAX_ROAD_KMH.max(MIN_MEDIAN_RATIO * usual_kmh).min(MIN_DECILE_RATIO * speeds[last_index * 9 / 10]),
    ))
}

/// Blames the sites of which at least half the trips to and from other sites are too fast.
pub fn find_site_speeds(
    catalog: &GlobalCatalog,
    graph: &mut LinkGraph<'_>,
    get_metres: &dyn Fn(u32, u32) -> Option<f64>,
) -> Vec<Contradiction> {
    let Some((_, max_kmh)) = infer_speeds(graph, get_metres) else { return Vec::new() };
    blame_sites(catalog, graph, |graph, name, members| {
        let mut links = Vec::new();
        let mut trip_counts = [0; 2];
        for &checkpoint in members {
            for link in measure_links(graph, checkpoint, get_metres) {
                if !members.contains(&link.neighbour) {
                    let is_too_fast = link.min_kmh > max_kmh;
                    trip_counts[usize::from(is_too_fast)] += link.trip_count;
                    links.extend(is_too_fast.then_some([checkpoint, link.neighbour]));
                }
            }
        }
        let description = format!(
            "the positions or clocks of site {name} are wrong: most trips to and from other sites exceed {max_kmh:.0} km/h"
        );
        let kind = ContradictionKind::PositionOrClock;
        (trip_counts[1] >= trip_counts[0]).then_some(SiteEvidence { links, kind, offset: None, description })
    })
}

pub fn find_checkpoint_speeds(
    catalog: &GlobalCatalog,
    graph: &mut LinkGraph<'_>,
    get_metres: &dyn Fn(u32, u32) -> Option<f64>,
) -> Vec<Contradiction> {
    let Some((usual_kmh, max_kmh)) = infer_speeds(graph, get_metres) else { return Vec::new() };
    graph.blame_greedily(|graph, checkpoint| {
        let links = measure_links(graph, checkpoint, get_metres);
        let too_fast =
            links.iter().filter(|link| link.min_kmh > max_kmh).max_by_key(|link| link.trip_count)?;
        let deviations = links.iter().map(|link| link.trip_count as f64 * (link.kmh / usual_kmh).ln().abs());
        let mean_deviation =
            deviations.sum::<f64>() / links.iter().map(|link| link.trip_count as f64).sum::<f64>();
        if mean_deviation < MIN_MEAN_DEVIATION.ln() {
            return None;
        }
        let other_side = links.iter().filter(|link| link.is_arriving != too_fast.is_arriving);
        let other_side = other_side.max_by_key(|link| link.trip_count);
        let (kind, offset) = if has_verified_clock(graph, checkpoint) {
            (ContradictionKind::Position, None)
        } else {
            let pair =
                other_side.map(|other| if other.is_arriving { [other, too_fast] } else { [too_fast, other] });
            (ContradictionKind::PositionOrClock, pair.and_then(|pair| estimate_offset(pair, usual_kmh)))
        };
        let cause = match offset {
            Some(offset) => {
                format!("its position is wrong, or its clock is {} its neighbours", format_offset(offset))
            }
            None => format!("its {} is wrong", kind.get_label()),
        };
        let examples =
            Vec::from_iter([too_fast].into_iter().chain(other_side).map(|link| describe_link(catalog, link)));
        let description =
            format!("{cause}: trips take {}, against the usual {usual_kmh:.0} km/h", examples.join(" and "));
        Some((mean_deviation, Contradiction { checkpoint, kind, offset, is_site_wide: false, description }))
    })
}
