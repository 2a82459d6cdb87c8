//! The kind of a table, and the column that holds each role.

use std::collections::BTreeMap;

use jiff::tz::TimeZone;
use myrmex_model::record::RecordKind;

use super::names::get_degree_divisor;
use super::roles::{PathPart, Role};
use crate::row::{Dialect, Row, TypedValue};

const ABSENT: usize = usize::MAX;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TableKind {
    Records(RecordKind),
    /// The positions of checkpoints.
    Checkpoints,
}

impl TableKind {
    pub fn get_required_roles(self) -> &'static [Role] {
        match self {
            Self::Records(RecordKind::Passes) => &[Role::Vehicle, Role::Time, Role::Checkpoint],
            Self::Records(RecordKind::Fixes) => &[Role::Vehicle, Role::Time, Role::Lon, Role::Lat],
            Self::Records(RecordKind::PlanarFixes) => &[Role::Vehicle, Role::Time, Role::X, Role::Y],
            Self::Checkpoints => &[Role::Checkpoint, Role::Lon, Role::Lat],
        }
    }

    pub(super) fn get_optional_roles(self) -> &'static [Role] {
        match self {
            Self::Records(RecordKind::Passes) => {
                &[Role::Date, Role::Direction, Role::Speed, Role::Colour, Role::Class]
            }
            Self::Records(_) => &[Role::Date, Role::Class],
            Self::Checkpoints => &[],
        }
    }

    /// Returns the roles that are not stored in a record, but qualify or check it.
    pub(super) fn get_auxiliary_roles(self) -> &'static [Role] {
        match self {
            Self::Records(RecordKind::Passes) => {
                &[Role::Lon, Role::Lat, Role::Ns, Role::Ew, Role::Valid, Role::State, Role::Zone]
            }
            Self::Records(RecordKind::Fixes) => &[Role::Ns, Role::Ew, Role::Valid, Role::Zone],
            Self::Records(RecordKind::PlanarFixes) => &[Role::Valid, Role::Zone],
            Self::Checkpoints => &[Role::Ns, Role::Ew],
        }
    }

    pub(super) fn get_usage_hint(self) -> &'static str {
        match self {
            Self::Records(_) => {
                "Name the columns, as in --columns vehicle=NAME,time=NAME with checkpoint=NAME or lon=NAME,lat=NAME, \
                 or give their positions from 1"
            }
            Self::Checkpoints => "The header should be checkpoint,lon,lat",
        }
    }
}

/// Which of two unnamed columns holds the longitude.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum AxisOrder {
    /// The values determine the order.
    Known { lon_first: bool },
    /// The values are ambiguous, so another table must determine the order.
    Ambiguous,
}

/// Where a role's text, or a part of it, comes from.
#[derive(Clone, Debug, PartialEq)]
pub enum Field {
    Column {
        /// 0-based, in the source.
        index: usize,
        /// The index in a row, which differs if the reader emits only some columns.
        cell_index: usize,
        name: String,
    },
    Path(PathPart),
    /// A `key=value` directory.
    Partition {
        key: String,
        value: String,
    },
    /// A date that the user gave, or a zone that the header states, for all rows.
    Literal(String),
}

impl Field {
    pub fn get_name(&self) -> &str {
        match self {
            Self::Column { name, .. } | Self::Partition { key: name, .. } => name,
            Self::Path(_) | Self::Literal(_) => "",
        }
    }
}

/// The fields of each role of one record.
pub type RecordLayout = BTreeMap<Role, Vec<Field>>;

/// The meaning of a time of twelve digits.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum TwelveDigitFormat {
    /// YYYYMMDDhhmm.
    #[default]
    FullYear,
    /// YYMMDDhhmmss.
    ShortYear,
    EpochMilliseconds,
}

#[derive(Clone, Debug)]
pub struct ColumnMapping {
    pub table_kind: TableKind,
    pub dialect: Dialect,
    /// Column index by role, or `ABSENT`, which is out of range for every row.
    columns: [usize; Role::COUNT],
    /// Minimum number of cells that includes every mapped column but the class and the zone.
    min_width: usize,
    /// One for each record in a row.
    pub layouts: Vec<RecordLayout>,
    /// Set if the vehicle id comes from the path instead of a column.
    pub vehicle_in_path: Option<PathPart>,
    pub axes: Option<AxisOrder>,
    /// Whether the format defines times without an offset as UTC.
    pub is_utc: bool,
    /// The zone that the table states for its times.
    pub header_zone: Option<TimeZone>,
    pub twelve_digit_format: TwelveDigitFormat,
    /// The number of digits to which a time of day without colons is padded with leading zeros.
    pub clock_digit_count: usize,
    /// The 0-based index and the name of each role's first column in the source.
    pub source_columns: BTreeMap<Role, (usize, String)>,
    /// The roles that were assigned by a fallback name.
    pub fallback_roles: Vec<Role>,
    /// Set if the vehicle column may be a row id: the columns and options to show if its values never repeat.
    pub row_id_help: Option<String>,
}

