//! Builds a [`Table`] from items, with each column's name beside the function that computes its value.

use std::sync::Arc;

use crate::{Table, TableValue};

/// Computes a value from a row's index and item.
type ValueGetter<'a, T> = Box<dyn Fn(usize, &T) -> TableValue + Send + Sync + 'a>;

/// Column definitions for items of type `T`, for use in more than one output.
pub struct Columns<'a, T> {
    names: Vec<&'static str>,
    getters: Vec<ValueGetter<'a, T>>,
}

impl<T> Default for Columns<'_, T> {
    fn default() -> Self {
        Self { names: Vec::new(), getters: Vec::new() }
    }
}

impl<'a, T> Columns<'a, T> {
    pub fn with_column<V: Into<TableValue>>(
        mut self,
        name: &'static str,
        get_value: impl Fn(&T) -> V + Send + Sync + 'a,
    ) -> Self {
        self.names.push(name);
        self.getters.push(Box::new(move |_, item| get_value(item).into()));
        self
    }

    pub fn names(&self) -> &[&'static str] {
        &self.names
    }

    /// Returns the values of `item`, in the order of [`Self::names`].
    pub fn compute_values(&self, item: &T) -> impl Iterator<Item = TableValue> {
        self.compute_row(0, item)
    }

    fn compute_row(&self, index: usize, item: &T) -> impl Iterator<Item = TableValue> {
        self.getters.iter().map(move |get_value| get_value(index, item))
    }
}

enum ItemSource<'a, T> {
    Stored(Vec<T>),
    Generated(Box<dyn Fn(usize) -> T + Send + Sync + 'a>),
}

/// A table with one row for each item. Work that several columns share belongs in the item.
#[must_use]
pub struct TableBuilder<'a, T> {
    name: &'static str,
    row_count: usize,
    items: ItemSource<'a, T>,
    columns: Columns<'a, T>,
}

impl Table {
    /// Starts a table with one row for each of `items`.
    pub fn from_items<'a, T>(name: &'static str, items: impl IntoIterator<Item = T>) -> TableBuilder<'a, T> {
        let items = Vec::from_iter(items);
        TableBuilder {
            name,
            row_count: items.len(),
            items: ItemSource::Stored(items),
            columns: Columns::default(),
        }
    }

    /// Starts a table whose items are not stored: `create_item` is called once for each row that is computed.
    pub fn from_fn<'a, T>(
        name: &'static str,
        row_count: usize,
        create_item: impl Fn(usize) -> T + Send + Sync + 'a,
    ) -> TableBuilder<'a, T> {
        TableBuilder {
            name,
            row_count,
            items: ItemSource::Generated(Box::new(create_item)),
            columns: Columns::default(),
        }
    }
}

impl<'a, T> TableBuilder<'a, T> {
    pub fn with_column<V: Into<TableValue>>(
        self,
        name: &'static str,
        get_value: impl Fn(&T) -> V + Send + Sync + 'a,
    ) -> Self {
        Self { columns: self.columns.with_column(name, get_value), ..self }
    }

    /// Adds a column that also reads `shared`, which a lazy table cannot borrow.
    pub fn with_shared_column<S: Send + Sync + 'a, V: Into<TableValue>>(
        self,
        name: &'static str,
        shared: &Arc<S>,
        get_value: impl Fn(&S, &T) -> V + Send + Sync + 'a,
    ) -> Self {
        let shared = shared.clone();
        self.with_column(name, move |item| get_value(&shared, item))
    }

    /// Adds a column that numbers the rows from 1.
    pub fn with_row_number(mut self, name: &'static str) -> Self {
        self.columns.names.push(name);
        self.columns.getters.push(Box::new(|index, _| (index + 1).into()));
        self
    }

    pub fn with_columns(mut self, columns: Columns<'a, T>) -> Self {
        self.columns.names.extend(columns.names);
        self.columns.getters.extend(columns.getters);
        self
    }

    /// Computes all rows now, so the items and columns may borrow.
    pub fn build(self) -> Table {
        let rows: Vec<_> = (0..self.row_count).map(|index| self.compute_row(index)).collect();
        Table::new(self.name, self.columns.names, rows.len(), move |index| rows[index].clone())
    }

    fn compute_row(&self, index: usize) -> Vec<TableValue> {
        match &self.items {
            ItemSource::Stored(items) => self.columns.compute_row(index, &items[index]).collect(),
            ItemSource::Generated(create_item) => {
                self.columns.compute_row(index, &create_item(index)).collect()
            }
        }
    }
}

impl<T: Send + Sync + 'static> TableBuilder<'static, T> {
    /// Computes each row when it is read, for tables too large to hold as values.
    pub fn build_lazy(self) -> Table {
        Table::new(self.name, self.columns.names.clone(), self.row_count, move |index| {
            self.compute_row(index)
        })
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};

    use super::*;

    #[test]
    fn a_table_without_items_has_its_columns() {
        let table = Table::from_items("empty", 0..0u32)
            .with_row_number("rank")
            .with_column("item", |&item| item)
            .build();
        assert_eq!(table.columns, ["rank", "item"]);
        assert_eq!(table.row_count, 0);
    }

    #[test]
    fn a_lazy_table_creates_one_item_for_each_row_read() {
        static CALL_COUNT: AtomicUsize = AtomicUsize::new(0);
        let create_item = |index| {
            CALL_COUNT.fetch_add(1, Ordering::Relaxed);
            10 * index
        };
        let table = Table::from_fn("lazy", 5, create_item)
            .with_row_number("rank")
            .with_column("item", |&item| item)
            .with_shared_column("sum", &Arc::new(7usize), |addend, item| addend + item)
            .build_lazy();
        assert_eq!(table.row(2), [3u32, 20, 27].map(TableValue::from));
        assert_eq!(CALL_COUNT.load(Ordering::Relaxed), 1);
    }
}
