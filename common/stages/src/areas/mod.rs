//! Dense areas: TPM's k-means++ over the fixes of all sites.
//!
//! k-means++ samples its seeds from the fixes, which must not leave their sites. The sites therefore count
//! fixes per cell (`cells`), the coordinator runs `kmeans` on the counts, and distributed `lloyd` rounds
//! refine the centres on the exact fixes.

mod cells;
mod clustering;
mod kmeans;
mod lloyd;
mod nearest;
mod options;
mod output;
mod point_cache;

pub use clustering::AreaClustering;
pub use nearest::{PointColumns, QuantizedPosition, encode_fixed_point};
pub use options::KMeansOptions;

use serde::{Deserialize, Serialize};

use crate::shared::fix_sources::FixSources;
use cells::CellCountPhase;
use lloyd::LloydPhase;
use myrmex_engine::{Job, PhaseRegistry, Resolution, Stage, StageOutput};
use myrmex_model::Result;
use myrmex_model::record::RecordKind;
use myrmex_model::track::CleaningOptions;
use point_cache::PointCachePhase;

pub struct Areas;

#[derive(clap::Args, Serialize, Deserialize)]
pub struct Params {
    #[command(flatten)]
    #[serde(flatten)]
    pub clustering: KMeansOptions,

    #[command(flatten)]
    #[serde(flatten)]
    pub cleaning: CleaningOptions,
}

impl Stage for Areas {
    const NAME: &str = "areas";
    const ABOUT: &str = "Find the dense areas of GPS fixes";
    type Params = Params;

    fn register_phases(phases: &mut PhaseRegistry) {
        FixSources::register_phases(phases)
            .add_phase::<PointCachePhase>()
            .add_phase::<CellCountPhase>()
            .add_phase::<LloydPhase>();
    }

    fn validate_params(params: &Params) -> Result<()> {
        params.clustering.validate_options().and(params.cleaning.validate_options())
    }

    fn get_resolutions(params: &Params, _: RecordKind) -> Vec<Resolution> {
        Vec::from_iter(params.clustering.get_resolution())
    }

    fn run_job(params: &Params, job: &mut Job<'_>) -> Result<StageOutput> {
        let sources = FixSources::discover_sources(job)?;
        let clustering =
            params.clustering.run_clustering(&params.cleaning, sources.coordinate_system, job)?;
        let mut output = StageOutput {
            primary_table: "areas",
            findings: clustering.build_findings(),
            ..StageOutput::default()
        };
        clustering.write_summary(&mut output);
        sources.write_summary(&clustering.cleaning_stats, &params.cleaning, &mut output);
        Ok(output)
    }
}
