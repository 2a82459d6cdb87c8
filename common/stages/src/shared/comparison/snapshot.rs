//! The groups of one result, and the matching of groups between two results.

use std::collections::{BTreeMap, BTreeSet};

use super::group_record::{GroupRecord, Timing};
use super::routines::StoredRoutines;
use super::stored_row::StoredRow;
use myrmex_engine::StoredResult;
use myrmex_model::Result;

#[derive(Clone, Debug, Default)]
pub struct Snapshot {
    /// By group number.
    pub groups: BTreeMap<u32, GroupRecord>,
    /// The members' routines, where the result has them.
    pub routines: Option<StoredRoutines>,
}

impl Snapshot {
    /// Reads a table with a row for each member of each group.
    pub fn from_members(result: &dyn StoredResult, table: &str) -> Result<Self> {
        let mut snapshot = Self::default();
        for row in StoredRow::read_all(result, table, &["group", "vehicle"])? {
            snapshot
                .groups
                .entry(row.get_count("group")?)
                .or_default()
                .members
                .insert(row.get_text("vehicle")?);
        }
        Ok(snapshot)
    }

    /// Reads a result of the `groups` stage. Members whose routine has ended are left out.
    pub fn from_routine_groups(result: &dyn StoredResult) -> Result<Self> {
        let mut snapshot = Self::from_members(result, "groups")?;
        for row in StoredRow::read_all(result, "descriptions", &["group", "when", "days", "time"])? {
            let group = snapshot.groups.entry(row.get_count("group")?).or_default();
            group.description = Some(row.get_text("when")?).filter(|schedule| !schedule.is_empty());
            group.timing = group.description.is_some().then(|| Timing::from_row(&row)).transpose()?;
        }
        snapshot.routines = StoredRoutines::from_result(result)?;
        if let Some(routines) = &snapshot.routines {
            snapshot.groups.retain(|&number, group| {
                // A group below the sites' `min_vehicles` has no published time.
                group.timing =
                    group.timing.take().or_else(|| routines.find_timing(group.members.first()?, number));
                group.members.retain(|vehicle| routines.is_active_member(vehicle, number));
                group.members.len() > 1
            });
        }
        Ok(snapshot)
    }

    /// Returns, by group number, the group's successor in `later`. The most similar pairs are matched first.
    pub fn match_groups(&self, later: &Self) -> BTreeMap<u32, u32> {
        let mut groups_by_vehicle = BTreeMap::<&str, Vec<u32>>::new();
        for (&number, group) in &later.groups {
            group.members.iter().for_each(|member| groups_by_vehicle.entry(member).or_default().push(number));
        }
        let mut pairs = Vec::new();
        for (&number, group) in &self.groups {
            let mut shared_counts = BTreeMap::<u32, usize>::new();
            let candidates =
                group.members.iter().filter_map(|member| groups_by_vehicle.get(member.as_str())).flatten();
            candidates.for_each(|&candidate| *shared_counts.entry(candidate).or_default() += 1);
            pairs.extend(shared_counts.into_iter().filter_map(|(candidate, shared_count)| {
                Some((group.compute_distance(&later.groups[&candidate], shared_count)?, number, candidate))
            }));
        }
        pairs.sort_unstable();
        let mut successors = BTreeMap::new();
        let mut matched = BTreeSet::new();
        for (_, earlier_number, later_number) in pairs {
            if !successors.contains_key(&earlier_number) && matched.insert(later_number) {
                successors.insert(earlier_number, later_number);
            }
        }
        successors
    }
}
