//! Shell completions and manual pages, which each program generates from its own commands.

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Command;
use clap_complete::Shell;

use crate::terminal;

#[derive(clap::Subcommand)]
pub enum Manual {
    /// Print the script with which a shell completes this program's commands
    Completions {
        /// The shell that will read it
        shell: Shell,
    },

    /// Write a manual page for each command
    Manual {
        /// The output directory; it is created if missing
        #[arg(value_name = "DIR")]
        directory: PathBuf,
    },
}

/// Adds the examples of [`Manual`], which contain the name of `program`.
pub fn add_examples(program: Command) -> Command {
    let name = program.get_name().to_owned();
    let completions = format!("{name} completions bash > ~/.local/share/bash-completion/completions/{name}");
    program
        .mut_subcommand("completions", |subcommand| {
            subcommand.after_help(format!("Example:\n  {completions}"))
        })
        .mut_subcommand("manual", |subcommand| {
            subcommand.after_help(format!("Example:\n  {name} manual ~/.local/share/man/man1"))
        })
}

impl Manual {
    pub fn run_command(self, mut program: Command) -> Result<()> {
        match self {
            Self::Completions { shell } => {
                let name = program.get_name().to_owned();
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut program, name, &mut script);
                terminal::print_bytes(&script)
            }
            Self::Manual { directory } => std::fs::create_dir_all(&directory)
                .and_then(|()| clap_mangen::generate_to(program, &directory))
                .with_context(|| format!("cannot write the manual pages to {}", directory.display())),
        }
    }
}
