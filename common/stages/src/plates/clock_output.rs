//! The table and the findings of wrong clocks and positions.

use super::clock_offsets::find_camera;
use super::clock_skew::{ClockScope, ClockSkew};
use crate::shared::global_catalog::GlobalCatalog;
use crate::shared::neighbour_check::format_offset;
use crate::shared::presentation::format_iso_date;
use myrmex_engine::{Finding, Table};
use myrmex_model::format::format_count;
use myrmex_model::time::MINUTE;

/// Returns the names of the site and, unless the whole site is blamed, of the checkpoint.
fn get_names<'a>(catalog: &'a GlobalCatalog, skew: &ClockSkew) -> (String, Option<&'a str>) {
    match skew.clock {
        ClockScope::Checkpoint(index) => (
            find_camera(catalog, skew.clock).unwrap_or_default().0,
            Some(&catalog.checkpoints[index as usize].name),
        ),
        ClockScope::Site(site) => (catalog.sites[site].site.name.clone(), None),
    }
}

/// Returns the skew's first and last date, or else those of the job.
fn format_dates(catalog: &GlobalCatalog, skew: &ClockSkew) -> [String; 2] {
    let (first, last) = catalog.get_time_span();
    skew.dates.unwrap_or([first.epoch_day(), last.epoch_day()]).map(format_iso_date)
}

pub fn build_clock_table(catalog: &GlobalCatalog, skews: &[ClockSkew]) -> Table {
    Table::from_items("clocks", skews.iter().map(|skew| (skew, get_names(catalog, skew))))
        .with_column("site", |(_, (site, _))| site.clone())
        .with_column("checkpoint", |(_, (_, checkpoint))| *checkpoint)
        .with_column("minutes_ahead", |(skew, _)| {
            skew.offset.map(|offset| offset.div_duration_f64(MINUTE).round())
        })
        .with_column("vehicles", |(skew, _)| skew.vehicle_count)
        .with_column("first", |(skew, _)| format_dates(catalog, skew)[0].clone())
        .with_column("last", |(skew, _)| format_dates(catalog, skew)[1].clone())
        .with_column("cause", |(skew, _)| skew.kind.get_label())
        .build()
}

pub fn build_clock_finding(catalog: &GlobalCatalog, skew: &ClockSkew, rank: usize) -> Finding {
    let (site, checkpoint) = get_names(catalog, skew);
    let evidence = skew.description.clone().unwrap_or_else(|| {
        format!("it puts {} where they cannot be", format_count(skew.vehicle_count, "vehicle"))
    });
    let mut details = vec![("Seen", format!("{evidence}; no vehicle is called a clone for that"))];
    match skew.offset {
        Some(offset) if !evidence.contains(&format_offset(offset)) => {
            details.push(("Cause", format!("its clock is {} its neighbours", format_offset(offset))))
        }
        None if checkpoint.is_none() => {
            details.push(("Cause", "its time zone, or that of the sites that it conflicts with".to_owned()))
        }
        _ => {}
    }
    details.push(("Dates", format_dates(catalog, skew).join(" to ")));
    Finding {
        title: format!(
            "Wrong {}: {} at {site}",
            skew.kind.get_label(),
            checkpoint.unwrap_or("all checkpoints")
        ),
        details,
        row: Some(("clocks", rank)),
    }
}
