//! What a release stored in mid-flight, and the names that it had. Both are kept under `tests/releases`.

mod drains;
mod recorder;
mod removals;
mod rollouts;
mod stored;
mod surface;

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::Result;

use self::recorder::Recorder;
pub use self::{stored::load, surface::surface};
use crate::{Lab, Options, foreign::MachineApi};

pub const STORED: &str = "stored.jsonl";
pub const SURFACE: &str = "surface.txt";
/// What the controller runs with, both when a release is recorded and when it is carried on.
pub const FLAGS: &[&str] =
    &["--annotation-protocols=openshift,deckhouse", "--serve-machines=openshift", "--lease-duration=5s"];
/// The other system whose Machines are recorded. They are in the namespace `default`.
pub const FOREIGN: MachineApi = MachineApi::OpenShift;

pub fn folder() -> PathBuf {
    crate::repository().join("tests/releases")
}

/// Adds to the usual install the rights and the kinds that a recording needs.
pub fn prepare(lab: &Lab) -> Result<()> {
    lab.kubectl(&["apply", "-k", "config/surge/"])?;
    lab.kubectl(&["apply", "-k", "config/rollouts/"])?;
    lab.kubectl(&["apply", "-f", "config/openshift/rbac.yaml"])?;
    lab.install_machine_api(FOREIGN)
}

/// Each Node is named for what is under way on it.
pub fn record(decant: &Path, release: &str) -> Result<()> {
    let lab = Lab::start(Options { install: true, ..Options::default() })?;
    prepare(&lab)?;
    let controller = lab.run_controller(decant, FLAGS)?;
    let recorder = Recorder { lab: &lab, decant };
    rollouts::bring_about(&recorder)?;
    removals::drain_a_foreign_machine(&recorder)?;
    removals::cut_an_undo_off(&recorder)?;
    removals::protect_a_volume(&recorder)?;
    drains::release_one(&recorder)?;
    drains::bring_about(&recorder)?;
    let names = surface(&lab, decant, &controller)?;
    drop(controller);
    let folder = folder().join(release);
    fs::create_dir_all(&folder)?;
    fs::write(folder.join(STORED), stored::dump(&lab)?)?;
    Ok(fs::write(folder.join(SURFACE), names.into_iter().map(|name| name + "\n").collect::<String>())?)
}
