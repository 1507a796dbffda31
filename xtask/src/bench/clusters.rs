//! This part of the benchmark runs decant in a Cluster API management cluster. It measures what each workload cluster
//! costs decant, and whether a workload cluster that hangs slows the drains in another workload cluster.

use std::{
    fs,
    path::Path,
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::Result;
use decant_lab::{
    Lab, Options, audit,
    foreign::{self, HOLD_HOST, HOOK, MachineApi, SERVE},
    objects::{self, LEASES, Object},
    proxy::Fault,
    usage::{cpu_seconds, open_files, peak_mib},
    wait,
};
use serde_json::{Value, json};

use super::{
    stage::{Scenario, Stage},
    start_lab,
};

const API: MachineApi = MachineApi::ClusterApi;
const CLUSTERS: usize = 10;
const NODES_EACH: usize = 10;
const RUNS: usize = 7;
/// The idle cost is measured for this long, which is enough for every watch to be renewed.
const IDLE: Duration = Duration::from_secs(65);

pub fn clusters(decant: &Path) -> Result<()> {
    let bare = Options { bare: true, ..Options::default() };
    let management = start_lab(bare)?;
    management.kubectl(&["apply", "-f", "config/cluster-api/rbac.yaml"])?;
    management.install_machine_api(API)?;
    let workloads = (0..CLUSTERS).map(|_| Lab::start(bare)).collect::<Result<Vec<_>>>()?;
    let controller = management.run_controller(decant, &["--serve-machines=cluster-api"])?;

    let mut peaks = Vec::new();
    for serving in [0..1, 1..CLUSTERS] {
        for n in serving.clone() {
            serve(&management, &format!("cluster-{n}"), &workloads[n], &workloads[n].server)?;
        }
        sleep(Duration::from_secs(5));
        let (since, cpu) = (chrono::Utc::now(), cpu_seconds(controller.id())?);
        sleep(IDLE);
        let mut requests = management.audit_since(audit::DECANT, since)?;
        for workload in &workloads {
            requests.extend(workload.audit_since("peer", since)?);
        }
        peaks.push(peak_mib(controller.id())?);
        println!(
            "clusters: {} served in {:.1} MiB and {} open files; idle for {IDLE:?}, {:.2}% of a core, {} renewals of Leases and watches, and {} other requests",
            serving.end,
            peak_mib(controller.id())?,
            open_files(controller.id())?,
            (cpu_seconds(controller.id())? - cpu) * 100. / IDLE.as_secs_f64(),
            requests.iter().filter(|request| request.is_upkeep()).count(),
            requests.iter().filter(|request| !request.is_upkeep()).count(),
        );
    }
    println!("clusters: {:.2} MiB for each further one", (peaks[1] - peaks[0]) / (CLUSTERS - 1) as f64);

    let _owner = management.run_machine_controller(API, "cluster-0", &workloads[0]);
    let hung = Lab::start(bare)?;
    let proxy = hung.proxy_as(&hung.user_token("peer"))?;
    serve(&management, "hung", &hung, &proxy.url)?;
    let alone = time_drains(&management, &workloads[0])?;
    proxy.set_rule(|_| Fault::Stall);
    proxy.silence_open_connections();
    management.api.delete(&objects::collection_of(&API.machine("hung", "any")))?;
    let _its_owner = management.run_machine_controller(API, "hung", &hung);
    let beside = time_drains(&management, &workloads[0])?;
    println!(
        "clusters: a plain Machine is handed over in {alone}, and in {beside} beside a cluster that hangs with {NODES_EACH} deletions"
    );
    Ok(())
}

/// Registers `workload`, reached at the URL `server`, as a Cluster that decant serves, and gives it Nodes with their
/// Machines. Returns once decant runs a drain controller for the workload cluster, which is known from the leader Lease
/// that appears there.
fn serve(management: &Lab, name: &str, workload: &Lab, server: &str) -> Result<()> {
    let kubeconfig = fs::read(workload.kubeconfig_for(server, &workload.user_token("peer"))?)?;
    management.api.create(&objects::namespace(name))?;
    management.api.create(&foreign::kubeconfig_secret(name, name, kubeconfig))?;
    management.api.create(&API.cluster(name, name).with(json!({"metadata": {"labels": {SERVE: "true"}}})))?;
    for n in 0..NODES_EACH {
        machine(management, name, &workload.api.create(&objects::node(&format!("node-{n}")))?)?;
    }
    wait::until("its engine", || workload.api.get(&format!("{LEASES}/decant-leader"))).map(drop)
}

/// Creates a Cluster API Machine for `node`, and returns the Machine once decant has added its pre-drain hook.
fn machine(management: &Lab, cluster: &str, node: &Value) -> Result<Value> {
    let fields = json!({"metadata": {"annotations": {HOLD_HOST: ""}}, "spec": {"providerID": null}});
    let path = management.api.create(&API.machine(cluster, node.name()).with(fields))?.path();
    management.api.patch(&format!("{path}/status"), &json!({"status": {"nodeRef": {"name": node.name()}}}))?;
    wait::until("its hook", || {
        Ok(management.api.get(&path)?.filter(|own| own["metadata"]["annotations"][HOOK].is_string()))
    })
}

/// Deletes several Machines one after another, and returns the median and the range of their drain times as text. Each
/// time runs from when the Machine controller begins to wait for decant's pre-drain hook until decant removes that
/// hook.
fn time_drains(management: &Lab, workload: &Lab) -> Result<String> {
    let mut times = Vec::new();
    for _ in 0..RUNS {
        let stage = Stage::set(workload, Scenario::Plain)?;
        let path = machine(management, "cluster-0", &stage.timed[0])?.path();
        let when = |holds: fn(&Value) -> bool| -> Result<Instant> {
            let started = Instant::now();
            while !management.api.get(&path)?.as_ref().is_none_or(holds) {
                anyhow::ensure!(started.elapsed() < wait::PATIENCE, "timed out waiting for {path}");
                sleep(Duration::from_millis(15));
            }
            Ok(Instant::now())
        };
        management.api.delete(&path)?;
        let started = when(|machine| machine.is("Deleting"))?;
        times.push(when(|machine| machine["metadata"]["annotations"][HOOK].is_null())? - started);
    }
    times.sort();
    Ok(format!("{:.2?} ({:.2?} to {:.2?})", times[RUNS / 2], times[0], times[RUNS - 1]))
}
