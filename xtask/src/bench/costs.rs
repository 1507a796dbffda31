//! These parts of the benchmark measure decant under inputs that could cost a controller unbounded memory, CPU time or
//! requests. Most of the inputs come from [`decant_lab::costs`]. The last input is a Cluster API workload cluster that
//! misbehaves.

use std::{fs, path::Path, time::Instant};

use anyhow::Result;
use decant_lab::{
    Lab, Options,
    costs::{self, CheckKind},
    foreign::{HOOK, MachineApi, SERVE, kubeconfig_secret},
    objects::{self, Object},
    proxy::Fault,
    usage, wait,
};
use serde_json::json;

use super::{median, start_lab};

fn bare_lab() -> Result<Lab> {
    start_lab(Options { bare: true, ..Options::default() })
}

pub fn gates(decant: &Path) -> Result<()> {
    let lab = bare_lab()?;
    costs::add_ballast(&lab, 0..35)?;
    let [idle, asked] = [false, true].map(|reads_the_node| costs::gates(&lab, decant, 16, reads_the_node));
    let (idle, asked) = (idle?.peak_mib, asked?.peak_mib);
    println!(
        "gates: 16 over the same 35 MB take {idle:.0} MiB, and {asked:.0} MiB if they read the node of a queued drain"
    );
    costs::add_ballast(&lab, 35..170)?;
    let cost = costs::gates(&lab, decant, 1, false)?;
    println!(
        "gates: one over 170 MB takes {:.0} MiB, says {}, and is read {} times in the next 15 s",
        cost.peak_mib, cost.gate["message"], cost.later_lists
    );
    Ok(())
}

pub fn queues(decant: &Path) -> Result<()> {
    let lab = bare_lab()?;
    for kind in CheckKind::ALL {
        let [few, many] = [100, 400].map(|count| {
            let runs = (0..3).map(|_| Ok(costs::queued_drains(&lab, decant, kind, count, &[])?.cpu_seconds));
            runs.collect::<Result<_>>().map(median)
        });
        let (few, many) = (few?, many?);
        println!(
            "queues: 100 and 400 drains under {kind:?} take {:.0} and {:.0} ms: {:.1} times",
            few * 1000.,
            many * 1000.,
            many / few
        );
    }
    Ok(())
}

pub fn undo(decant: &Path) -> Result<()> {
    println!("undo: 100 nodes take {} lists", costs::undo(&bare_lab()?, decant, 100)?);
    Ok(())
}

/// Measures how soon decant reports a workload cluster that answers a list with 2 GiB of data, or with pages that never
/// end, and how much memory decant uses meanwhile. One control plane serves as both the management cluster and the
/// workload cluster. decant reaches the workload cluster through a proxy, which produces the bad responses.
pub fn hostile(decant: &Path) -> Result<()> {
    let (lab, api) = (bare_lab()?, MachineApi::ClusterApi);
    lab.kubectl(&["apply", "-f", "config/cluster-api/rbac.yaml"])?;
    lab.install_machine_api(api)?;
    lab.api.create_all(["a", "b"].map(|name| objects::drain(name, name)))?;
    let controller = lab.run_controller(decant, &["--serve-machines=cluster-api"])?;
    let flood: fn() -> Fault = || Fault::Flood(2048);
    for (name, fault, words) in [("flood", flood, "larger than"), ("endless", || Fault::DropContinue, "does not end")] {
        let proxy = lab.proxy_as(&lab.user_token("peer"))?;
        proxy.set_rule(move |call| if call.uri.contains("/nodedrains?") { fault() } else { Fault::None });
        lab.api.create(&objects::namespace(name))?;
        lab.api.create(&kubeconfig_secret(name, name, fs::read(lab.kubeconfig_for(&proxy.url, "none")?)?))?;
        lab.api.create(&api.cluster(name, name).with(json!({"metadata": {"labels": {SERVE: "true"}}})))?;
        let _machines = lab.run_machine_controller(api, name, &lab);
        let path = lab.api.create(&api.machine(name, name))?.path();
        lab.api.patch(&format!("{path}/status"), &json!({"status": {"nodeRef": {"name": name}}}))?;
        wait::until("the hook", || {
            Ok(lab.api.get(&path)?.filter(|own| own["metadata"]["annotations"][HOOK].is_string()))
        })?;
        let deleted = Instant::now();
        lab.api.delete(&path)?;
        wait::until("the condition", || {
            Ok(lab.api.get(&path)?.filter(|own| own.message("decant.dev/Drained").contains(words)))
        })?;
        let (seconds, peak) = (deleted.elapsed().as_secs_f64(), usage::peak_mib(controller.id())?);
        println!("hostile: {name}: the Machine says why after {seconds:.1} s, at a peak of {peak:.0} MiB");
    }
    Ok(())
}
