//! Splits a connection string into parameters. The drivers' own parsers reject most parameters that `psql`
//! and `mysql` accept, and quote their input in errors. No error of this module contains any of its input.

use anyhow::{Context, Result, ensure};
use percent_encoding::percent_decode_str;

pub const PASSWORD_VARIABLE: &str = "MYRMEX_DB_PASSWORD";

/// Keys and values in input order.
pub type ParameterList = Vec<(String, String)>;

/// Whether `text` assigns a password, as in `Server=db;Pwd=secret`, or contains a URL.
pub fn may_contain_password(text: &str) -> bool {
    let text: String = text.to_ascii_lowercase().split_whitespace().collect();
    ["password=", "password:", "passwd=", "pass=", "pwd=", "://"].iter().any(|marker| text.contains(marker))
}

/// Splits what follows `://` in `SCHEME://[USER[:PASSWORD]@][HOST[:PORT][,...]][/NAME][?KEY=VALUE[&...]]`.
pub fn split_url(text: &str) -> Result<ParameterList> {
    try_split_url(text).with_context(|| {
        format!(
            "a database's URL is like postgres://USER@HOST:PORT/NAME. Give the password in \
             {PASSWORD_VARIABLE}, or write its special characters as %XX"
        )
    })
}

fn try_split_url(text: &str) -> Option<ParameterList> {
    let (authority, remainder) = text.split_at(text.find(['/', '?']).unwrap_or(text.len()));
    // The authority may have ended at a character of the password, whose remainder would be displayed.
    if remainder.contains('@') && authority.contains(':') {
        return None;
    }
    let (credentials, addresses) = authority.rsplit_once('@').unwrap_or(("", authority));
    let (user, password) = credentials.split_once(':').unwrap_or((credentials, ""));
    let (path, query) = remainder.split_once('?').unwrap_or((remainder, ""));
    let (hosts, ports): (Vec<_>, Vec<_>) = addresses.split(',').map(split_address).collect::<Option<_>>()?;
    let (hosts, ports) = (hosts.join(","), ports.join(","));
    let database = path.strip_prefix('/').unwrap_or(path);
    let components =
        [("user", user), ("host", &hosts), ("port", &ports), ("dbname", database), ("password", password)];
    // The query overrides the components.
    let mut pairs: Vec<_> = components.into_iter().filter(|(_, value)| !value.is_empty()).collect();
    for pair in query.split('&').filter(|pair| !pair.is_empty()) {
        pairs.push(pair.split_once('=')?);
    }
    let decode_text = |text| Some(percent_decode_str(text).decode_utf8().ok()?.into_owned());
    pairs.into_iter().map(|(key, value)| decode_text(key).zip(decode_text(value))).collect()
}

/// Splits `HOST[:PORT]`, where an IPv6 host is in brackets.
fn split_address(address: &str) -> Option<(&str, &str)> {
    match address.strip_prefix('[') {
        Some(address) => match address.split_once(']')? {
            (host, "") => Some((host, "")),
            (host, port) => Some((host, port.strip_prefix(':')?)),
        },
        None => Some(address.split_once(':').unwrap_or((address, ""))),
    }
}

/// Splits libpq's `KEY=VALUE KEY='QUOTED VALUE'` form.
pub fn split_keywords(text: &str) -> Result<ParameterList> {
    const SYNTAX_ERROR: &str = "a connection string is like \"host=HOST user=USER dbname=NAME\", with single \
                                quotes around a value that contains spaces";
    let mut parameters = Vec::new();
    let mut remainder = text.trim_start();
    while !remainder.is_empty() {
        let (key, tail) = remainder.split_once('=').context(SYNTAX_ERROR)?;
        ensure!(!key.trim_end().contains(char::is_whitespace), SYNTAX_ERROR);
        let is_quoted = tail.trim_start().starts_with('\'');
        let mut characters = tail.trim_start()[usize::from(is_quoted)..].chars();
        let mut value = String::new();
        loop {
            match characters.next() {
                Some('\\') => value.extend(characters.next()),
                Some('\'') if is_quoted => break,
                Some(character) if is_quoted || !character.is_whitespace() => value.push(character),
                _ => {
                    ensure!(!is_quoted, SYNTAX_ERROR);
                    break;
                }
            }
        }
        parameters.push((key.trim_end().to_owned(), value));
        remainder = characters.as_str().trim_start();
    }
    Ok(parameters)
}
