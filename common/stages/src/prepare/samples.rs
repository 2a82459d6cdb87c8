//! Samples a few tracks before and after preparation (APDS, figure 16), for jobs that may read records.

use serde::{Deserialize, Serialize};

use super::phase::PreparePhase;
use super::track_sample::{MAX_SAMPLE_FIXES, MAX_SAMPLES, TrackSample};
use myrmex_engine::{
    Disclosure, IterativePhase, Job, MarkType, Partition, Partitioning, Phase, ReduceResult, StageOutput,
    merge_sorted,
};
use myrmex_model::collections::merge_sorted_by;
use myrmex_model::format::format_thousands;
use myrmex_model::vehicle::Pseudonym;
use myrmex_model::{Error, Result};

/// Takes two rounds (list the vehicles, then fetch them), so that a site's audit log names the vehicles whose
/// fixes it sent.
pub struct TrackSamplePhase {
    has_requested_samples: bool,
}

#[derive(Default, Serialize, Deserialize)]
pub struct SampleResponse {
    vehicles: Vec<Pseudonym>,
    samples: Vec<TrackSample>,
}

impl Phase for TrackSamplePhase {
    const NAME: &str = "samples";
    const DISCLOSURE: Disclosure = Disclosure::Records;
    /// The requested vehicles. An empty list asks for the available ones.
    type Broadcast = Vec<Pseudonym>;
    type Partial = SampleResponse;
    type State = ();

    fn get_partitioning(_: &Vec<Pseudonym>) -> Partitioning {
        Partitioning::CatalogOnly
    }

    fn get_audited_vehicles(requested: &Vec<Pseudonym>) -> Vec<Pseudonym> {
        requested.clone()
    }

    fn map(requested: &Vec<Pseudonym>, partition: &Partition<'_>, (): &mut ()) -> Result<SampleResponse> {
        let retained = || partition.get_phase_states::<PreparePhase>().iter().flatten().take(MAX_SAMPLES);
        Ok(SampleResponse {
            vehicles: retained().filter(|_| requested.is_empty()).map(|sample| sample.vehicle).collect(),
            samples: retained().filter(|sample| requested.contains(&sample.vehicle)).cloned().collect(),
        })
    }

    fn combine(into: &mut SampleResponse, SampleResponse { vehicles, samples }: SampleResponse) {
        merge_sorted(&mut into.vehicles, vehicles);
        into.vehicles.truncate(MAX_SAMPLES);
        merge_sorted_by(&mut into.samples, samples, |a, b| (a.vehicle, &a.site).cmp(&(b.vehicle, &b.site)));
        into.samples.truncate(MAX_SAMPLES);
    }
}

impl IterativePhase for TrackSamplePhase {
    type Output = Vec<TrackSample>;

    fn reduce(
        &mut self,
        SampleResponse { vehicles, samples }: SampleResponse,
    ) -> Result<ReduceResult<Vec<Pseudonym>, Vec<TrackSample>>> {
        if vehicles.is_empty() {
            return Ok(ReduceResult::Done(samples));
        }
        if std::mem::replace(&mut self.has_requested_samples, true) {
            return Err(Error::Malformed(format!(
                "a site listed {} vehicles in round 2, which expects only samples",
                vehicles.len()
            )));
        }
        Ok(ReduceResult::Round(vehicles))
    }
}

/// Fetches the samples and adds them as the report's primary table.
pub fn add_sample_table(job: &mut Job<'_>, track_count: u64, output: &mut StageOutput) -> Result<()> {
    let samples = job.run_phase(TrackSamplePhase { has_requested_samples: false }, Vec::new())?;
    if track_count > samples.len() as u64 || samples.iter().any(|sample| sample.read_count > MAX_SAMPLE_FIXES)
    {
        output.visualizations.truncation_notes.push(format!(
            "The map shows {} of the {} tracks, each up to its first {} fixes.",
            samples.len(),
            format_thousands(track_count),
            format_thousands(MAX_SAMPLE_FIXES as u64),
        ));
    }
    let table = TrackSample::build_table(&samples);
    output.visualizations.tables.push(
        table.with_map_layer(MarkType::Lines, "fixes_read", move |row, _| samples[row].build_geometry()),
    );
    output.primary_table = "samples";
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn second_vehicle_list_is_rejected() {
        let create_response = || SampleResponse { vehicles: vec![Pseudonym(1)], samples: Vec::new() };
        let mut phase = TrackSamplePhase { has_requested_samples: false };
        assert!(matches!(phase.reduce(create_response()), Ok(ReduceResult::Round(_))));
        assert!(matches!(phase.reduce(create_response()), Err(Error::Malformed(_))));
    }
}
