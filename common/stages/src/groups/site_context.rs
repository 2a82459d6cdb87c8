//! What the earlier phases of a job left at a site, indexed by checkpoint.

use super::habit_request::{DirectedCheckpointMapping, HabitRequest};
use super::time_profile::{SiteProfiles, TimeProfilePhase};
use crate::classes::{AntColonyPhase, NeighborhoodState};
use crate::shared::calendar::{ReportingCalendar, get_site_calendar};
use myrmex_engine::Partition;
use myrmex_model::record::Pass;
use myrmex_model::{Error, Result};

pub struct SiteContext<'a> {
    partition: &'a Partition<'a>,
    pub index_map: &'a DirectedCheckpointMapping,
    pub calendar: &'a ReportingCalendar,
    pub profiles: &'a SiteProfiles,
    /// By checkpoint index.
    neighbourhood_states: Vec<Option<&'a NeighborhoodState>>,
    /// By checkpoint index, the directed checkpoint number of direction 0 at its place.
    first_directed_checkpoint_numbers: Vec<u32>,
    /// All ones if directions separate directed checkpoints, and otherwise zero.
    direction_mask: u16,
}

impl<'a> SiteContext<'a> {
    pub fn new(request: &'a HabitRequest, partition: &'a Partition<'a>) -> Result<Self> {
        let index_map = request.get_index_map(partition.site)?;
        let profiles = partition.get_phase_states::<TimeProfilePhase>().first();
        let profiles = profiles.ok_or_else(|| {
            Error::Malformed(format!("the time profile phase has not run at site {}", partition.site.name))
        })?;
        let neighbourhood_states = AntColonyPhase::index_states_by_checkpoint(partition);
        let places =
            index_map.checkpoints.iter().map(|&checkpoint| request.place_by_checkpoint[checkpoint as usize]);
        let mut sorted_places: Vec<u32> = places.clone().collect();
        sorted_places.sort_unstable();
        let first_directed_checkpoint_numbers = places.map(|place| {
            (sorted_places.partition_point(|&other| other < place) * index_map.directions.len()) as u32
        });
        let has_directions = index_map.directions.iter().any(Option::is_some);
        Ok(Self {
            partition,
            index_map,
            calendar: get_site_calendar(partition)?,
            profiles,
            neighbourhood_states,
            first_directed_checkpoint_numbers: first_directed_checkpoint_numbers.collect(),
            direction_mask: if has_directions { u16::MAX } else { 0 },
        })
    }

    /// Returns a small number that identifies the directed checkpoint of `pass` at this site.
    #[inline]
    pub fn get_directed_checkpoint_number(&self, pass: &Pass) -> u32 {
        self.first_directed_checkpoint_numbers[pass.checkpoint as usize]
            + u32::from(pass.direction & self.direction_mask)
    }

    /// Returns an id that is unique among the classes of the directed checkpoint, or `None` if the ants
    /// abandoned `pass`.
    pub fn find_class(&self, pass: &Pass) -> Option<(u32, u32)> {
        self.neighbourhood_states[pass.checkpoint as usize]?.find_class(self.partition, pass)
    }

    pub fn is_in_class(&self, pass: &Pass) -> bool {
        self.find_class(pass).is_some()
    }

    /// Returns the largest number of `passes` in one class: the numerator of MCR-ACA's accuracy metric.
    pub fn count_largest_class(&self, passes: &[Pass]) -> u32 {
        let classes = passes
            .iter()
            .filter_map(|pass| Some((self.get_directed_checkpoint_number(pass), self.find_class(pass)?)));
        let mut classes: Vec<_> = classes.collect();
        classes.sort_unstable();
        classes.chunk_by(|left, right| left == right).map(<[_]>::len).max().unwrap_or(0) as u32
    }
}
