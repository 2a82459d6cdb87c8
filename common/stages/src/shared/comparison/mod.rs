//! The groups that are new, changed or gone since an earlier result of the same stage.

mod group_record;
mod routines;
mod snapshot;
mod stored_row;

use std::collections::BTreeMap;

use serde_json::json;

pub use snapshot::Snapshot;

use super::presentation::MAX_FINDINGS;
use group_record::GroupRecord;
use myrmex_engine::{Baseline, Finding, MarkType, Row, StageOutput, StoredResult, Table};
use myrmex_model::Result;
use myrmex_model::format::{format_count, format_thousands};

type SnapshotReader = fn(&dyn StoredResult) -> Result<Snapshot>;

/// The groups of an earlier result.
pub struct GroupBaseline {
    snapshot: Snapshot,
    read_snapshot: SnapshotReader,
    /// The table whose rows show the groups on the map, in order.
    map_table: &'static str,
}

impl GroupBaseline {
    pub fn from_result(
        result: &dyn StoredResult,
        read_snapshot: SnapshotReader,
        map_table: &'static str,
    ) -> Result<Box<dyn Baseline>> {
        Ok(Box::new(Self { snapshot: read_snapshot(result)?, read_snapshot, map_table }))
    }
}

/// A group with its number.
type NumberedGroup<'a> = (u32, &'a GroupRecord);

/// One group in the earlier result, in the later one, or in both.
#[derive(Clone, Copy)]
struct GroupChange<'a> {
    earlier: Option<NumberedGroup<'a>>,
    later: Option<NumberedGroup<'a>>,
}

#[derive(Clone, Copy, PartialEq)]
enum ChangeKind {
    New,
    Changed,
    Gone,
}

impl ChangeKind {
    fn as_str(self) -> &'static str {
        match self {
            Self::New => "new",
            Self::Changed => "changed",
            Self::Gone => "gone",
        }
    }
}

/// The texts that describe a change. Each is empty where it does not apply.
struct ChangeDetails {
    schedule: String,
    earlier_schedule: String,
    joined_members: String,
    left_members: String,
}

impl GroupChange<'_> {
    fn get_kind(self) -> ChangeKind {
        match (self.earlier, self.later) {
            (None, _) => ChangeKind::New,
            (_, None) => ChangeKind::Gone,
            _ => ChangeKind::Changed,
        }
    }

    fn format_details(self) -> ChangeDetails {
        let absent = GroupRecord::default();
        let [earlier, later] =
            [self.earlier, self.later].map(|group| group.map_or(&absent, |(_, group)| group));
        let list_difference = |group: &GroupRecord, other: &GroupRecord| {
            group.members.difference(&other.members).map(String::as_str).collect::<Vec<_>>().join(" ")
        };
        ChangeDetails {
            schedule: later.description.clone().unwrap_or_default(),
            earlier_schedule: earlier.description.clone().unwrap_or_default(),
            joined_members: list_difference(later, earlier),
            left_members: list_difference(earlier, later),
        }
    }

    fn to_finding(self, row_index: usize) -> Finding {
        let title = match (self.earlier, self.later) {
            (None, Some((number, _))) => format!("Group {number} is new"),
            (_, Some((number, _))) => format!("Group {number} has changed"),
            (earlier, None) => {
                format!("The earlier group {} is gone", earlier.map_or(0, |(number, _)| number))
            }
        };
        let ChangeDetails { schedule, earlier_schedule, joined_members, left_members } =
            self.format_details();
        let details = [
            ("When", schedule),
            ("Was", earlier_schedule),
            ("Joined", joined_members),
            ("Left", left_members),
        ]
        .into_iter();
        Finding {
            title,
            details: details.filter(|(_, text)| !text.is_empty()).collect(),
            row: Some(("changes", row_index)),
        }
    }

    /// Without routines in both results, every difference counts.
    fn is_significant(self, earlier: &Snapshot, later: &Snapshot) -> bool {
        let Some((before, after)) = earlier.routines.as_ref().zip(later.routines.as_ref()) else {
            return true;
        };
        self.earlier.is_some_and(|(number, group)| before.has_changed(number, group, after, false))
            || self.later.is_some_and(|(number, group)| after.has_changed(number, group, before, true))
    }
}

