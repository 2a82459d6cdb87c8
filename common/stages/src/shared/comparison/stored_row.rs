//! The rows of a stored result, by column name.

use myrmex_engine::{StoredResult, TableValue};
use myrmex_model::format::escape_formula;
use myrmex_model::{Error, Result};

pub struct StoredRow {
    columns: &'static [&'static str],
    values: Vec<TableValue>,
}

impl StoredRow {
    /// Reads `columns` from each row of `table`.
    pub fn read_all(
        result: &dyn StoredResult,
        table: &str,
        columns: &'static [&'static str],
    ) -> Result<impl Iterator<Item = Self>> {
        Ok(result.read_columns(table, columns)?.into_iter().map(move |values| Self { columns, values }))
    }

    /// Panics if `column` was not passed to [`Self::read_all`].
    fn get(&self, column: &str) -> &TableValue {
        let index = self.columns.iter().position(|name| *name == column);
        &self.values[index.unwrap_or_else(|| panic!("column {column} is not among {:?}", self.columns))]
    }

    /// Returns the text in the form that a CSV file has, with a formula escaped. The escape is not
    /// reversible, but it is idempotent, so a value from a file equals the same value from memory.
    pub fn get_text(&self, column: &str) -> Result<String> {
        self.convert_value(column, "text", |value| match value {
            TableValue::Text(text) => Some(escape_formula(text).into_owned()),
            TableValue::Empty => Some(String::new()),
            _ => None,
        })
    }

    pub fn get_count<T: TryFrom<u64>>(&self, column: &str) -> Result<T> {
        self.convert_value(column, "a count within range", |value| match value {
            TableValue::Count(count) => T::try_from(*count).ok(),
            TableValue::Text(text) => T::try_from(text.parse().ok()?).ok(),
            _ => None,
        })
    }

    pub fn get_number(&self, column: &str) -> Result<f64> {
        self.convert_value(column, "a number", |value| match value {
            TableValue::Number(number) => Some(*number),
            TableValue::Count(count) => Some(*count as f64),
            TableValue::Text(text) => text.parse().ok(),
            _ => None,
        })
    }

    /// Parses a column that is text in memory too. `expected` describes its format.
    pub fn parse_text<T>(
        &self,
        column: &str,
        expected: &str,
        parse: impl FnOnce(&str) -> Option<T>,
    ) -> Result<T> {
        self.convert_value(column, expected, |value| match value {
            TableValue::Text(text) => parse(text),
            _ => None,
        })
    }

    fn convert_value<T>(
        &self,
        column: &str,
        expected: &str,
        convert: impl FnOnce(&TableValue) -> Option<T>,
    ) -> Result<T> {
        let value = self.get(column);
        convert(value).ok_or_else(|| {
            Error::Invalid(format!(
                "column {column} has the invalid value {:?}: expected {expected}",
                value.to_string()
            ))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_from_a_file_equal_those_from_memory() {
        let columns = &["text", "count", "number"];
        let in_memory = vec!["=A".into(), TableValue::Count(7), TableValue::Number(-0.25)];
        let from_file = ["'=A", "7", "-0.25"].map(TableValue::from).into();
        for values in [in_memory, from_file] {
            let row = StoredRow { columns, values };
            assert_eq!(row.get_text("text").unwrap(), "'=A");
            assert_eq!(row.get_count::<u32>("count").unwrap(), 7);
            assert_eq!(row.get_number("number").unwrap(), -0.25);
            assert!(row.get_count::<u32>("number").is_err());
        }
    }
}
