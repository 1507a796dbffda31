//! The lab is the Kubernetes cluster that decant is tested against. It runs a real etcd, kube-apiserver,
//! kube-controller-manager and kube-scheduler on loopback, and simulates the kubelets.
//!
//! The lab's interface is blocking, so that a scenario (an integration test) reads from top to bottom. Watches and
//! servers run in the background on a Tokio runtime.

pub mod api;
pub mod assist;
pub mod audit;
pub mod binaries;
pub mod chat;
mod control_plane;
pub mod controller;
pub mod costs;
pub mod etcd;
pub mod foreign;
pub mod history;
pub mod host;
pub mod https;
mod kubelet;
pub mod loan;
pub mod objects;
pub mod process;
pub mod prometheus;
pub mod promises;
pub mod proxy;
pub mod release;
pub mod terminal;
pub mod tls;
pub mod usage;
pub mod wait;
pub mod wall_clock;
pub mod webhook;

use std::{
    path::{Path, PathBuf},
    sync::LazyLock,
};

pub use control_plane::{Lab, Options, free_port};

static RUNTIME: LazyLock<tokio::runtime::Runtime> = LazyLock::new(|| {
    tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build().expect("a runtime starts")
});

/// A background task on the lab's runtime. Dropping this handle aborts the task.
pub struct Task(tokio::task::JoinHandle<()>);

impl Task {
    pub fn spawn(work: impl Future<Output = ()> + Send + 'static) -> Self {
        Self(RUNTIME.spawn(work))
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// Returns the root directory of decant's Git checkout.
pub fn repository() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).expect("the lab is in tests/lab").to_owned()
}
