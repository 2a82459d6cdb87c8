//! Every stage of Myrmex, one module each, and the [`registry`] that lists them. Nothing here does I/O or is async.
//!
//! [`myrmex_engine`] defines *stage*, *phase* and *partial*. The stages follow three papers:
//!
//! - *MCR-ACA*: Map-Combine-Reduce with the ant colony algorithm, from "A Group Mining Method for Big Data on
//!   Distributed Vehicle Trajectories in WAN".
//! - *TPM*: "TPM: A GPS-based Trajectory Pattern Mining System".
//! - *APDS*: the activity pattern discovery system of "APDS: A framework for discovering movement pattern
//!   from trajectory database".
//!
//! Terms for *passes*, the reads of a plate at a checkpoint:
//!
//! - A *class* is a cluster of passes that are similar in time, location and direction.
//! - A *habit* is one vehicle passing one location in one direction at about the same time of day, on certain
//!   weekdays.
//! - A *routine* is a sequence of one vehicle's habits, at most `--trip-gap` apart.
//! - A *group* is a set of vehicles with similar routines.
//! - A vehicle's *companion* travels with it more often than chance and their routines explain.
//!
//! Terms for *fixes*, the timed positions that form a vehicle's *track*:
//!
//! - A *stay* is an interval in which a track remains within `--stay-radius` for at least `--stay-time`.
//! - A *trip* is the part of a track between stays, sampling gaps or jumps. For passes, it is a sequence of
//!   one vehicle's passes at most `--trip-gap` apart.
//! - A *segment* is a straight line that approximates a part of a track.

/// TPM: the dense areas of fixes, by k-means.
pub mod areas;
/// MCR-ACA: classes of passes that are similar in time, location and direction.
pub mod classes;
/// Vehicles that travel together.
pub mod companions;
/// When and where each group will next appear.
pub mod forecast;
/// Vehicles that share a routine.
pub mod groups;
/// Distinct vehicles for each cell and time slot.
pub mod hotspots;
/// Vehicles whose travel is unusual.
pub mod outliers;
/// Clusters of similar time slots, and the periods of hot regions.
pub mod periods;
/// Misread and cloned plates.
pub mod plates;
/// APDS: clean, compressed tracks.
pub mod prepare;
/// Real ids and raw rows, where the sites allow it.
pub mod reveal;
/// The records of given vehicles, and the vehicles at given checkpoints.
pub mod search;
/// Corridors: clusters of the segments of tracks.
pub mod segments;
pub mod shared;
/// TPM: groups of trips that visit the same dense areas.
pub mod similar;
/// Volumes, travel times, flows and delays, and the health of checkpoints.
pub mod traffic;
/// TPM: tracks split into trips and stays.
pub mod trips;

use myrmex_engine::Registry;

/// The stages that Myrmex ships.
pub fn registry() -> Registry {
    Registry::default()
        .with_stage::<classes::Classes>()
        .with_stage::<groups::Groups>()
        .with_stage::<companions::Companions>()
        .with_stage::<plates::Plates>()
        .with_misread_source(plates::MISREAD_SOURCE)
        .with_stage::<outliers::Outliers>()
        .with_stage::<forecast::Forecast>()
        .with_stage::<traffic::Traffic>()
        .with_stage::<prepare::Prepare>()
        .with_stage::<trips::Trips>()
        .with_stage::<areas::Areas>()
        .with_stage::<similar::Similar>()
        .with_stage::<segments::Segments>()
        .with_stage::<hotspots::Hotspots>()
        .with_stage::<periods::Periods>()
        .with_stage::<search::Search>()
        .with_stage::<reveal::Reveal>()
}
