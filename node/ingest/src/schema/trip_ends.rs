//! Recognises rows of two passes, and gives each pass the columns that are named after its end of the trip.

use super::header_row::{Candidate, Candidates, HeaderRow};
use super::roles::{Role, TRIP_END_ROLES};

impl Candidates {
    /// Returns the best time column and the best checkpoint column, if there are both.
    fn find_pass_columns(&self) -> Option<[usize; 2]> {
        let get_first = |role| self.get_all(role).first().map(|candidate| candidate.column);
        Some([get_first(Role::Time).or(get_first(Role::Date))?, get_first(Role::Checkpoint)?])
    }

    fn retain_end_roles(&mut self, is_retained: impl Fn(&Candidate) -> bool) {
        TRIP_END_ROLES.into_iter().for_each(|role| self.retain(role, &is_retained));
    }

    /// Copies the candidates of each of `roles` that has none from `other`.
    fn fill_from(&mut self, other: &Self, roles: &[Role]) {
        for &role in roles {
            if self.get_all(role).is_empty() {
                self.replace(role, other.get_all(role));
            }
        }
    }
}

impl HeaderRow<'_> {
    pub(super) fn match_trip_ends(&mut self) {
        let mut ends = [Candidates::default(), Candidates::default()];
        let mut end_columns = Vec::new();
        for (column, name) in self.names.iter().enumerate() {
            if let Some(trip_name) = Role::match_trip_name(name) {
                ends[trip_name.end]
                    .insert(trip_name.role, Candidate { rank: trip_name.rank, depth: 0, column });
                end_columns.push(column);
            }
        }
        // `entry.time` also matches as `time`.
        let mut plain = self.records[0].clone();
        plain.retain_end_roles(|candidate| {
            candidate.depth == 0 || end_columns.binary_search(&candidate.column).is_err()
        });
        let is_any_selected =
            [Role::Time, Role::Checkpoint, Role::Lon, Role::X].iter().any(|&role| self.is_selected(role));
        let passes = match self.records.len() {
            1 if is_any_selected => None,
            1 => self.infer_passes(ends, &plain),
            _ => Some([0, 1].map(|record| self.find_selected_end(record, &ends, &plain))),
        };
        let Some(mut passes) = passes else { return };
        // Only these can be shared: one position cannot be that of both checkpoints.
        passes.iter_mut().for_each(|pass| pass.fill_from(&plain, &[Role::Date, Role::Zone]));
        let [first, second] = &mut passes;
        first.fill_from(second, &[Role::Date]);
        second.fill_from(first, &[Role::Date]);
        align_checkpoint_ranks(&mut passes);
        self.records = vec![self.records[0].clone(); 2];
        for (record, pass) in passes.iter().enumerate() {
            for role in TRIP_END_ROLES {
                if !self.is_selected(role) {
                    self.records[record].replace(role, pass.get_all(role));
                }
            }
            self.records[record].replace(Role::Point, &[]);
        }
    }

    /// Returns the candidates of the end whose time or checkpoint the user selected for `record`.
    fn find_selected_end(&self, record: usize, ends: &[Candidates; 2], plain: &Candidates) -> Candidates {
        let mut columns = [Role::Time, Role::Checkpoint]
            .into_iter()
            .filter(|&role| self.is_selected(role))
            .flat_map(|role| self.get_columns(record, role));
        let trip_name = columns.find_map(|column| Role::match_trip_name(&self.names[column]));
        let mut pass = trip_name.map_or_default(|trip_name| ends[trip_name.end].clone());
        pass.fill_from(plain, &[Role::Checkpoint]);
        pass
    }

    /// Returns the candidates of both passes, if the names show two. Sets `possible_passes` if they only may.
    fn infer_passes(&mut self, mut ends: [Candidates; 2], plain: &Candidates) -> Option<[Candidates; 2]> {
        let has_any = |roles: &[Role]| roles.iter().any(|&role| !plain.get_all(role).is_empty());
        let has_time = has_any(&[Role::Time]);
        let has_checkpoint = plain.get_best_rank(Role::Checkpoint) == Some(0);
        let is_fix = !has_checkpoint && has_any(&[Role::Lon, Role::X]);
        if let [Some(first), Some(second)] = ends.each_ref().map(Candidates::find_pass_columns) {
            self.possible_passes = (has_time && has_checkpoint).then_some([first, second]);
            return (!has_time || !(has_checkpoint || is_fix)).then_some(ends);
        }
        // `stop_name` is the checkpoint of the row itself.
        let is_plain = |column| plain.get_all(Role::Checkpoint).iter().any(|other| other.column == column);
        ends.iter_mut().for_each(|end| end.retain_end_roles(|candidate| !is_plain(candidate.column)));
        let named_end = ends.iter().position(|end| end.find_pass_columns().is_some())?;
        ends[1 - named_end].fill_from(plain, &TRIP_END_ROLES);
        let columns = [ends[0].find_pass_columns()?, ends[1].find_pass_columns()?];
        // `destination` and `arrival_time` need not describe one pass, as `entry_plaza` and `entry_time` do.
        let [time_word, checkpoint_word] = columns[named_end]
            .map(|column| Role::match_trip_name(&self.names[column]).map_or("", |trip_name| trip_name.word));
        if is_fix || !(time_word.starts_with(checkpoint_word) || checkpoint_word.starts_with(time_word)) {
            self.possible_passes = Some(columns);
            return None;
        }
        Some(ends)
    }
}

/// Prefers names of the same rank, so that one pass does not take `plaza_id` and the other `entry_plaza_name`.
fn align_checkpoint_ranks(passes: &mut [Candidates; 2]) {
    let [first, second] = passes.each_ref().map(|pass| pass.get_all(Role::Checkpoint));
    let mut ranks = first.iter().map(|candidate| candidate.rank);
    if let Some(shared_rank) = ranks.find(|&rank| second.iter().any(|other| other.rank == rank)) {
        for pass in passes {
            pass.retain(Role::Checkpoint, |candidate| candidate.rank >= shared_rank);
        }
    }
}
