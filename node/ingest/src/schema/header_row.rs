//! Finds the candidate columns of each role from a header row and the user's selections.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use myrmex_model::record::RecordKind;

use super::column_mapping::TableKind;
use super::names::{is_listed, normalize_name};
use super::roles::{ColumnSelections, ColumnSelector, LONE_DATE_RANK, Role};
use crate::limits::MAX_COLUMNS;

/// The roles of a cell that holds both coordinates.
pub const POINT_ROLES: [Role; 3] = [Role::Latlon, Role::Lonlat, Role::Point];

/// The depth of a partition, which loses against every column of the same rank.
const PARTITION_DEPTH: usize = usize::MAX;

/// A column whose name implies a role. The least is the best.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Candidate {
    pub rank: usize,
    /// The number of leading components of a dotted name that the match ignores.
    pub depth: usize,
    pub column: usize,
}

/// The sorted candidates of each role, for one record of a row.
#[derive(Clone, Default)]
pub struct Candidates(BTreeMap<Role, Vec<Candidate>>);

impl Candidates {
    pub fn get_all(&self, role: Role) -> &[Candidate] {
        self.0.get(&role).map_or(&[], Vec::as_slice)
    }

    /// Returns the candidates that tie for the best match.
    pub fn get_best(&self, role: Role) -> &[Candidate] {
        self.get_all(role).chunk_by(|a, b| (a.rank, a.depth) == (b.rank, b.depth)).next().unwrap_or_default()
    }

    pub fn get_best_rank(&self, role: Role) -> Option<usize> {
        self.get_all(role).first().map(|candidate| candidate.rank)
    }

    pub fn insert(&mut self, role: Role, candidate: Candidate) {
        let candidates = self.0.entry(role).or_default();
        if candidates.iter().all(|other| other.column != candidate.column) {
            candidates.insert(candidates.partition_point(|other| *other < candidate), candidate);
        }
    }

    /// `candidates` must be sorted.
    pub fn replace(&mut self, role: Role, candidates: &[Candidate]) {
        self.0.insert(role, candidates.to_vec());
    }

    pub fn retain(&mut self, role: Role, is_retained: impl FnMut(&Candidate) -> bool) {
        if let Some(candidates) = self.0.get_mut(&role) {
            candidates.retain(is_retained);
        }
    }
}

/// The properties of a table's source that affect its roles.
#[derive(Default)]
pub struct HeaderContext {
    pub is_checkpoints: bool,
    /// Whether x and y are converted to degrees.
    pub has_crs: bool,
    /// The key and value of each Hive partition.
    pub partitions: Vec<(String, String)>,
}

/// A candidate header row.
pub struct HeaderRow<'a> {
    /// The names of the columns, followed by the keys of the partitions.
    pub names: Vec<String>,
    /// The number of columns, without partitions.
    pub width: usize,
    /// One entry for each record in a row. Selected roles have no candidates.
    pub records: Vec<Candidates>,
    /// The columns that their values disqualify, and that are therefore not suggested either.
    pub excluded_columns: Vec<usize>,
    /// The time and checkpoint columns of two passes, if the row could be either those or a single record.
    pub possible_passes: Option<[[usize; 2]; 2]>,
    pub(super) partition_values: Vec<String>,
    selections: &'a ColumnSelections,
    is_checkpoints: bool,
    has_crs: bool,
}

impl<'a> HeaderRow<'a> {
    pub fn new(names: Vec<String>, selections: &'a ColumnSelections, is_checkpoints: bool) -> Result<Self> {
        Self::with_context(names, selections, HeaderContext { is_checkpoints, ..HeaderContext::default() })
    }

    pub fn with_context(
        mut names: Vec<String>,
        selections: &'a ColumnSelections,
        context: HeaderContext,
    ) -> Result<Self> {
        ensure!(names.len() <= MAX_COLUMNS, "there are more than {MAX_COLUMNS} columns, which is the limit");
        let HeaderContext { is_checkpoints, has_crs, partitions } = context;
        let width = names.len();
        let mut partition_values = Vec::new();
        for (key, value) in partitions {
            if !names.iter().any(|name| normalize_name(name) == normalize_name(&key)) {
                names.push(key);
                partition_values.push(value);
            }
        }
        let is_repeated = matches!(selections.get(&Role::Time), Some(ColumnSelector::Repeated(_)));
        let records = vec![Candidates::default(); 1 + usize::from(is_repeated)];
        let mut header = Self {
            names,
            width,
            records,
            excluded_columns: Vec::new(),
            possible_passes: None,
            partition_values,
            selections,
            is_checkpoints,
            has_crs,
        };
        header.match_names();
        if !is_checkpoints {
            header.match_trip_ends();
        }
        header.add_lone_dates();
        Ok(header)
    }

