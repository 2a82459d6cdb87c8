//! Cleans and compresses tracks. They are written at their sites, and only counts are sent.

mod compress;
mod phase;
mod samples;
mod track_sample;

use serde::{Deserialize, Serialize};

use crate::shared::fix_sources::FixSources;
use myrmex_engine::{Job, Phase, PhaseRegistry, Plot, PlotType, Scale, Stage, StageOutput, Table};
use myrmex_model::Result;
use myrmex_model::format::{compute_ratio, format_count, round_to_decimals};
use myrmex_model::track::CleaningOptions;
use myrmex_model::units::{Metres, Quantity};
use phase::PreparePhase;
use samples::TrackSamplePhase;

const DEFAULT_TOLERANCE_METRES: f64 = 10.0;

pub struct Prepare;

#[derive(clap::Args, Serialize, Deserialize)]
#[command(next_help_heading = "Compressing tracks")]
pub struct Params {
    /// δ: how far a dropped fix may lie from where the compressed track is at its time
    /// [default: 10m; with --interpolate, no compression]
    #[arg(long, value_name = "LENGTH")]
    pub tolerance: Option<Quantity<Metres>>,

    /// Keep every clean fix
    #[arg(long, conflicts_with = "tolerance")]
    pub no_compress: bool,

    #[command(flatten)]
    #[serde(flatten)]
    pub cleaning: CleaningOptions,
}

impl Params {
    /// Returns `None` for no compression. That is the default with `--interpolate`, because compression would
    /// remove the interpolated fixes.
    fn get_tolerance_metres(&self) -> Option<f64> {
        let default = self.cleaning.interpolate.is_none().then_some(DEFAULT_TOLERANCE_METRES);
        self.tolerance.map(Quantity::amount).or(default).filter(|_| !self.no_compress)
    }
}

impl Stage for Prepare {
    const NAME: &str = "prepare";
    const ABOUT: &str = "Clean, smooth, fill and compress GPS tracks";
    type Params = Params;

    fn register_phases(phases: &mut PhaseRegistry) {
        FixSources::register_phases(phases).add_phase::<PreparePhase>().add_phase::<TrackSamplePhase>();
    }

    fn validate_params(params: &Params) -> Result<()> {
        params.cleaning.validate_options()
    }

    fn run_job(params: &Params, job: &mut Job<'_>) -> Result<StageOutput> {
        let sources = FixSources::discover_sources(job)?;
        let tolerance = params.get_tolerance_metres();
        let (cleaning_stats, written_count) =
            job.run_round::<PreparePhase>(&(params.cleaning.clone(), tolerance))?;
        let compressed_count = cleaning_stats.clean_fixes.saturating_sub(written_count);
        let steps = [
            ("read", cleaning_stats.fixes_read),
            ("removed: repeated time", cleaning_stats.repeated_times),
            ("removed: out of reach", cleaning_stats.unreachable),
            ("removed: one-fix track", cleaning_stats.one_fix_tracks),
            ("smoothed", cleaning_stats.smoothed),
            ("added: interpolated", cleaning_stats.interpolated),
            ("removed: compressed", compressed_count),
            ("written", written_count),
        ];
        let table = Table::from_items("steps", steps)
            .with_column("step", |&(step, _)| step)
            .with_column("fixes", |&(_, fix_count)| fix_count)
            .build();
        let mut output =
            StageOutput { tables: vec![table], primary_table: "steps", ..StageOutput::default() };
        let axes = [Scale::Linear.to_axis("fixes"), Scale::Names.to_axis("")];
        let by_step = output.tables[0].build_series("fixes", "step");
        output.visualizations.plots.push(Plot::new(
            "What became of the fixes",
            PlotType::Bars,
            axes,
            [by_step],
        ));
        let location = if job.allows_disclosure(TrackSamplePhase::DISCLOSURE) {
            samples::add_sample_table(job, cleaning_stats.track_count, &mut output)?;
            "in fixes.csv"
        } else {
            "at their sites, in tables/job-N/fixes.csv under each node's data directory"
        };
        output.summary_lines.push(format!(
            "Wrote {} of {} {location}.",
            format_count(written_count, "fix"),
            format_count(cleaning_stats.track_count, "track")
        ));
        output.summary_lines.extend(tolerance.map(|metres| {
            let percent = 100.0 * compute_ratio(compressed_count, cleaning_stats.clean_fixes);
            format!(
                "Compression to within {metres} m dropped {} ({percent:.0}%).",
                format_count(compressed_count, "fix")
            )
        }));
        output.metrics.extend([
            ("fixes_written".into(), written_count.into()),
            ("fixes_compressed".into(), compressed_count.into()),
            ("tolerance_metres".into(), tolerance.into()),
            (
                "share_kept".into(),
                round_to_decimals(compute_ratio(written_count, cleaning_stats.fixes_read), 4).into(),
            ),
        ]);
        sources.write_summary(&cleaning_stats, &params.cleaning, &mut output);
        Ok(output)
    }
}
