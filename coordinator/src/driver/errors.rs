//! The errors after which the driver may restart a job.

use std::collections::BTreeMap;
use std::fmt;

/// A site's records, key, `min_vehicles` or limits differ from those at the start of the job.
#[derive(Debug, thiserror::Error)]
#[error("site {0} repeatedly changed its records, key or policy during the job")]
pub struct SiteChanged(pub String);

/// The sites that cannot take part in the job, as a map from name to reason.
#[derive(Debug, Default)]
pub struct SitesUnavailable(pub BTreeMap<String, String>);

impl fmt::Display for SitesUnavailable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut by_reason = BTreeMap::<&str, Vec<&str>>::new();
        self.0.iter().for_each(|(site, reason)| by_reason.entry(reason).or_default().push(site));
        let lines = by_reason.iter().map(|(reason, sites)| {
            format!("{} {}: {reason}", if sites.len() == 1 { "site" } else { "sites" }, sites.join(", "))
        });
        f.write_str(&lines.collect::<Vec<_>>().join("; "))
    }
}

impl std::error::Error for SitesUnavailable {}
