//! Forecasts when and where each group of `groups` will next appear.
//!
//! Each group is observed at one checkpoint. Sites count its `attendance` there on past dates, and its
//! `reliability` is estimated from that history and from the histories of similar groups. A backtest on the
//! same histories gives the `calibration`.

mod attendance;
mod calibration;
mod group_forecast;
mod output;
mod params;
mod reliability;

pub use params::Params;

use super::groups::{self, Groups};
use attendance::{AttendancePhase, WINDOW_COUNT};
use group_forecast::build_forecasts;
use myrmex_engine::{Job, PhaseRegistry, Resolution, Stage, StageOutput};
use myrmex_model::record::RecordKind;
use myrmex_model::time::{DAY, HOUR, SECOND};
use myrmex_model::{Error, Result};

pub struct Forecast;

impl Stage for Forecast {
    const NAME: &str = "forecast";
    const ABOUT: &str = "Say when and where each group will next appear";
    type Params = Params;

    fn register_phases(phases: &mut PhaseRegistry) {
        Groups::register_phases(phases);
        phases.add_phase::<AttendancePhase>();
    }

    fn validate_params(params: &Params) -> Result<()> {
        if params.horizon.amount() > (366 * DAY).as_millis_f64() {
            return Err(Error::Invalid(format!("--horizon is at most 366d, but is {}", params.horizon)));
        }
        if !((8 * SECOND).as_millis_f64()..=(12 * HOUR).as_millis_f64()).contains(&params.window.amount()) {
            return Err(Error::Invalid(format!(
                "--window must lie between 8s and 12h, but is {}",
                params.window
            )));
        }
        params.groups.validate_options()
    }

    fn get_resolutions(params: &Params, kind: RecordKind) -> Vec<Resolution> {
        let window = attendance::get_window_resolution(params.get_max_margin_seconds() / WINDOW_COUNT as i32);
        [Groups::get_resolutions(&params.groups, kind), vec![window]].concat()
    }

    fn run_job(params: &Params, job: &mut Job<'_>) -> Result<StageOutput> {
        let result = groups::mine_groups(&params.groups, job)?;
        let forecasts = build_forecasts(&result, params.get_max_margin_seconds(), job)?;
        Ok(output::build_output(params, result, &forecasts))
    }
}
