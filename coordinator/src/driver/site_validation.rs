//! Parses the sites' reports from the first round of a job, and validates that they are compatible.

use std::collections::BTreeMap;

use anyhow::{Result, bail, ensure};
use myrmex_engine::Disclosure;
use myrmex_model::coverage::Coverage;
use myrmex_model::part::Part;
use myrmex_model::record_filter::RecordFilter;
use myrmex_proto::TaskReport;

use super::errors::SitesUnavailable;

pub struct SiteMetadata {
    /// The snapshot fingerprint. Every later reply must have the same one.
    pub snapshot_fingerprint: String,
    pub coverage: Coverage,
    pub min_vehicles: u32,
    /// The fingerprint of its pseudonym key; empty without one.
    pub key: String,
    /// The highest disclosure level that its policy allows without a reveal.
    pub max_disclosure: Disclosure,
}

pub fn validate_sites<'a>(
    reports: impl Iterator<Item = &'a TaskReport>,
    filter: &RecordFilter,
) -> Result<BTreeMap<String, SiteMetadata>> {
    let mut sites = BTreeMap::new();
    let mut by_key = BTreeMap::<String, Vec<&str>>::new();
    let mut checkpoint_names = Vec::new();
    for TaskReport { name, snapshot_fingerprint, site_info, .. } in reports {
        checkpoint_names.extend(site_info.iter().flat_map(|info| &info.checkpoint_names).map(String::as_str));
        let site_info = site_info.clone().unwrap_or_default();
        let Ok(coverage) = serde_json::from_str::<Coverage>(&site_info.coverage) else {
            bail!(SitesUnavailable([(name.clone(), "its report has no valid coverage".into())].into()));
        };
        if coverage.records > 0 && !site_info.key_fingerprint.is_empty() {
            by_key.entry(site_info.key_fingerprint.clone()).or_default().push(name);
        }
        let max_disclosure = match (site_info.allows_vehicle_summaries, site_info.allows_places) {
            (true, true) => Disclosure::Places,
            (true, false) => Disclosure::VehicleSummaries,
            (false, _) => Disclosure::Aggregates,
        };
        sites.insert(
            name.clone(),
            SiteMetadata {
                snapshot_fingerprint: snapshot_fingerprint.clone(),
                coverage,
                min_vehicles: site_info.min_vehicles,
                key: site_info.key_fingerprint,
                max_disclosure,
            },
        );
    }
    if by_key.len() > 1 {
        by_key.values_mut().for_each(|sites| sites.sort_unstable());
        let mut keys: Vec<_> = by_key.into_iter().collect();
        keys.sort_by_key(|(_, sites)| sites.len());
        let keys: Vec<String> =
            keys.iter().map(|(key, sites)| format!("key {key} is at {}", sites.join(", "))).collect();
        bail!(
            "the sites have different pseudonym keys, so one vehicle would count as several: {}",
            keys.join("; ")
        );
    }

    filter.validate_classes(sites.values().flat_map(|site| &site.coverage.classes))?;
    filter.validate_checkpoints(&checkpoint_names)?;

    let nonempty_sites = || sites.iter().filter(|(_, site)| site.coverage.records > 0);
    if nonempty_sites().next().is_none() {
        ensure!(!filter.selects_all_records(), "no site holds any records: ingest some first");
        let area =
            if filter.area.is_some() { " A checkpoint without a position lies in no area." } else { "" };
        let class = if filter.class.is_empty() { "" } else { " of that class" };
        let checkpoints = if filter.checkpoints.is_empty() { "" } else { " at those checkpoints" };
        bail!(
            "no site has records of enough vehicles{class}{checkpoints} in that time range and area.{area}"
        );
    }
    let find_by_zone =
        |has_zone: bool| nonempty_sites().find(|(_, site)| site.coverage.zone.is_some() == has_zone);
    if let (Some((with, _)), Some((without, _))) = (find_by_zone(true), find_by_zone(false)) {
        bail!(
            "the times of site {with} have a zone and those of site {without} have none, so they cannot be \
             compared: give --timezone, or a timezone in site.toml"
        );
    }
    Ok(sites)
}

/// Validates that the `--part` nodes among `nodes`, which share an upstream, add up to whole sites.
pub fn validate_parts<'a>(nodes: impl Iterator<Item = (&'a String, &'a SiteMetadata)>) -> Result<()> {
    let mut by_count = BTreeMap::<u32, BTreeMap<Part, Vec<&str>>>::new();
    for (name, site) in nodes {
        if let Some(part) = site.coverage.part {
            by_count.entry(part.part_count()).or_default().entry(part).or_default().push(name);
        }
    }
    for (part_count, parts) in by_count {
        let max_node_count = parts.values().map(Vec::len).max();
        let is_whole = parts.len() == part_count as usize
            && parts.values().all(|nodes| Some(nodes.len()) == max_node_count);
        let describe_parts = || {
            parts.iter().map(|(part, nodes)| format!("{part} is at {}", nodes.join(", "))).collect::<Vec<_>>()
        };
        ensure!(
            is_whole,
            "the parts of a site do not add up, so records would be missed or counted twice: {}",
            describe_parts().join("; ")
        );
    }
    Ok(())
}
