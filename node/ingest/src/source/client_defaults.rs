//! Reads the connection parameters that `psql` takes from its environment and from files.

use std::collections::BTreeMap;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result};

use super::connection_string::ParameterList;

/// `PGSSLMODE` is absent because it may only raise the protection, and `PGPASSWORD` because of its precedence.
const LIBPQ_VARIABLES: [(&str, &str); 17] = [
    ("PGHOST", "host"),
    ("PGHOSTADDR", "hostaddr"),
    ("PGPORT", "port"),
    ("PGDATABASE", "dbname"),
    ("PGUSER", "user"),
    ("PGPASSFILE", "passfile"),
    ("PGOPTIONS", "options"),
    ("PGAPPNAME", "application_name"),
    ("PGTZ", "timezone"),
    ("PGCLIENTENCODING", "client_encoding"),
    ("PGCONNECT_TIMEOUT", "connect_timeout"),
    ("PGTARGETSESSIONATTRS", "target_session_attrs"),
    ("PGCHANNELBINDING", "channel_binding"),
    ("PGSSLROOTCERT", "sslrootcert"),
    ("PGSSLCERT", "sslcert"),
    ("PGSSLKEY", "sslkey"),
    ("PGSSLMINPROTOCOLVERSION", "ssl_min_protocol_version"),
];

/// Returns `None` if the variable is unset or empty.
pub fn get_variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

/// Returns the path of `name` in the home directory, if that file exists.
pub fn find_home_file(name: &str) -> Option<PathBuf> {
    Some(env::home_dir()?.join(name)).filter(|path| path.is_file())
}

/// Adds the values of libpq's environment variables for the keys that `parameters` lacks.
pub fn add_libpq_variables(parameters: &mut BTreeMap<String, String>) {
    for (name, key) in LIBPQ_VARIABLES {
        if let Some(value) = get_variable(name) {
            parameters.entry(key.into()).or_insert(value);
        }
    }
}

/// Returns the parameters of the section `service` in the first connection service file that has it.
pub fn read_service(service: &str) -> Result<ParameterList> {
    let user_file =
        get_variable("PGSERVICEFILE").map(PathBuf::from).or_else(|| find_home_file(".pg_service.conf"));
    let system_directory = get_variable("PGSYSCONFDIR").unwrap_or("/etc/postgresql-common".into());
    let read_section = |path: PathBuf| {
        let text = fs::read_to_string(path).ok()?;
        let mut lines = text.lines().map(str::trim).filter(|line| !line.starts_with('#'));
        lines.find(|line| *line == format!("[{service}]"))?;
        let pairs = lines.take_while(|line| !line.starts_with('[')).filter_map(|line| line.split_once('='));
        Some(pairs.map(|(key, value)| (key.into(), value.into())).collect())
    };
    user_file
        .into_iter()
        .chain([Path::new(&system_directory).join("pg_service.conf")])
        .find_map(read_section)
        .context("the service is not defined in PGSERVICEFILE, ~/.pg_service.conf or pg_service.conf")
}

/// Returns the password of the first line that matches `target`: host, port, database and user.
pub fn read_password_file(path: &Path, target: [&str; 4]) -> Option<String> {
    if path.metadata().ok()?.permissions().mode() & 0o077 != 0 {
        tracing::warn!(path = %path.display(), "the password file is ignored: its mode must be 0600 or less");
        return None;
    }
    fs::read_to_string(path).ok()?.lines().find_map(|line| {
        let mut fields = vec![String::new()];
        let mut characters = line.chars();
        while let Some(character) = characters.next() {
            match character {
                ':' => fields.push(String::new()),
                '\\' => fields.last_mut()?.extend(characters.next()),
                _ => fields.last_mut()?.push(character),
            }
        }
        let is_match = fields.iter().zip(target).all(|(field, value)| field == "*" || field == value);
        fields.into_iter().nth(4).filter(|_| is_match)
    })
}