impl ColumnMapping {
    pub(super) fn new(table_kind: TableKind, dialect: Dialect, layouts: Vec<RecordLayout>) -> Self {
        let vehicle_in_path = match layouts[0].get(&Role::Vehicle).map(Vec::as_slice) {
            Some(&[Field::Path(part)]) => Some(part),
            _ => None,
        };
        let mut mapping = Self {
            table_kind,
            dialect,
            columns: [ABSENT; Role::COUNT],
            min_width: 0,
            layouts,
            vehicle_in_path,
            axes: None,
            is_utc: false,
            header_zone: None,
            twelve_digit_format: TwelveDigitFormat::default(),
            clock_digit_count: 6,
            source_columns: BTreeMap::new(),
            fallback_roles: Vec::new(),
            row_id_help: None,
        };
        mapping.index_layouts();
        mapping
    }

    /// Recomputes the members that follow from `layouts`.
    fn index_layouts(&mut self) {
        self.columns = [ABSENT; Role::COUNT];
        self.min_width = 0;
        self.source_columns.clear();
        for (&role, fields) in self.layouts.iter().rev().flatten() {
            for field in fields.iter().rev() {
                if let Field::Column { index, cell_index, name } = field {
                    self.columns[role as usize] = *cell_index;
                    if !matches!(role, Role::Class | Role::Zone) {
                        self.min_width = self.min_width.max(cell_index + 1);
                    }
                    self.source_columns.insert(role, (*index, name.clone()));
                }
            }
        }
    }

    /// Returns the fields of `role` in the first record of a row.
    pub fn get_fields(&self, role: Role) -> &[Field] {
        self.layouts[0].get(&role).map_or(&[], Vec::as_slice)
    }

    /// Whether each row is one record, whose values are single cells that need no conversion.
    pub fn is_direct(&self) -> bool {
        let is_direct_role = |(role, fields): (&Role, &Vec<Field>)| match (role, &fields[..]) {
            (
                Role::Point | Role::Latlon | Role::Lonlat | Role::Ns | Role::Ew | Role::Valid | Role::Zone,
                _,
            ) => false,
            (Role::Lon | Role::Lat, [Field::Column { name, .. }]) => get_degree_divisor(name).is_none(),
            (Role::Vehicle, [Field::Path(_)]) | (_, [Field::Column { .. }]) => true,
            _ => false,
        };
        self.layouts.len() == 1 && self.layouts[0].iter().all(is_direct_role)
    }

    /// Returns the mapping of rows that have one cell for each of `roles`.
    pub fn to_derived(&self, roles: &[Role]) -> Self {
        let mut columns = [ABSENT; Role::COUNT];
        roles.iter().enumerate().for_each(|(cell_index, &role)| columns[role as usize] = cell_index);
        let dialect = Dialect { width: roles.len(), ..self.dialect };
        Self { columns, dialect, min_width: roles.len(), ..self.clone() }
    }

    #[inline(always)]
    pub fn get_cell<'a>(&self, row: &Row<'a>, role: Role) -> &'a [u8] {
        row.get_cell(self.columns[role as usize])
    }

    #[inline(always)]
    pub fn get_typed_value(&self, row: &Row<'_>, role: Role) -> Option<TypedValue> {
        row.get_typed_value(self.columns[role as usize])
    }

    #[inline(always)]
    pub fn get_typed_number(&self, row: &Row<'_>, role: Role) -> Option<f64> {
        if let TypedValue::Number(number) = self.get_typed_value(row, role)? { Some(number) } else { None }
    }

    pub fn format_cell(&self, row: &Row<'_>, role: Role) -> String {
        row.format_cell(self.columns[role as usize]).into_owned()
    }

    pub fn has_role(&self, role: Role) -> bool {
        self.columns[role as usize] != ABSENT
    }

    /// Whether `row` has an acceptable cell count. A truncated row, or one with extra non-empty cells, may
    /// have its values in the wrong columns.
    #[inline]
    pub fn has_valid_width(&self, row: &Row<'_>) -> bool {
        row.count_cells() == self.dialect.width
            || (row.count_cells() >= self.min_width && row.is_blank_from(self.dialect.width))
    }

    pub fn swap_axes(&mut self) {
        for layout in &mut self.layouts {
            if let (Some(lon), Some(lat)) = (layout.remove(&Role::Lon), layout.remove(&Role::Lat)) {
                layout.extend([(Role::Lon, lat), (Role::Lat, lon)]);
            }
        }
        self.index_layouts();
    }

    pub fn rename_role(&mut self, role: Role, new_role: Role) {
        for layout in &mut self.layouts {
            let fields = layout.remove(&role);
            layout.extend(fields.map(|fields| (new_role, fields)));
        }
        self.index_layouts();
    }

    /// Remaps the roles for rows that contain only the source columns `emitted_columns`, in that order.
    pub fn project_columns(&mut self, emitted_columns: &[usize]) {
        for field in self.layouts.iter_mut().flat_map(BTreeMap::values_mut).flatten() {
            if let Field::Column { index, cell_index, .. } = field {
                // An index past the last cell reads as an empty cell.
                *cell_index = emitted_columns.iter().take_while(|column| *column != index).count();
            }
        }
        self.index_layouts();
        self.dialect.width = emitted_columns.len();
        self.min_width = emitted_columns.len();
    }
}
