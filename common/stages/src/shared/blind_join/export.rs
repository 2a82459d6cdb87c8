//! The round in which sites send their shared spans.

use std::collections::BTreeMap;

use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::spans::{count_buckets, get_gap_resolution};
use super::tokens::SiteJoin;
use super::trips::TripPass;
use crate::shared::health::get_site_clock_resolutions;
use myrmex_engine::{Disclosure, MaskedClock, Partition, Partitioning, Phase, Resolution};
use myrmex_model::time::{Duration, Instant, SECOND};
use myrmex_model::{Error, Result};

#[derive(Serialize, Deserialize)]
pub struct ExportRequest {
    pub trip_gap: Duration,
    pub is_masked: bool,
    /// The finest clock of the job. Offsets are multiples of it, since the remainder would link a vehicle's spans.
    pub offset_step: Duration,
}

/// A site's shared spans in the order of their tokens, by column so that they compress well.
#[derive(Default, Serialize, Deserialize)]
pub struct ExportedSpans {
    pub bucket_count: u32,
    /// By span: the index of its first shared token among the site's, minus that of the previous span.
    pub token_steps: Vec<u32>,
    pub buckets: Vec<u16>,
    pub pass_counts: Vec<u32>,
    /// Pairs of indexes of shared tokens that belong to one span.
    pub token_chains: Vec<[u32; 2]>,
    /// The unit of `time_steps`.
    pub time_unit_millis: u32,
    /// By pass: the time since the previous pass of the span, or since 1970 for the first.
    pub time_steps: Vec<i64>,
    pub checkpoints: Vec<u32>,
    pub utc_offsets: Vec<i16>,
    pub classes: Vec<u16>,
    /// The spans of each partition, until the site has ordered them.
    #[serde(skip)]
    partitions: Vec<PartitionSpans>,
}

#[derive(Default)]
struct PartitionSpans {
    /// Each span's first shared token, bucket and number of passes.
    spans: Vec<(u32, u16, u32)>,
    passes: Vec<TripPass>,
}

pub struct ExportPhase;

impl Phase for ExportPhase {
    const NAME: &str = "join spans";
    const DISCLOSURE: Disclosure = Disclosure::VehicleSummaries;
    type Broadcast = ExportRequest;
    /// By site name.
    type Partial = BTreeMap<String, ExportedSpans>;
    type State = ();

    fn get_partitioning(_: &ExportRequest) -> Partitioning {
        Partitioning::ByVehicle { by_instant: true }
    }

    fn get_resolutions(request: &ExportRequest) -> Vec<Resolution> {
        let unmasked_times = (!request.is_masked).then_some(Resolution::UnmaskedTimes);
        [get_gap_resolution(request.trip_gap)].into_iter().chain(unmasked_times).collect()
    }

    fn map(request: &ExportRequest, partition: &Partition<'_>, (): &mut ()) -> Result<Self::Partial> {
        let join = SiteJoin::get(partition)?;
        if request.trip_gap != join.trip_rules.gap {
            return Err(Error::Malformed("the trip gap changed between the rounds of the join".into()));
        }
        let bucket_count = count_buckets(partition.min_vehicles);
        let mut token_chains = Vec::new();
        let mut exported = PartitionSpans::default();
        let step = request.offset_step.min(MaskedClock::MAX_OFFSET);
        if step > SECOND && get_site_clock_resolutions(partition)?.iter().any(|&resolution| resolution < step)
        {
            return Err(Error::Malformed(format!(
                "the offset step {step:?} is coarser than a clock of the site"
            )));
        }
        join.scan_spans(partition, |vehicle, span, shared_tokens| {
            let [first_token, other_tokens @ ..] = shared_tokens else { return };
            token_chains.extend(other_tokens.iter().map(|&token| [*first_token, token]));
            let time_offset = match request.is_masked {
                true => vehicle.time_offset - vehicle.time_offset.rem_euclid(step.max(SECOND)),
                false => Duration::ZERO,
            };
            let start = exported.passes.len();
            let passes = span.iter().filter_map(|pass| join.to_exported_pass(partition.site, pass));
            exported
                .passes
                .extend(passes.map(|pass| TripPass { instant: pass.instant + time_offset, ..pass }));
            let bucket = vehicle.bucket_bits & (bucket_count - 1) as u16;
            exported.spans.push((*first_token, bucket, (exported.passes.len() - start) as u32));
        })?;
        let spans =
            ExportedSpans { bucket_count, token_chains, partitions: vec![exported], ..Default::default() };
        Ok([(partition.site.name.clone(), spans)].into())
    }

    /// Only the partitions of one site have a name in common, and [`Self::finalize_partial`] orders their spans.
    fn combine(into: &mut Self::Partial, other: Self::Partial) {
        for (site_name, spans) in other {
            if let Some(existing) = into.get_mut(&site_name) {
                existing.token_chains.extend(spans.token_chains);
                existing.partitions.extend(spans.partitions);
            } else {
                into.insert(site_name, spans);
            }
        }
    }

    fn finalize_partial(partial: &mut Self::Partial) {
        partial.values_mut().for_each(ExportedSpans::fill_columns);
    }
}

impl ExportedSpans {
    /// Moves the partitions' spans to the columns. The order of the tokens is random, so it links no two spans.
    fn fill_columns(&mut self) {
        let partitions = std::mem::take(&mut self.partitions);
        let mut spans = Vec::with_capacity(partitions.iter().map(|partition| partition.spans.len()).sum());
        let pass_count = partitions.iter().map(|partition| partition.passes.len()).sum();
        self.time_steps.reserve(pass_count);
        self.checkpoints.reserve(pass_count);
        for partition in &partitions {
            let mut remaining_passes = &partition.passes[..];
            for &(token, bucket, pass_count) in &partition.spans {
                let passes;
                (passes, remaining_passes) = remaining_passes.split_at(pass_count as usize);
                spans.push((token, bucket, passes));
            }
        }
        spans.par_sort_unstable_by_key(|&(token, ..)| token);
        self.token_chains.par_sort_unstable();
        let mut all_passes = partitions.iter().flat_map(|partition| &partition.passes);
        let has_whole_seconds = all_passes.all(|pass| pass.instant.as_millis() % 1000 == 0);
        self.time_unit_millis = if has_whole_seconds { 1000 } else { 1 };
        let mut previous_token = 0;
        for (token, bucket, passes) in spans {
            self.token_steps.push(token - std::mem::replace(&mut previous_token, token));
            self.buckets.push(bucket);
            self.pass_counts.push(passes.len() as u32);
            let mut previous_instant = Instant::EPOCH;
            for pass in passes {
                let millis =
                    (pass.instant - std::mem::replace(&mut previous_instant, pass.instant)).as_millis();
                self.time_steps.push(if has_whole_seconds { millis / 1000 } else { millis });
                self.checkpoints.push(pass.checkpoint);
                self.utc_offsets.push(pass.utc_offset_minutes);
                self.classes.push(pass.class);
            }
        }
    }
}
