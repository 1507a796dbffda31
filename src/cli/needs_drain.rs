//! `decant needs-drain` says whether a change to a host's configuration needs a drain. The `decant_host_config` crate
//! makes the decision, and this file reads the input files and prints the answer. The command does not contact a
//! cluster.

use std::path::{Path, PathBuf};

use decant_core::text;
use decant_host_config::{DrainNeed, HostAction, OnHazard, RegistryChange};
use serde::Serialize;

use super::{
    failure::{Failure, Outcome},
    output::{self, OutputFormat},
};

#[derive(clap::Args)]
pub struct NeedsDrain {
    /// What the host does to apply the change: reboot, drain, reload-crio, restart-crio, special, reload, restart,
    /// daemon-reload or none. If you give any other action, or no action at all, the change needs a drain
    #[arg(long = "action", num_args = 0.., value_delimiter = ',', value_name = "ACTION")]
    actions: Vec<HostAction>,
    /// The registries.conf, Ignition config or MachineConfig before the change
    #[arg(long, value_name = "FILE")]
    old: Option<PathBuf>,
    /// The registries.conf, Ignition config or MachineConfig after the change
    #[arg(long, value_name = "FILE")]
    new: Option<PathBuf>,
    /// Answer no-drain, with a warning, even if the change to the container registries is not safe without a drain
    #[arg(long)]
    allow_registry_change: bool,
    /// Print the answer in a machine-readable format
    #[arg(long, short, ignore_case = true, value_name = "FORMAT")]
    output: Option<OutputFormat>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct NeedsDrainReport {
    drain_required: bool,
    reason: String,
}

impl NeedsDrain {
    pub fn run(self) -> Outcome {
        // The files are read even when the actions alone decide the answer, so that a wrong path is noticed before the
        // day on which the file matters.
        let read = |path: &Path| {
            let name = path.display();
            let contents =
                decant_host_config::read(path).map_err(|error| Failure::BadInput(format!("{name}: {error}")))?;
            if contents.is_none() {
                output::note(&format!(
                    "warning: {name} is empty, and counts as having no registries; it may be a failed export"
                ));
            }
            Ok::<_, Failure>(contents.unwrap_or_default())
        };
        let old = self.old.as_deref().map(read).transpose()?;
        let new = self.new.as_deref().map(read).transpose()?;
        let change = old.zip(new).map(|(old, new)| RegistryChange { old, new });
        // A hazard is a change to the container registries that is not safe to apply without a drain.
        let on_hazard = if self.allow_registry_change { OnHazard::Allow } else { OnHazard::Drain };
        let need = decant_host_config::decide(&self.actions, change.as_ref(), on_hazard)
            .map_err(|error| Failure::BadInput(format!("{error}; give both --old and --new")))?;
        if let DrainNeed::Waived(hazards) = &need {
            output::note(&format!("warning: skipping a drain although {hazards}"));
        }
        let answer = NeedsDrainReport::from(need);
        match self.output {
            Some(format) => format.print(&answer),
            None => output::print(&format!(
                "{}\n{}\n",
                if answer.drain_required { "drain" } else { "no-drain" },
                answer.reason
            )),
        }
    }
}

impl From<DrainNeed> for NeedsDrainReport {
    fn from(need: DrainNeed) -> Self {
        let (drain_required, reason) = match need {
            DrainNeed::Drain(reason) => (true, reason),
            DrainNeed::NoDrain(reason) => (false, reason),
            DrainNeed::Waived(hazards) => (false, format!("--allow-registry-change allows it: {hazards}")),
        };
        Self { drain_required, reason: text::one_line(&reason) }
    }
}
