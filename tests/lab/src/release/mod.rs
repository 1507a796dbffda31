//! What a release stored in mid-flight, and the names that it had. Both are kept under `tests/releases`.

mod stored;
mod surface;

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::Result;

pub use self::{stored::load, surface::surface};
use crate::{Lab, Options};

pub const STORED: &str = "stored.jsonl";
pub const SURFACE: &str = "surface.txt";
/// What the controller runs with, both when a release is recorded and when it is carried on.
pub const FLAGS: &[&str] = &["--annotation-protocols=openshift,deckhouse", "--lease-duration=5s"];

pub fn folder() -> PathBuf {
    crate::repository().join("tests/releases")
}

pub fn record(decant: &Path, release: &str) -> Result<()> {
    let lab = Lab::start(Options { install: true, ..Options::default() })?;
    lab.kubectl(&["apply", "-k", "config/surge/"])?;
    let controller = lab.run_controller(decant, FLAGS)?;
    stored::bring_about(&lab, decant)?;
    let names = surface(&lab, decant, &controller)?;
    drop(controller);
    let folder = folder().join(release);
    fs::create_dir_all(&folder)?;
    fs::write(folder.join(STORED), stored::dump(&lab)?)?;
    Ok(fs::write(folder.join(SURFACE), names.into_iter().map(|name| name + "\n").collect::<String>())?)
}
