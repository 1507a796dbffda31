//! This part of the benchmark measures assist's webhook: how quickly it answers while other tools drain 50 nodes at
//! once, and how much memory decant needs for that in a large cluster.

use std::{
    path::Path,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use chrono::{DateTime, TimeDelta, Utc};
use decant_lab::{
    Lab, Options,
    api::block_on,
    assist::{Drainer, FLAGS},
    audit,
    controller::Controller,
    objects::{self, INERT, Object, START_MS},
    usage::peak_mib,
    wait,
};
use futures::future::try_join_all;
use serde_json::json;

use super::{
    scale::{FLEET, cloud_node},
    stage::wait_for_quiet,
    start_lab,
};

const DRAINED: usize = 50;
const PODS_ELSEWHERE: usize = 150_000;
/// The upper bounds of the buckets of the webhook's histogram, in seconds, as `/metrics` writes them.
const BUCKETS: [&str; 12] =
    ["0.001", "0.002", "0.005", "0.01", "0.02", "0.05", "0.1", "0.2", "0.5", "1.0", "2.0", "5.0"];

pub fn latency(decant: &Path) -> Result<()> {
    let lab = start_lab(Options::default())?;
    for gap in [Duration::from_millis(200), Duration::ZERO] {
        for drainer in [Drainer::Talos, Drainer::Karpenter, Drainer::Kured] {
            let (line, _) = drain_with_assist(&lab, decant, drainer, gap)?;
            println!("assist: {line}");
        }
    }
    Ok(())
}

pub fn memory(decant: &Path) -> Result<()> {
    let lab = start_lab(Options::default())?;
    let kept_clear = json!({"spec": {"taints": [{"key": "elsewhere", "effect": "NoSchedule"}]}});
    let nodes = (0..FLEET).map(|n| cloud_node(n).with(kept_clear.clone()));
    let inert = json!({"metadata": {"labels": {INERT: ""}}});
    let pod =
        |n: usize| objects::pod("default", &format!("pod-{n}"), &format!("node-{:04}", n % FLEET)).with(inert.clone());
    lab.store_all(nodes.chain((0..PODS_ELSEWHERE).map(pod)))?;
    await_the_control_plane(&lab)?;
    let (line, mib) = drain_with_assist(&lab, decant, Drainer::Talos, Duration::ZERO)?;
    println!("assist: {mib:.1} MiB at peak beside {FLEET} Nodes and {PODS_ELSEWHERE} pods; {line}");
    Ok(())
}

/// Waits until a new Deployment becomes available. The control plane needs minutes to read a large cluster after a
/// restart, and requests may time out meanwhile.
fn await_the_control_plane(lab: &Lab) -> Result<()> {
    let probe = [objects::node("probe"), objects::workload("Deployment", "kube-public", "probe", Some(1))];
    wait::until_after(Duration::from_mins(10), "the control plane to read the cluster", || {
        std::thread::sleep(Duration::from_secs(2));
        let missing = probe.iter().filter(|object| lab.api.get(&object.path()).is_ok_and(|found| found.is_none()));
        missing.for_each(|object| drop(lab.api.create(object)));
        Ok(lab.api.get(&probe[1].path()).ok().flatten().filter(|found| found["status"]["readyReplicas"] == 1).map(drop))
    })
}

/// Has `drainer` drain 50 nodes at once. Each node has a lone replica, and a replica of a Deployment that is spread over
/// them all. The drains begin `gap` apart, and the replicas start so slowly that all drains are under way before the
/// first ends. Returns a description of the answers, and the controller's peak memory in MiB.
fn drain_with_assist(lab: &Lab, decant: &Path, drainer: Drainer, gap: Duration) -> Result<(String, f64)> {
    let (api, run) = (&lab.api, format!("{drainer:?}-{}", gap.as_millis()).to_lowercase());
    let start_ms = (Duration::from_secs(3) + gap * u32::try_from(DRAINED)?).as_millis();
    let service = lab.install_assist(decant)?;
    let controller = lab.run_controller(decant, &FLAGS)?;
    service.route_to([&controller])?;
    controller.await_log("assisting")?;

    let node = |name: &String| objects::node(name).with(json!({"metadata": {"labels": {"run": run}}}));
    let names = |role: &str| (0..DRAINED).map(|n| format!("{run}-{role}-{n}")).collect::<Vec<_>>();
    api.create(&objects::namespace(&run))?;
    api.create_all(names("old").iter().map(node))?;
    let deployment = |name: &str, replicas: usize, start_ms: u128, placement| {
        let spec = json!({"nodeSelector": {"run": run}}).with(placement);
        let template = json!({"metadata": {"annotations": {START_MS: start_ms.to_string()}}, "spec": spec});
        objects::workload("Deployment", &run, name, Some(replicas)).with(json!({"spec": {"template": template}}))
    };
    let preferring = |node: &String| {
        let term = json!({"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": [node]}]});
        json!({"affinity": {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "preference": term}]}}})
    };
    api.create_all(names("old").iter().map(|node| deployment(node, 1, start_ms, preferring(node))))?;
    api.create(&deployment("spread", DRAINED, 3000, json!({})))?;
    let pods = wait::until_after(wait::PATIENCE, "the pods", || {
        std::thread::sleep(Duration::from_secs(1));
        let pods = api.list(&format!("/api/v1/namespaces/{run}/pods"))?;
        Ok((pods.iter().filter(|pod| pod.is("Ready")).count() == DRAINED * 2).then_some(pods))
    })?;
    api.create_all(names("new").iter().map(node))?;
    wait_for_quiet(lab)?;

    // The nodes are all marked first, so that no replacement starts on a node that is about to be drained.
    let (old, started, since) = (names("old"), Instant::now(), Utc::now());
    api.call_all(old.iter().map(|node| ("PATCH", format!("{}/{node}", objects::NODES), drainer.mark())))?;
    // The stand-in is given its pods, as Karpenter has them from its cache. With an etcd older than 3.4.31, a list of one
    // node's pods reads every pod of the cluster, and 50 such lists at once run a large lab out of memory.
    let pods = &pods;
    block_on(try_join_all(old.iter().zip(0..).map(|(node, place)| async move {
        tokio::time::sleep(gap * place).await;
        drainer.evict(api, pods.iter().filter(|pod| pod.text("/spec/nodeName") == node)).await
    })))?;
    let line = format!(
        "retrying as {drainer:?} does, {DRAINED} nodes begun {gap:?} apart, in {:.1?}; {}; {}",
        started.elapsed(),
        answers(&controller)?,
        reads_of_pods(lab, since)?
    );
    let mib = peak_mib(controller.id())?;
    controller.stop().map(|()| (line, mib))
}

