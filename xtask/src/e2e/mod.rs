//! This module implements `make e2e`, the end-to-end test. The test installs decant's real image from the shipped
//! manifests, and has decant drain real containers under a real kubelet. The test runs in its own Linux namespaces, so
//! that the kubelet does not change the host.

mod busybox;
mod cgroups;
mod host;
mod install;
mod node;
mod rollout;
mod scenario;
mod task;

use std::{path::PathBuf, process::Command};

use anyhow::{Context, Result, ensure};

#[derive(clap::Args)]
pub struct Args {
    /// The path of decant's image, in the format that `docker save` writes
    #[arg(long, required_unless_present = "check")]
    archive: Option<PathBuf>,
    /// Only check whether this host has everything that the test needs
    #[arg(long, conflicts_with = "archive")]
    check: bool,
    /// The test passes this flag to the copy of this program that it starts inside the Linux namespaces
    #[arg(long, hide = true)]
    isolated: bool,
}

pub fn run(args: &Args) -> Result<()> {
    let Some(archive) = &args.archive else { return host::check() };
    if !args.isolated {
        host::check()?;
        ensure!(archive.is_file(), "there is no {}; `make e2e` builds it", archive.display());
        return host::run_isolated();
    }
    ensure!(std::process::id() == 1, "refusing to start a kubelet outside the test's own namespaces");
    scenario::run(archive)
}

/// Runs `command`, and returns its standard output. If the command fails, the error contains its standard error.
fn output(command: &mut Command) -> Result<String> {
    let output = command.output().with_context(|| format!("cannot run {command:?}"))?;
    ensure!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?)
}

fn check(holds: bool, what: &str) -> Result<()> {
    ensure!(holds, "this did not hold: {what}");
    println!("  checked: {what}");
    Ok(())
}
