//! This module implements `make lab`, which starts a small local cluster to try decant on. The cluster stays up until
//! the command is interrupted.

use std::path::Path;

use anyhow::Result;
use decant_lab::{Lab, Options, objects};
use serde_json::json;

pub fn run(decant: &Path) -> Result<()> {
    let lab = Lab::start(Options { install: true, ..Options::default() })?;
    for n in 1..=3 {
        lab.api.create(&objects::node(&format!("worker-{n}")))?;
    }
    lab.api.create(&objects::workload("Deployment", "default", "web", Some(4)))?;
    lab.api.create(&objects::budget("default", "web", json!({"maxUnavailable": 1})))?;
    println!(
        "The lab is up: three nodes, a Deployment with a PodDisruptionBudget, and decant's CRDs and RBAC. In another terminal:\n"
    );
    println!("  export KUBECONFIG={}", lab.kubeconfig.display());
    println!("  export PATH={}:{}:$PATH", decant.parent().unwrap_or(decant).display(), lab.bin.display());
    let account = lab.kubeconfig_for(&lab.server, &lab.account_token("decant-system", "decant")?)?;
    println!("\nThen start the controller, once, as decant's own ServiceAccount:\n");
    println!("  decant run --kubeconfig {}", account.display());
    println!("\nThe kubelets are simulated, so pods run nothing. Ctrl-C stops the lab and removes its data.");
    loop {
        std::thread::park();
    }
}