/// Returns the new groups, then the changed ones, then those that are gone; each kind by rank.
fn find_changes<'a>(earlier: &'a Snapshot, later: &'a Snapshot) -> Vec<GroupChange<'a>> {
    let successors = earlier.match_groups(later);
    let predecessors: BTreeMap<u32, u32> =
        successors.iter().map(|(&earlier, &later)| (later, earlier)).collect();
    let mut changes = Vec::new();
    for (&number, group) in &later.groups {
        let predecessor = predecessors.get(&number).map(|&number| (number, &earlier.groups[&number]));
        // A group that first appeared on weak evidence is new once the evidence suffices.
        let is_confirmed = predecessor
            .zip(earlier.routines.as_ref().zip(later.routines.as_ref()))
            .is_some_and(|((earlier_number, earlier_group), (before, after))| {
                before.is_marginal(earlier_number, earlier_group) && after.has_begun(number, group)
            });
        let change =
            GroupChange { earlier: predecessor.filter(|_| !is_confirmed), later: Some((number, group)) };
        let is_unchanged = predecessor.is_some_and(|(_, predecessor)| predecessor.is_unchanged(group));
        if is_confirmed || (!is_unchanged && change.is_significant(earlier, later)) {
            changes.push(change);
        }
    }
    changes.sort_by_key(|change| change.earlier.is_some());
    let unmatched = earlier.groups.iter().filter(|(number, _)| !successors.contains_key(number));
    let gone = unmatched.map(|(&number, group)| GroupChange { earlier: Some((number, group)), later: None });
    changes.extend(gone.filter(|change| change.is_significant(earlier, later)));
    changes
}

