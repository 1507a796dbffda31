//! The cgroups that containerd makes for containers. No namespace takes them away when it ends.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::Result;
use decant_lab::wait;

const ROOT: &str = "/sys/fs/cgroup";
/// containerd's choice, for a kubelet that manages no cgroups itself.
pub const PARENT: &str = "k8s.io";

fn folders_in(folder: &Path) -> Vec<PathBuf> {
    fs::read_dir(folder)
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path())
        .filter(|path| path.is_dir())
        .collect()
}

/// Each container's before its parent.
fn all() -> Vec<PathBuf> {
    // Version 1 has a hierarchy in each folder, and version 2 has one at the root.
    let hierarchies = folders_in(Path::new(ROOT)).into_iter().chain([ROOT.into()]);
    let parents = hierarchies.map(|hierarchy| hierarchy.join(PARENT)).filter(|parent| parent.is_dir());
    parents.flat_map(|parent| folders_in(&parent).into_iter().chain([parent])).collect()
}

pub fn are_in_use() -> bool {
    all().iter().any(|cgroup| fs::read(cgroup.join("cgroup.procs")).is_ok_and(|ids| !ids.is_empty()))
}

pub fn remove() -> Result<()> {
    // The kernel refuses until a cgroup's last process has gone.
    wait::until("the containers' cgroups to empty", || {
        Ok(all().iter().all(|cgroup| fs::remove_dir(cgroup).is_ok()).then_some(()))
    })
}
