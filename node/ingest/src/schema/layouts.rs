//! Resolves the remaining candidates of a header row to one layout for each record of a row.

use anyhow::{Result, bail, ensure};
use jiff::civil::Date;

use super::column_mapping::{ColumnMapping, Field, RecordLayout, TableKind};
use super::header_row::HeaderRow;
use super::names::is_listed;
use super::roles::{ColumnSelector, PathPart, Role, is_possible_id};
use crate::row::Dialect;

impl HeaderRow<'_> {
    /// Builds the mapping. `message_prefix` introduces the column names in error messages, e.g. "line 3 has".
    pub fn resolve_mapping(&self, dialect: Dialect, message_prefix: &str) -> Result<ColumnMapping> {
        let table_kind = self.infer_table_kind();
        let layouts =
            (0..self.records.len()).map(|record| self.resolve_layout(record, table_kind, message_prefix));
        let mut mapping = ColumnMapping::new(table_kind, dialect, layouts.collect::<Result<_>>()?);
        let is_fallback = |role: &Role| {
            self.records[0].get_best_rank(*role).is_some_and(|rank| role.is_fallback_rank(rank))
        };
        mapping.fallback_roles =
            table_kind.get_required_roles().iter().copied().filter(is_fallback).collect();
        Ok(mapping)
    }

    fn resolve_layout(
        &self,
        record: usize,
        table_kind: TableKind,
        message_prefix: &str,
    ) -> Result<RecordLayout> {
        let mut layout = RecordLayout::new();
        for role in Self::list_roles(table_kind) {
            if role == Role::Date && !self.has_separate_date(record) {
                continue;
            }
            let source_role = self.get_source_role(role);
            let fields = match (
                self.get_selector(record, source_role),
                &self.get_columns(record, source_role)[..],
            ) {
                (Some(selector), _) => self.resolve_selector(selector, source_role, message_prefix)?,
                (None, []) if role == Role::Vehicle && self.has_fixes() => {
                    ensure!(
                        !self.may_have_id(),
                        "no column is recognised as the vehicle; {}. Give --columns vehicle=NAME, or vehicle=@file if \
                         each file is one vehicle",
                        self.describe_header(message_prefix)
                    );
                    vec![Field::Path(PathPart::File)]
                }
                (None, []) if table_kind.get_required_roles().contains(&role) => bail!(
                    "no column is recognised as the {role}; {}. {}",
                    self.describe_header(message_prefix),
                    table_kind.get_usage_hint()
                ),
                (None, []) => continue,
                (None, _) if role == Role::Valid => self.records[record]
                    .get_all(role)
                    .iter()
                    .map(|flag| self.create_field(flag.column))
                    .collect(),
                (None, &[column]) => vec![self.create_field(column)],
                (None, &[column, ..]) if role == Role::Zone => vec![self.create_field(column)],
                (None, _) if table_kind.get_auxiliary_roles().contains(&role) => continue,
                (None, &[a, b, ..]) => bail!(self.describe_ambiguity(source_role, a, b)),
            };
            let stored_role = match source_role {
                Role::X => Role::Lon,
                Role::Y => Role::Lat,
                role => role,
            };
            layout.insert(stored_role, fields);
        }
        if layout.contains_key(&Role::Lon) != layout.contains_key(&Role::Lat) {
            ensure!(
                !table_kind.get_required_roles().contains(&Role::Lon),
                "only one of lon and lat has a column; {}. {}",
                self.describe_header(message_prefix),
                table_kind.get_usage_hint()
            );
            layout.retain(|role, _| !role.is_axis());
        }
        Ok(layout)
    }

    fn resolve_selector(
        &self,
        selector: &ColumnSelector,
        role: Role,
        message_prefix: &str,
    ) -> Result<Vec<Field>> {
        let parts = selector.split_parts(&self.names);
        ensure!(
            parts.len() == 1 || matches!(role, Role::Vehicle | Role::Checkpoint | Role::Time | Role::Date),
            "the {role} cannot be made of several columns"
        );
        let resolve_part = |part: &ColumnSelector| match (
            part.get_path_part(),
            &part.find_candidates(&self.names)[..],
            part,
        ) {
            (Some(path_part), ..) => Ok(Field::Path(path_part)),
            (_, &[column], _) => Ok(self.create_field(column)),
            (_, &[a, b, ..], _) => bail!(self.describe_ambiguity(role, a, b)),
            (_, _, ColumnSelector::Name(text)) if role == Role::Date && text.parse::<Date>().is_ok() => {
                Ok(Field::Literal(text.clone()))
            }
            _ => bail!("there is no column {part} for the {role}; {}", self.describe_header(message_prefix)),
        };
        parts.iter().map(resolve_part).collect()
    }

    pub fn create_field(&self, column: usize) -> Field {
        let name = self.names[column].clone();
        match column.checked_sub(self.width) {
            Some(index) => Field::Partition { key: name, value: self.partition_values[index].clone() },
            None => Field::Column { index: column, cell_index: column, name },
        }
    }

    /// Whether an unassigned column could be an unrecognized id. A track file is often named after its vehicle,
    /// but using the name would then merge many vehicles into one.
    fn may_have_id(&self) -> bool {
        self.list_unassigned_columns().into_iter().any(|column| {
            let name = &self.names[column];
            is_possible_id(name) && !(column >= self.width && is_listed(name, "YEAR MONTH DAY HOUR DT DS"))
        })
    }

    /// Returns the columns that are not the best candidate of any role of the table's kind.
    pub fn list_unassigned_columns(&self) -> Vec<usize> {
        let roles = Self::list_roles(self.infer_table_kind()).map(|role| self.get_source_role(role));
        let assigned: Vec<usize> = roles
            .flat_map(|role| (0..self.records.len()).flat_map(move |record| self.get_columns(record, role)))
            .collect();
        (0..self.names.len()).filter(|column| !assigned.contains(column)).collect()
    }

    fn describe_header(&self, message_prefix: &str) -> String {
        format!("{message_prefix}: {:.300}", self.names.join(", "))
    }

    pub fn describe_ambiguity(&self, role: Role, a: usize, b: usize) -> String {
        format!(
            "columns {} ({}) and {} ({}) could both be the {role}: choose one, as in --columns {role}={}",
            a + 1,
            self.names[a],
            b + 1,
            self.names[b],
            a + 1,
        )
    }
}
