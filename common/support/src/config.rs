//! The options of a `serve` command, from its command line, the environment and a TOML file.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use clap::error::{ContextKind, ContextValue};
use clap::{ArgMatches, Command};
use toml::Value;

const SERVE: &str = "serve";

/// Parses the command line. Each option of `serve` is also a `MYRMEX_*` variable and a key of its `--config`.
pub fn parse_args(program: Command) -> Result<ArgMatches> {
    let program = program.mut_subcommand(SERVE, |serve| {
        serve.mut_args(|arg| {
            let variable =
                format!("MYRMEX_{}", arg.get_long().unwrap_or_default().replace('-', "_").to_uppercase());
            // The help must not show a token.
            arg.env(variable).hide_env_values(true)
        })
    });
    let lenient_matches = program.clone().ignore_errors(true).try_get_matches().unwrap_or_default();
    let file = lenient_matches
        .subcommand()
        .filter(|(name, _)| *name == SERVE)
        .and_then(|(_, serve)| serve.get_one::<PathBuf>("config"));
    let (Some(file), Some(serve)) = (file, program.find_subcommand(SERVE)) else {
        return Ok(parse_or_exit(program));
    };
    let serve = apply_file_defaults(serve.clone(), file)
        .with_context(|| format!("cannot read {}", file.display()))?;
    Ok(parse_or_exit(program.mut_subcommand(SERVE, |_| serve)))
}

/// Like `Command::get_matches`, but an error omits a misplaced argument that may contain a database's password.
fn parse_or_exit(program: Command) -> ArgMatches {
    program.try_get_matches().unwrap_or_else(|mut error| {
        for kind in [ContextKind::InvalidSubcommand, ContextKind::InvalidArg, ContextKind::InvalidValue] {
            let text = error.get(kind).map(ToString::to_string).unwrap_or_default().to_lowercase();
            if (text.contains(':') && text.contains('@') || text.contains("password="))
                && !text.starts_with("--")
            {
                error.insert(kind, ContextValue::String("(not shown)".into()));
            }
        }
        error.exit()
    })
}

fn apply_file_defaults(mut serve: Command, file: &Path) -> Result<Command> {
    for (key, value) in std::fs::read_to_string(file)?.parse::<toml::Table>()? {
        let long = key.replace('_', "-");
        let arg = serve.get_arguments().find(|arg| arg.get_long() == Some(&long));
        let id = arg.with_context(|| format!("there is no option named {key}"))?.get_id().clone();
        let values = match value {
            Value::Array(values) => values,
            value => vec![value],
        };
        let texts = values.into_iter().map(|value| match value {
            Value::String(text) => Ok(text),
            Value::Table(_) | Value::Array(_) => bail!("{key} must be a scalar or an array of scalars"),
            other => Ok(other.to_string()),
        });
        let texts = texts.collect::<Result<Vec<_>>>()?;
        serve = serve.mut_arg(id, |arg| arg.required(false).default_values(texts).hide_default_value(true));
    }
    Ok(serve)
}
