//! Records a release of decant, so that later builds can be tested for compatibility with the release. A recording has
//! the objects that the release stored while its work was in progress, and the public names that the release exposed.
//! Both are kept under `tests/releases`.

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
/// The controller runs with these flags both when a release is recorded, and when a later build continues the recorded
/// work.
pub const FLAGS: &[&str] =
    &["--annotation-protocols=openshift,deckhouse", "--serve-machines=openshift", "--lease-duration=5s"];
/// The system other than decant whose Machines are in a recording. Its Machines are in the namespace `default`.
pub const FOREIGN: MachineApi = MachineApi::OpenShift;

pub fn folder() -> PathBuf {
    crate::repository().join("tests/releases")
}

/// Adds the RBAC permissions and the CRDs that a recording needs to the default install.
pub fn prepare(lab: &Lab) -> Result<()> {
    lab.kubectl(&["apply", "-k", "config/surge/"])?;
    lab.kubectl(&["apply", "-k", "config/rollouts/"])?;
    lab.kubectl(&["apply", "-f", "config/openshift/rbac.yaml"])?;
    lab.install_machine_api(FOREIGN)
}

/// Records the binary `decant` under the name `release`. Each Node in the recording is named after what is in progress
/// on that Node.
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
