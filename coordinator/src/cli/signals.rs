//! Removes temporary directories when a signal stops the command.

use std::path::PathBuf;

use anyhow::Result;
use futures_util::future::OptionFuture;
use tokio::signal::unix::{SignalKind, signal};

/// Removes `directories` and exits on SIGINT, SIGTERM or SIGHUP. They hold copies of records or an
/// incomplete result, which must not be left behind.
pub fn remove_on_signal(directories: Vec<PathBuf>) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
    let listen = |kind| {
        let _runtime_guard = runtime.enter();
        signal(kind)
    };
    let mut interrupt = listen(SignalKind::interrupt())?;
    let mut terminate = listen(SignalKind::terminate())?;
    let mut sighup = (!is_sighup_ignored()).then(|| listen(SignalKind::hangup())).transpose()?;
    std::thread::spawn(move || {
        let status = runtime.block_on(async {
            tokio::select! {
                _ = interrupt.recv() => 130,
                _ = terminate.recv() => 143,
                Some(_) = OptionFuture::from(sighup.as_mut().map(|signal| signal.recv())) => 129,
            }
        });
        for directory in directories {
            // Retry, because other threads may create files during the removal.
            (0..10).find(|_| std::fs::remove_dir_all(&directory).is_ok() || !directory.exists());
        }
        std::process::exit(status);
    });
    Ok(())
}

/// Whether SIGHUP is ignored, as under `nohup`. Installing a handler would override that.
fn is_sighup_ignored() -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask =
        status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
    mask.is_none_or(|mask| mask & 1 == 1)
}
