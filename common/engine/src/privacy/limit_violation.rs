//! The error of a job that exceeds a site's limits.

use std::fmt;

use serde::Serialize;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct LimitViolation {
    pub option: &'static str,
    pub value: String,
    /// The values that the site allows.
    pub bound: String,
    /// The key in the `limits` table of `policy.toml`.
    pub key: &'static str,
}

impl fmt::Display for LimitViolation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { option, value, bound, key } = self;
        write!(
            f,
            "its policy requires {option} to be {bound}, but it is {value}; the site can change limits.{key} in \
             its policy.toml"
        )
    }
}

impl std::error::Error for LimitViolation {}