    fn match_names(&mut self) {
        let selected_columns: Vec<usize> = (0..self.records.len())
            .flat_map(|record| self.selections.keys().map(move |&role| (record, role)))
            .flat_map(|(record, role)| self.get_columns(record, role))
            .collect();
        let mut candidates = Candidates::default();
        for (column, name) in
            self.names.iter().enumerate().filter(|(column, _)| !selected_columns.contains(column))
        {
            let Some((role, rank, depth)) = Role::match_nested_name(name) else { continue };
            let candidate =
                Candidate { rank, depth: if column < self.width { depth } else { PARTITION_DEPTH }, column };
            let may_be_point = role == Role::Checkpoint && is_listed(name, "LOCATION PLACE 地点");
            for role in [role].into_iter().chain(may_be_point.then_some(Role::Point)) {
                if !self.is_selected(role) {
                    candidates.insert(role, candidate);
                }
            }
        }
        self.records.fill(candidates);
    }

    /// A "Date" column without a time column holds the full timestamp.
    fn add_lone_dates(&mut self) {
        for record in (0..self.records.len()).filter(|_| !self.selections.contains_key(&Role::Time)) {
            for column in self.get_columns(record, Role::Date) {
                if column < self.width {
                    self.records[record]
                        .insert(Role::Time, Candidate { rank: LONE_DATE_RANK, depth: 0, column });
                }
            }
        }
    }

    pub fn is_selected(&self, role: Role) -> bool {
        self.selections.contains_key(&role)
    }

