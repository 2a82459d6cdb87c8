//! Describes a stage's options as a form, and parses a submitted form. Both use the parser of `submit`.

use std::error::Error;
use std::num::ParseIntError;

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use clap::error::ContextKind;
use clap::parser::ValueSource;
use clap::{Arg, Command, FromArgMatches};
use myrmex_engine::StageEntry;
use myrmex_model::units::{Dimension, Kmh, Metres, Milliseconds};
use myrmex_proto::SubmitRequest;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::api_error::{ApiError, ApiResult};
use super::state::{Console, ConsoleState};
use crate::jobs::options::{self, CLUSTER_HEADING, QueryOptions, TimeoutOptions, is_flag, is_list};

pub async fn list_stages(State(console): ConsoleState) -> Json<Value> {
    let stage = |stage: StageEntry| {
        let options: Vec<Value> =
            list_visible_args(&options::build_command(stage), &console).map(describe_arg).collect();
        json!({ "name": stage.name, "about": stage.about, "options": options })
    };
    Json(console.queue.backend.registry().iter_stages().map(stage).collect())
}

fn list_visible_args<'a>(command: &'a Command, console: &Console) -> impl Iterator<Item = &'a Arg> {
    let is_local = console.is_local();
    command
        .get_arguments()
        .filter(|arg| !arg.is_hide_set())
        .filter(move |arg| !(is_local && arg.get_help_heading() == Some(CLUSTER_HEADING)))
}

/// Returns what separates the values of a list in its field. Names and plates may contain spaces.
fn get_list_separator(arg: &Arg) -> char {
    let takes_several_values = arg.get_num_args().is_some_and(|range| range.max_values() > 1);
    arg.get_value_delimiter().unwrap_or(if takes_several_values { '\n' } else { ' ' })
}

fn describe_arg(arg: &Arg) -> Value {
    let help = arg.get_help().map_or_default(ToString::to_string);
    // A default that is not a single value is described at the end of the help text.
    let described_default = help.strip_suffix(']').and_then(|help| help.rsplit_once(" [default: "));
    let defaults: Vec<_> = arg.get_default_values().iter().map(|value| value.to_string_lossy()).collect();
    let value_name = arg.get_value_names().and_then(<[_]>::first).map(|name| name.as_str());
    let value_name = value_name.filter(|name| !is_flag(arg) && *name != arg.get_id().as_str().to_uppercase());
    // The value parser cannot identify the dimension, because a stage may wrap `Quantity` in its own type.
    let units = match value_name {
        Some("DURATION") => Milliseconds::UNITS,
        Some("LENGTH") => Metres::UNITS,
        Some("SPEED") => Kmh::UNITS,
        _ => &[],
    };
    let choices = arg.get_possible_values();
    let choices = choices.iter().filter(|choice| !is_flag(arg) && !choice.is_hide_set());
    json!({
        "name": arg.get_long(),
        "heading": arg.get_help_heading(),
        "help": described_default.map_or(help.as_str(), |(help, _)| help),
        "flag": is_flag(arg),
        "list": is_list(arg),
        "separator": get_list_separator(arg),
        "value_name": value_name,
        "units": units.iter().map(|(unit, _)| *unit).collect::<Value>(),
        "choices": choices.map(|choice| choice.get_name()).collect::<Value>(),
        "default": (!defaults.is_empty()).then(|| defaults.join(",")),
        "when_unset": described_default.map(|(_, default)| default),
    })
}

/// The request body that specifies a job.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct JobForm {
    stage: String,
    #[serde(default)]
    options: Map<String, Value>,
    #[serde(default)]
    sites: Vec<String>,
}

impl JobForm {
    /// Returns the request and the effective defaults, since one option can change the defaults of others.
    pub fn parse(self, console: &Console) -> ApiResult<(SubmitRequest, Value)> {
        let stage = console.queue.backend.registry().iter_stages().find(|stage| stage.name == self.stage);
        let stage = stage.ok_or_else(|| {
            ApiError::invalid_option(None, format!("there is no stage named {}", self.stage))
        })?;
        let command = options::build_command(stage);
        let mut arguments = Vec::new();
        for (name, value) in &self.options {
            let rejection = |reason: &str| ApiError::invalid_option(Some(name), format!("--{name} {reason}"));
            let arg = list_visible_args(&command, console).find(|arg| arg.get_long() == Some(name));
            let arg = arg.ok_or_else(|| rejection(&format!("is not an option of {} here", stage.name)))?;
            arguments.extend(format_arguments(name, arg, value).map_err(rejection)?);
        }
        let matches = command.try_get_matches_from(arguments).map_err(|error| convert_clap_error(&error))?;
        let request = || {
            let request = QueryOptions::from_arg_matches(&matches)?.build_request(
                stage,
                &(stage.parse_params)(&matches)?,
                &matches,
            )?;
            TimeoutOptions::from_arg_matches(&matches)?
                .complete_request(SubmitRequest { sites: self.sites, ..request })
        };
        let request = request().map_err(ApiError::map_with_status(StatusCode::BAD_REQUEST))?;
        Ok((request, options::collect_values(stage, &matches, ValueSource::DefaultValue)))
    }
}

/// Converts an option to `--name=value` arguments, so that no value can be parsed as an option.
fn format_arguments(name: &str, arg: &Arg, value: &Value) -> Result<Vec<String>, &'static str> {
    let format_argument = |value: &Value| match value {
        Value::String(text) => Ok(format!("--{name}={text}")),
        Value::Number(number) => Ok(format!("--{name}={number}")),
        _ => Err("takes a string or a number"),
    };
    match value {
        Value::Null => Ok(Vec::new()),
        Value::Bool(is_set) if is_flag(arg) => Ok(Vec::from_iter(is_set.then(|| format!("--{name}")))),
        _ if is_flag(arg) => Err("takes true or false"),
        Value::Array(values) if is_list(arg) => values.iter().map(format_argument).collect(),
        _ => Ok(vec![format_argument(value)?]),
    }
}

/// Converts a clap error to an API error, without the usage text.
fn convert_clap_error(error: &clap::Error) -> ApiError {
    let text = error.render().to_string();
    let arg = error.get(ContextKind::InvalidArg).map(ToString::to_string);
    let cause = text.trim_prefix("error: ").split("\n\n").next().unwrap_or_default();
    let cause = match error.source().and_then(|source| source.downcast_ref::<ParseIntError>()) {
        Some(parse_error) => cause.replace(&parse_error.to_string(), "give a whole number"),
        None => cause.replace("..=", " to "),
    };
    let option = arg.as_deref().and_then(|arg| arg.strip_prefix("--")?.split(' ').next());
    ApiError::invalid_option(option, cause.split_whitespace().collect::<Vec<_>>().join(" "))
}