fn build_change_table(changes: &[GroupChange<'_>]) -> Table {
    Table::from_items("changes", changes.iter().map(|change| (change, change.format_details())))
        .with_column("change", |(change, _)| change.get_kind().as_str())
        .with_column("group", |(change, _)| change.later.map(|(number, _)| number))
        .with_column("earlier_group", |(change, _)| change.earlier.map(|(number, _)| number))
        .with_column("vehicles", |(change, _)| change.later.map_or(0, |(_, group)| group.members.len()))
        .with_column("when", |(_, details)| details.schedule.clone())
        .with_column("earlier_when", |(_, details)| details.earlier_schedule.clone())
        .with_column("joined", |(_, details)| details.joined_members.clone())
        .with_column("left", |(_, details)| details.left_members.clone())
        .build()
}

impl Baseline for GroupBaseline {
    fn report_changes(&self, name: &str, current: &dyn StoredResult, output: &mut StageOutput) -> Result<()> {
        let current = (self.read_snapshot)(current)?;
        let changes = find_changes(&self.snapshot, &current);
        let [new, changed, gone] = [ChangeKind::New, ChangeKind::Changed, ChangeKind::Gone]
            .map(|kind| changes.iter().filter(|change| change.get_kind() == kind).count());
        let unchanged = current.groups.len() - new - changed;
        let [changed_text, gone_text, unchanged_text] =
            [changed, gone, unchanged].map(|count| format_thousands(count as u64));
        let summary_line = format!(
            "Since {name}: {}, {changed_text} changed, {gone_text} gone, and {unchanged_text} as before (changes.csv).",
            format_count(new, "new group"),
        );
        output.summary_lines.insert(0, summary_line);
        let metrics =
            json!({ "since": name, "new": new, "changed": changed, "gone": gone, "unchanged": unchanged });
        output.metrics.insert("changes".into(), metrics);

        let mut tables = output.tables.iter().chain(&output.visualizations.tables);
        let map_table = tables.find(|table| table.name == self.map_table).cloned();
        let group_indexes: Vec<_> =
            changes.iter().map(|change| change.later.map(|(number, _)| number as usize - 1)).collect();
        let draw_row = move |row: usize, _: Row<'_>| {
            let group = map_table.as_ref().zip(group_indexes[row]);
            group
                .and_then(|(table, index)| table.build_geometry(index, &table.row(index)))
                .unwrap_or_default()
        };
        if !changes.is_empty() {
            output.primary_table = "changes";
            output.findings =
                changes.iter().zip(0..MAX_FINDINGS).map(|(change, row)| change.to_finding(row)).collect();
        }

        output.tables.push(build_change_table(&changes).with_map_layer(
            MarkType::Lines,
            "vehicles",
            draw_row,
        ));
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::group_record::Timing;
    use super::*;
    use myrmex_model::testing::make_seeded_config;
    use myrmex_model::time::{MINUTE, Weekdays};

    fn number_groups(groups: impl IntoIterator<Item = GroupRecord>) -> Snapshot {
        Snapshot { groups: (1..).zip(groups).collect(), routines: None }
    }

    /// Takes each group's members, weekdays and minute.
    fn create_snapshot(groups: &[(&str, &str, i64)]) -> Snapshot {
        number_groups(groups.iter().map(|&(members, weekdays, minute)| GroupRecord {
            members: members.split(' ').map(String::from).collect(),
            description: None,
            timing: Some(Timing {
                weekdays: Weekdays::parse_abbreviated(weekdays).unwrap(),
                time_of_day: minute * MINUTE,
            }),
        }))
    }

    fn format_changes(earlier: &Snapshot, later: &Snapshot) -> Vec<String> {
        let table = build_change_table(&find_changes(earlier, later));
        let format_row = |index| {
            let row = BTreeMap::from_iter(table.columns.iter().copied().zip(table.row(index)));
            format!(
                "{} {}<{} +{} -{}",
                row["change"], row["group"], row["earlier_group"], row["joined"], row["left"]
            )
        };
        (0..table.row_count).map(format_row).collect()
    }

    #[test]
    fn the_same_vehicles_mornings_and_evenings_are_matched_separately() {
        let earlier = create_snapshot(&[
            ("a b c", "Mon", 480),
            ("a b c", "Mon", 1020),
            ("x y", "Fri", 600),
            ("p q", "Sun", 1438),
        ]);
        let later = create_snapshot(&[
            ("a b d", "Mon", 1025),
            ("a b c", "Mon", 485),
            ("x y", "Sat", 600),
            ("p q", "Mon", 2),
        ]);
        assert_eq!(
            format_changes(&earlier, &later),
            ["new 3< +x y -", "changed 1<2 +d -c", "gone <3 + -x y"]
        );
    }

    #[test]
    fn another_day_or_time_is_a_change_and_a_split_leaves_one_successor() {
        let earlier = create_snapshot(&[("a b", "Mon", 480), ("c d", "Mon", 480), ("e f g h i", "Mon", 480)]);
        let later = create_snapshot(&[
            ("a b", "Mon Tue", 480),
            ("c d", "Mon", 500),
            ("e f", "Mon", 480),
            ("g h i", "Mon", 480),
        ]);
        assert_eq!(
            format_changes(&earlier, &later),
            ["new 3< +e f -", "changed 1<1 + -", "changed 2<2 + -", "changed 4<3 + -e f"]
        );
    }

    fn generate_snapshot() -> impl Strategy<Value = Snapshot> {
        let group = (prop::collection::btree_set("[a-f]", 2..5), 0..2u8, 400..520i64).prop_map(
            |(members, weekday, minute)| GroupRecord {
                members,
                description: None,
                timing: Some(Timing { weekdays: Weekdays(1u8 << weekday), time_of_day: minute * MINUTE }),
            },
        );
        prop::collection::vec(group, 0..8).prop_map(number_groups)
    }

    proptest! {
        #![proptest_config(make_seeded_config())]

        #[test]
        fn matching_equals_repeatedly_taking_the_best_pair(earlier in generate_snapshot(), later in generate_snapshot()) {
            let mut unmatched_earlier = earlier.groups.clone();
            let mut unmatched_later = later.groups.clone();
            let mut expected = BTreeMap::new();
            loop {
                let pairs = unmatched_earlier.iter().flat_map(|left| unmatched_later.iter().map(move |right| (left, right)));
                let distances = pairs.filter_map(|((&left_number, left), (&right_number, right))| {
                    let shared_count = left.members.intersection(&right.members).count();
                    Some((left.compute_distance(right, shared_count)?, left_number, right_number))
                });
                let Some((_, left_number, right_number)) = distances.min() else { break };
                expected.insert(left_number, right_number);
                unmatched_earlier.remove(&left_number);
                unmatched_later.remove(&right_number);
            }
            prop_assert_eq!(earlier.match_groups(&later), expected);
            prop_assert!(find_changes(&earlier, &earlier).is_empty());
        }
    }
}
