//! Creates and upgrades SQLite databases. The file header holds the application id and the format number.

use anyhow::{Context, Result, bail};
use rusqlite::{Connection, Transaction, TransactionBehavior};

/// The schema history of one kind of database.
pub struct SqliteFormat {
    pub application_id: u32,
    /// SQL scripts in order: the first creates format 1, and each later one upgrades by one format. The
    /// current format number is the length of the list. Append to it; never edit a released script.
    pub migrations: &'static [&'static str],
    /// The error message for a file with another application id.
    pub foreign_file_error: &'static str,
}

impl SqliteFormat {
    /// Whether `db` has the current or an older format, as opposed to being empty. Never writes, and must
    /// be called outside a transaction.
    ///
    /// # Errors
    /// If the file belongs to another application or has a newer format.
    pub fn is_initialized(&self, db: &Connection) -> Result<bool> {
        Ok(self.read_format_number(&db.unchecked_transaction()?)? > 0)
    }

    /// Begins a transaction, and in it creates the schema or upgrades it to the current format.
    ///
    /// The caller must commit the returned transaction, and can first add the initial rows atomically with
    /// the schema. An up-to-date database is only read, so it may be on a read-only file system.
    ///
    /// # Errors
    /// If the file belongs to another application, has a newer format, or a migration fails. The file is
    /// then unchanged.
    pub fn migrate_schema<'db>(&self, db: &'db mut Connection) -> Result<Transaction<'db>> {
        let db = &*db;
        let transaction = db.unchecked_transaction()?;
        if self.read_format_number(&transaction)? == self.migrations.len() {
            return Ok(transaction);
        }
        transaction.rollback()?;

        // Another process may migrate first, so the format number is read again under the write lock.
        let transaction = Transaction::new_unchecked(db, TransactionBehavior::Immediate)?;
        let applied_count = self.read_format_number(&transaction)?;
        for (sql, format_number) in self.migrations.iter().zip(1u32..).skip(applied_count) {
            transaction
                .execute_batch(sql)
                .with_context(|| format!("cannot migrate the database to format {format_number}"))?;
        }
        transaction.pragma_update(None, "application_id", self.application_id)?;
        transaction.pragma_update(None, "user_version", self.migrations.len() as u32)?;
        Ok(transaction)
    }

    /// Returns the number of migrations that have been applied, which is 0 for an empty database.
    fn read_format_number(&self, transaction: &Transaction<'_>) -> Result<usize> {
        let read_pragma = |name| transaction.pragma_query_value(None, name, |row| row.get::<_, u32>(0));
        let current = self.migrations.len();
        match (
            read_pragma("application_id")?,
            read_pragma("user_version")? as usize,
            read_pragma("schema_version")?,
        ) {
            (0, 0, 0) => Ok(0),
            (id, ..) if id != self.application_id => bail!(self.foreign_file_error),
            (_, stored, _) if (1..=current).contains(&stored) => Ok(stored),
            (_, stored, _) => {
                bail!("it has format {stored}, and this Myrmex reads format {current}: upgrade Myrmex")
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use rusqlite::OpenFlags;

    use super::*;

    const CREATE_TABLE: &str = "CREATE TABLE item (name TEXT NOT NULL)";
    const ADD_COLUMN: &str = "ALTER TABLE item ADD COLUMN size INTEGER NOT NULL DEFAULT 7";
    const FORMAT_2: SqliteFormat = SqliteFormat {
        application_id: 42,
        migrations: &[CREATE_TABLE, ADD_COLUMN],
        foreign_file_error: "foreign file",
    };
    const FORMAT_1: SqliteFormat = SqliteFormat { migrations: &[CREATE_TABLE], ..FORMAT_2 };

    fn migrate_and_commit(format: &SqliteFormat, db: &mut Connection) -> Result<()> {
        Ok(format.migrate_schema(db)?.commit()?)
    }

    fn create_database(format: &SqliteFormat) -> Connection {
        let mut db = Connection::open_in_memory().unwrap();
        migrate_and_commit(format, &mut db).unwrap();
        db.execute("INSERT INTO item (name) VALUES ('a')", []).unwrap();
        db
    }

    fn query_integer(db: &Connection, sql: &str) -> Option<u32> {
        db.query_row(sql, [], |row| row.get(0)).ok()
    }

    #[test]
    fn new_file_gets_all_migrations() {
        let db = create_database(&FORMAT_2);
        assert!(FORMAT_2.is_initialized(&db).unwrap());
        assert_eq!(query_integer(&db, "PRAGMA application_id"), Some(42));
        assert_eq!(query_integer(&db, "PRAGMA user_version"), Some(2));
        assert_eq!(query_integer(&db, "SELECT size FROM item"), Some(7));
    }

    #[test]
    fn uncommitted_creation_leaves_file_empty() {
        let mut db = Connection::open_in_memory().unwrap();
        drop(FORMAT_2.migrate_schema(&mut db).unwrap());
        assert!(!FORMAT_2.is_initialized(&db).unwrap());
    }

    #[test]
    fn upgrade_retains_rows() {
        let mut db = create_database(&FORMAT_1);
        assert!(FORMAT_2.is_initialized(&db).unwrap());
        migrate_and_commit(&FORMAT_2, &mut db).unwrap();
        assert_eq!(query_integer(&db, "PRAGMA user_version"), Some(2));
        assert_eq!(query_integer(&db, "SELECT size FROM item WHERE name = 'a'"), Some(7));
    }

    #[test]
    fn failing_migration_leaves_old_format() {
        let mut db = create_database(&FORMAT_1);
        let migrations = &[CREATE_TABLE, "DELETE FROM item; DROP TABLE missing"];
        let error = migrate_and_commit(&SqliteFormat { migrations, ..FORMAT_2 }, &mut db).unwrap_err();
        assert_eq!(error.to_string(), "cannot migrate the database to format 2");
        assert_eq!(query_integer(&db, "PRAGMA user_version"), Some(1));
        assert_eq!(query_integer(&db, "SELECT count(*) FROM item"), Some(1));
    }

    #[test]
    fn newer_format_is_refused() {
        let error = migrate_and_commit(&FORMAT_1, &mut create_database(&FORMAT_2)).unwrap_err();
        assert_eq!(error.to_string(), "it has format 2, and this Myrmex reads format 1: upgrade Myrmex");
    }

    #[test]
    fn foreign_file_is_refused() {
        let mut db = Connection::open_in_memory().unwrap();
        db.execute_batch(CREATE_TABLE).unwrap();
        assert_eq!(migrate_and_commit(&FORMAT_2, &mut db).unwrap_err().to_string(), "foreign file");
    }

    #[test]
    fn current_format_opens_read_only() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("test.sqlite");
        migrate_and_commit(&FORMAT_1, &mut Connection::open(&path).unwrap()).unwrap();
        let mut db = Connection::open_with_flags(&path, OpenFlags::SQLITE_OPEN_READ_ONLY).unwrap();
        migrate_and_commit(&FORMAT_1, &mut db).unwrap();
        assert!(migrate_and_commit(&FORMAT_2, &mut db).is_err());
    }
}
