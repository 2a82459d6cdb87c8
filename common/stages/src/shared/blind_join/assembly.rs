//! Joins the sites' spans at the coordinator.

use std::collections::BTreeMap;
use std::ops::Range;

use petgraph::unionfind::UnionFind;
use rayon::prelude::*;

use super::export::ExportedSpans;
use super::spans::count_buckets;
use super::tokens::SharedTokens;
use super::trips::{TripBatch, TripPass, TripRules};
use crate::shared::global_catalog::{GlobalCatalog, get_checked};
use myrmex_model::time::Instant;
use myrmex_model::{Error, Result};

/// Milliseconds since 1970 that cover the years -9999 to 9999. Arithmetic on them cannot overflow.
const VALID_MILLIS: Range<i64> = -(1 << 49)..1 << 49;

/// The spans of one site whose vehicles are in one bucket.
#[derive(Clone)]
struct BucketSpans {
    /// Each span's component of shared tokens, and the end of its `passes`.
    spans: Vec<(u32, usize)>,
    passes: Vec<TripPass>,
}

/// Returns the trips of each vehicle bucket.
pub fn assemble_trips(
    catalog: &GlobalCatalog,
    shared_tokens: &SharedTokens,
    exports: &BTreeMap<String, ExportedSpans>,
    rules: &TripRules,
) -> Result<Vec<TripBatch>> {
    let mut components = UnionFind::<u32>::new(shared_tokens.count);
    let mut sites = Vec::new();
    for (site_name, spans) in exports {
        let token_indexes = &shared_tokens.indexes[catalog.get_site_index(site_name)?];
        for &[first, second] in &spans.token_chains {
            components.union(
                get_checked("token", token_indexes, first)?,
                get_checked("token", token_indexes, second)?,
            );
        }
        sites.push((site_name, spans, token_indexes));
    }
    let components = components.into_labeling();
    // Sites with a higher threshold disclose more bits of the same number.
    let bucket_counts = exports.values().map(|spans| 1 << spans.bucket_count.max(1).ilog2());
    let bucket_count = bucket_counts.fold(count_buckets(catalog.policy.min_vehicles), u32::min) as usize;
    let split_site = |(site_name, spans, token_indexes): (&String, _, &Vec<u32>)| {
        let get_component = |token: usize| Some(components[*token_indexes.get(token)? as usize]);
        split_by_bucket(catalog, spans, bucket_count, get_component)
            .ok_or_else(|| Error::Malformed(format!("the spans of site {site_name} are inconsistent")))
    };
    let mut by_bucket = vec![Vec::new(); bucket_count];
    for site_buckets in sites.into_par_iter().map(split_site).collect::<Result<Vec<_>>>()? {
        by_bucket.iter_mut().zip(site_buckets).for_each(|(sites, spans)| sites.push(spans));
    }
    Ok(by_bucket.into_par_iter().map(|sites| join_bucket(&sites, rules)).collect())
}

/// Returns `None` if a length, an index or a time of `exported` is out of range.
fn split_by_bucket(
    catalog: &GlobalCatalog,
    exported: &ExportedSpans,
    bucket_count: usize,
    get_component: impl Fn(usize) -> Option<u32>,
) -> Option<Vec<BucketSpans>> {
    // Buckets differ in size by a few percent.
    let estimate_length = |total: usize| total / bucket_count * 5 / 4;
    let mut buckets = Vec::from_iter((0..bucket_count).map(|_| BucketSpans {
        spans: Vec::with_capacity(estimate_length(exported.token_steps.len())),
        passes: Vec::with_capacity(estimate_length(exported.time_steps.len())),
    }));
    let labels = exported.checkpoints.iter().zip(&exported.classes);
    let mut passes = exported.time_steps.iter().zip(&exported.utc_offsets).zip(labels);
    let mut token = 0;
    for (span_index, &token_step) in exported.token_steps.iter().enumerate() {
        token += token_step as usize;
        let bucket = &mut buckets[usize::from(*exported.buckets.get(span_index)?) & (bucket_count - 1)];
        let mut millis = 0i64;
        for _ in 0..*exported.pass_counts.get(span_index)? {
            let ((&time_step, &utc_offset_minutes), (&checkpoint, &class)) = passes.next()?;
            millis = millis.saturating_add(time_step.saturating_mul(exported.time_unit_millis.into()));
            let is_valid = VALID_MILLIS.contains(&millis)
                && (checkpoint as usize) < catalog.checkpoints.len()
                && usize::from(class) < catalog.classes.len().max(1);
            let instant = Instant::from_millis(millis);
            bucket.passes.push(is_valid.then_some(TripPass {
                instant,
                checkpoint,
                utc_offset_minutes,
                class,
            })?);
        }
        bucket.spans.push((get_component(token)?, bucket.passes.len()));
    }
    Some(buckets)
}

fn join_bucket(sites: &[BucketSpans], rules: &TripRules) -> TripBatch {
    let mut spans = Vec::new();
    for site in sites {
        let mut start = 0;
        let site_spans = site.spans.iter();
        spans.extend(
            site_spans
                .map(|&(component, end)| (component, &site.passes[std::mem::replace(&mut start, end)..end])),
        );
    }
    spans.sort_unstable_by_key(|&(component, _)| component);
    let mut batch = TripBatch::with_capacity(sites.iter().map(|site| site.passes.len()).sum());
    for joined_spans in spans.chunk_by(|left, right| left.0 == right.0) {
        batch.add_passes(joined_spans.iter().flat_map(|&(_, passes)| passes).copied(), rules);
    }
    batch.finish_vehicle();
    batch
}
