//! The `backup` and `restore` subcommands.

use std::path::PathBuf;

use anyhow::Result;
use myrmex_support::terminal;

use crate::store::Store;

#[derive(clap::Args)]
pub struct BackupArgs {
    /// The backup
    file: PathBuf,

    /// The coordinator's directory
    #[arg(long, value_name = "DIR", env = "MYRMEX_DATA")]
    data: PathBuf,
}

impl BackupArgs {
    pub fn run_command(self) -> Result<()> {
        Store::back_up(&self.data, &self.file)?;
        terminal::print_stdout(&format!(
            "Wrote {}, without reveals. It holds the cluster's keys: keep it as safe as the coordinator.",
            self.file.display()
        ))
    }
}

#[derive(clap::Args)]
pub struct RestoreArgs {
    #[command(flatten)]
    paths: BackupArgs,

    /// The members that have not been revoked or replaced since the backup; all others are revoked. Omit it to list them
    #[arg(long, value_name = "NAME,...", value_delimiter = ',')]
    keep: Vec<String>,
}

impl RestoreArgs {
    pub fn run_command(self) -> Result<()> {
        let BackupArgs { file, data } = self.paths;
        let revoked = Store::restore_backup(&file, &data, &self.keep)?;
        if !revoked.is_empty() {
            terminal::print_stdout(&format!(
                "These are revoked, and need a new invitation to join: {}.",
                revoked.join(", ")
            ))?;
        }
        terminal::print_stdout(&format!(
            "Restored. Start `myrmex serve --data {}` at the old address.",
            data.display()
        ))
    }
}
