//! Options that add the contents of a file to a list option of a stage. Only the command line has them, so that no
//! server opens a path that an operator names.

mod distances;
mod text_table;
mod vehicles;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::{Arg, ArgAction, ArgMatches, Command};
use myrmex_engine::StageEntry;
use serde_json::Value;

use crate::jobs::options::is_list;
use crate::store::VEHICLE_KEY;

const MAX_FILE_BYTES: u64 = 16 << 20;

struct ListFile {
    option: &'static str,
    /// The list option, which is also its key in the parameters.
    list_option: &'static str,
    help: &'static str,
    parse_values: fn(&str) -> Result<Vec<String>>,
}

const LIST_FILES: [ListFile; 2] = [
    ListFile {
        option: "vehicle-file",
        list_option: VEHICLE_KEY,
        help: "More values of --vehicle: one on each line, or the vehicle column of a CSV file",
        parse_values: vehicles::parse_ids,
    },
    ListFile {
        option: "distances",
        list_option: "distance",
        help: "A CSV file of road distances, with the columns source, target, and metres or km",
        parse_values: distances::parse_distances,
    },
];

/// Adds to a stage's `command` the file option of each list option that it has.
pub fn add_options(mut command: Command) -> Command {
    for file in LIST_FILES {
        let list = command.get_arguments().find(|arg| arg.get_id() == file.list_option && is_list(arg));
        let Some(heading) = list.map(|list| list.get_help_heading().unwrap_or("Options").to_owned()) else {
            continue;
        };
        let option = Arg::new(file.option)
            .long(file.option)
            .value_name("FILE")
            .value_parser(clap::value_parser!(PathBuf))
            .action(ArgAction::Append)
            .help(file.help)
            .help_heading(heading);
        command = command.arg(option);
    }
    command
}

/// Returns the validated parameters of `stage`, with the values of any files.
pub fn parse_params(stage: StageEntry, matches: &ArgMatches) -> Result<Value> {
    let mut params = (stage.read_params)(matches)?;
    for ListFile { option, list_option, parse_values, .. } in LIST_FILES {
        for path in matches.try_get_many::<PathBuf>(option).ok().flatten().into_iter().flatten() {
            let values = read_text(path)
                .and_then(|text| parse_values(&text))
                .with_context(|| format!("cannot read --{option} {}", path.display()))?;
            let list =
                params[list_option].as_array_mut().with_context(|| format!("--{list_option} is no list"))?;
            list.extend(values.into_iter().map(Value::from));
        }
    }
    (stage.validate_params)(&params)?;
    Ok(params)
}

fn read_text(path: &Path) -> Result<String> {
    ensure!(path.metadata()?.len() <= MAX_FILE_BYTES, "it is larger than {} MiB", MAX_FILE_BYTES >> 20);
    let bytes = std::fs::read(path)?;
    let (text, _, has_errors) = encoding_rs::UTF_8.decode(&bytes);
    ensure!(!has_errors, "it is not UTF-8 or UTF-16 text");
    Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
}