    /// Returns the user's selector, unless it turns the role off.
    pub fn get_selector(&self, record: usize, role: Role) -> Option<&'a ColumnSelector> {
        self.selections
            .get(&role)
            .map(|selector| selector.get_for_record(record))
            .filter(|selector| !selector.is_none())
    }

    /// Returns the selected columns of `role`, or else its best candidates.
    pub fn get_columns(&self, record: usize, role: Role) -> Vec<usize> {
        match self.get_selector(record, role) {
            Some(selector) => selector
                .split_parts(&self.names)
                .iter()
                .flat_map(|part| part.find_candidates(&self.names))
                .collect(),
            None => self.records[record].get_best(role).iter().map(|candidate| candidate.column).collect(),
        }
    }

    /// Whether `role` is selected or has a candidate.
    pub fn is_found(&self, role: Role) -> bool {
        self.get_selector(0, role).is_some() || !self.records[0].get_all(role).is_empty()
    }

    /// Whether the date is in a field of its own.
    pub fn has_separate_date(&self, record: usize) -> bool {
        let dates = self.get_columns(record, Role::Date);
        let times = self.get_columns(record, Role::Time);
        match dates[..] {
            [] => self.get_selector(record, Role::Date).is_some(),
            _ => !dates.iter().all(|column| times.contains(column)),
        }
    }

    /// Returns the role whose columns supply `role`: a point for both axes, or x and y if they are degrees or
    /// are converted.
    pub fn get_source_role(&self, role: Role) -> Role {
        let planar_role = match role {
            Role::Lon => Role::X,
            Role::Lat => Role::Y,
            _ => return role,
        };
        let is_given = |role: &Role| self.get_selector(0, *role).is_some();
        let accepts_planar = self.is_checkpoints || self.has_crs;
        let alternatives = || accepts_planar.then_some(planar_role).into_iter().chain(POINT_ROLES);
        let roles = || [role].into_iter().chain(alternatives());
        roles().find(is_given).or_else(|| roles().find(|&role| self.is_found(role))).unwrap_or(role)
    }

    /// Infers the kind. Precedence: the user's selections, a rank-0 checkpoint name, a position.
    pub fn infer_table_kind(&self) -> TableKind {
        if self.is_checkpoints {
            return TableKind::Checkpoints;
        }
        let candidates = &self.records[0];
        let is_any_selected = |roles: &[Role]| roles.iter().any(|&role| self.get_selector(0, role).is_some());
        let count_matched = |roles: &[Role]| roles.iter().filter(|&&role| self.is_found(role)).count();
        let is_checkpoint =
            |column| candidates.get_all(Role::Checkpoint).iter().any(|other| other.column == column);
        let degrees = [Role::Lon, Role::Lat];
        let metres = [Role::X, Role::Y];
        let planar_kind = if self.has_crs { RecordKind::Fixes } else { RecordKind::PlanarFixes };
        let rules = [
            (is_any_selected(&[Role::Checkpoint]) || self.records.len() > 1, RecordKind::Passes),
            (is_any_selected(&degrees) || is_any_selected(&POINT_ROLES), RecordKind::Fixes),
            (is_any_selected(&metres), planar_kind),
            (candidates.get_best_rank(Role::Checkpoint) == Some(0), RecordKind::Passes),
            (count_matched(&degrees) == 2, RecordKind::Fixes),
            (count_matched(&metres) == 2, planar_kind),
            (
                candidates.get_all(Role::Point).iter().any(|point| !is_checkpoint(point.column)),
                RecordKind::Fixes,
            ),
            (count_matched(&degrees) == 1, RecordKind::Fixes),
        ];
        TableKind::Records(
            rules.into_iter().find(|(applies, _)| *applies).map_or(RecordKind::Passes, |(_, kind)| kind),
        )
    }

    /// Returns the roles that a table of `table_kind` reads.
    pub(super) fn list_roles(table_kind: TableKind) -> impl Iterator<Item = Role> {
        [table_kind.get_required_roles(), table_kind.get_optional_roles(), table_kind.get_auxiliary_roles()]
            .concat()
            .into_iter()
    }

    /// Returns the columns that may be read once the values are known, each with its likely role.
    pub fn list_candidate_columns(&self) -> Vec<(Role, usize)> {
        let mut roles: Vec<Role> =
            Self::list_roles(self.infer_table_kind()).map(|role| self.get_source_role(role)).collect();
        if roles.contains(&Role::Point) {
            // If the values are no points, the table may hold passes.
            roles.extend(Self::list_roles(TableKind::Records(RecordKind::Passes)));
        }
        roles.sort();
        let mut columns: Vec<(Role, usize)> = Vec::new();
        let mut add_column = |role, column| {
            if column < self.width && columns.iter().all(|&(_, listed)| listed != column) {
                columns.push((role, column));
            }
        };
        // A column is read for its likeliest role. The rivals of a certain name count only if its column is empty.
        for includes_rivals in [false, true] {
            for (record, candidates) in self.records.iter().enumerate() {
                for &role in &roles {
                    let is_certain = role != Role::Valid
                        && candidates.get_best_rank(role).is_some_and(|rank| !role.is_fallback_rank(rank));
                    let others = candidates.get_all(role).iter().filter(|candidate| {
                        !is_certain || (includes_rivals && self.can_replace_empty(role, candidate.rank))
                    });
                    self.get_columns(record, role).into_iter().for_each(|column| add_column(role, column));
                    others.for_each(|candidate| add_column(role, candidate.column));
                }
            }
        }
        // Readers emit the cells of a vehicle as text.
        self.list_reference_system_columns()
            .chain(self.find_speed_unit_column())
            .for_each(|column| add_column(Role::Vehicle, column));
        columns
    }

    /// Whether a name of `rank` can take `role` from an empty column with an unambiguous name. Beside unread plates,
    /// an `id` or a `device` is that of the row or the camera; a trip id is no vehicle id either.
    pub fn can_replace_empty(&self, role: Role, rank: usize) -> bool {
        role != Role::Vehicle || !role.is_fallback_rank(rank - usize::from(rank > 0 && self.has_fixes()))
    }

    /// Returns the columns whose values name the reference system of the positions.
    pub fn list_reference_system_columns(&self) -> impl Iterator<Item = usize> {
        (0..self.width).filter(|&column| {
            is_listed(&self.names[column], "CRS SRS SRID EPSG COORDTYPE COORDSYS 坐标系 坐标类型")
        })
    }

    pub fn find_speed_unit_column(&self) -> Option<usize> {
        (0..self.width).find(|&column| is_listed(&self.names[column], "SPEEDUNIT SPEEDUNITS SPEEDUOM"))
    }

    fn list_named_columns(&self, role: Role) -> impl Iterator<Item = usize> {
        self.get_columns(0, self.get_source_role(role))
            .into_iter()
            .filter(|&column| !self.names[column].is_empty())
    }

    /// Counts the required columns that are matched by name.
    pub fn count_named_columns(&self) -> usize {
        let is_named = |role: &&Role| {
            self.get_selector(0, **role).and_then(ColumnSelector::to_index).is_none()
                && self.list_named_columns(**role).any(|column| column < self.width)
        };
        self.infer_table_kind().get_required_roles().iter().filter(is_named).count()
    }

    /// Whether all required columns are present, except those that the path can supply.
    pub fn is_complete(&self) -> bool {
        let is_in_path = |role: Role| {
            (role == Role::Vehicle && self.has_fixes())
                || self.get_selector(0, role).is_some_and(|selector| selector.get_path_part().is_some())
        };
        let roles = self.infer_table_kind().get_required_roles();
        roles.iter().all(|&role| self.list_named_columns(role).next().is_some() || is_in_path(role))
    }

    pub fn has_fixes(&self) -> bool {
        matches!(self.infer_table_kind(), TableKind::Records(kind) if kind.is_fixes())
    }
}
