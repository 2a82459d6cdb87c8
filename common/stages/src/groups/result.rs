//! The result of the stage, which `output` and `forecast` read.

use super::group::Group;
use super::habit::Significance;
use super::habit_phase::VehicleCounts;
use super::habit_request::HabitRequest;
use super::params::Params;
use super::routine::Routine;
use crate::classes::Clustering;
use crate::plates::CorrectionStats;
use crate::shared::calendar::ReportingCalendar;
use crate::shared::reveal::RevealResponse;
use myrmex_engine::InferredParameter;

/// Everything that the stage found, before it is formatted.
pub(crate) struct GroupResult {
    pub(super) params: Params,
    pub(super) inferred: Vec<InferredParameter>,
    pub(super) min_places: u32,
    pub(super) has_only_dates: bool,
    pub(super) request: HabitRequest,
    pub calendar: ReportingCalendar,
    /// The summary lines about the problems of checkpoints.
    pub(super) health_lines: Vec<String>,
    pub(super) corrections: CorrectionStats,
    pub clustering: Clustering,
    pub(super) vehicle_counts: VehicleCounts,
    pub(super) habitual_vehicle_count: usize,
    pub(super) accuracy: f64,
    /// The number of routines before the significance threshold.
    pub(super) candidate_count: usize,
    /// The significant routines, sorted by vehicle.
    pub routines: Vec<Routine>,
    /// Most unusual first.
    pub groups: Vec<Group>,
    pub(super) significance_threshold: Significance,
    pub(super) null_membership_count: f64,
    pub(super) false_discovery_rate: f64,
    pub(super) revealed: RevealResponse,
}