fn answers(controller: &Controller) -> Result<String> {
    let read = |series: &str| controller.metric(series)?.with_context(|| format!("no {series}"));
    let within = |bound: &str| read(&format!("decant_assist_answer_seconds_bucket{{le=\"{bound}\"}}"));
    let total = read("decant_assist_answer_seconds_count")?;
    let shares = BUCKETS.iter().map(|bound| Ok((*bound, within(bound)? / total))).collect::<Result<Vec<_>>>()?;
    let percentile =
        |wanted: f64| shares.iter().find(|(_, share)| *share >= wanted).map_or("over 5", |(bound, _)| bound);
    Ok(format!(
        "of {total} answers {:.1}% took at most 20 ms, half at most {} s and 99% at most {} s; {} were unsure",
        within("0.02")? / total * 100.,
        percentile(0.5),
        percentile(0.99),
        read("decant_assist_answers_total{answer=\"unsure\"}")?,
    ))
}

/// Describes how long the API server itself took over decant's reads of single pods. An eviction request does not say
/// which node its pod is on, so no webhook that does not watch every pod can answer sooner than this read returns.
fn reads_of_pods(lab: &Lab, since: DateTime<Utc>) -> Result<String> {
    let requests = lab.audit_since(audit::DECANT, since)?;
    let reads = requests.iter().filter(|request| request.is("get", "pods"));
    let times: Vec<TimeDelta> = reads.map(|read| read.answered - read.received).collect();
    Ok(format!(
        "the API server itself took over 20 ms for {} of decant's {} reads of a pod, and at most {} ms",
        times.iter().filter(|time| **time > TimeDelta::milliseconds(20)).count(),
        times.len(),
        times.iter().max().context("decant read no pod")?.num_milliseconds(),
    ))
}
