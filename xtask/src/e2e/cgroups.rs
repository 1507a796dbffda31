//! This module finds and removes the cgroups that containerd creates for containers. The test has to remove these
//! cgroups itself, because they remain after its Linux namespaces have ended.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::Result;
use decant_lab::wait;

const ROOT: &str = "/sys/fs/cgroup";
/// containerd creates the containers' cgroups under this parent when the kubelet manages no cgroups itself.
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

/// Returns the containers' cgroups and their parents. Each container's cgroup comes before its parent, which is the
/// order in which they can be removed.
fn all() -> Vec<PathBuf> {
    // cgroup v1 has a separate hierarchy in each folder under the root, and cgroup v2 has a single hierarchy at the
    // root.
    let hierarchies = folders_in(Path::new(ROOT)).into_iter().chain([ROOT.into()]);
    let parents = hierarchies.map(|hierarchy| hierarchy.join(PARENT)).filter(|parent| parent.is_dir());
    parents.flat_map(|parent| folders_in(&parent).into_iter().chain([parent])).collect()
}

pub fn are_in_use() -> bool {
    all().iter().any(|cgroup| fs::read(cgroup.join("cgroup.procs")).is_ok_and(|ids| !ids.is_empty()))
}

pub fn remove() -> Result<()> {
    // The kernel refuses to remove a cgroup until the cgroup's last process has exited, so the removal is retried.
    wait::until("the containers' cgroups to empty", || {
        Ok(all().iter().all(|cgroup| fs::remove_dir(cgroup).is_ok()).then_some(()))
    })
}
