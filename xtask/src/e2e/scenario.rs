//! This module holds the steps and checks of the end-to-end test. The test does not trust the Kubernetes API to say
//! what happened to a container. It reads the state of the container's process from the kernel, and reads the notes
//! that the container writes to a file on the node.

use std::{fs, path::Path, time::Instant};

use anyhow::{Result, ensure};
use decant_lab::{
    Lab, Options, audit,
    objects::{self, NODES, Object},
    wait,
};
use serde_json::{Value, json};

use super::{
    busybox, check, install,
    node::{self, Node},
    task::Task,
};

const WORKLOADS: &str = "/api/v1/namespaces/default/pods";
const NOTES: &str = "/run/notes";
const HOOK: &str = "pre-terminate.hook.decant.dev/inspect";
/// This SIGTERM handler takes long enough that the test would catch a drain which did not wait for the container to
/// exit.
const STOP_SLOWLY: &str = "/busybox sleep 2; note finished; exit";
const KEEP_RUNNING: &str = ":";

struct Scenario {
    node: Node,
    lab: Lab,
}

struct Container {
    pod: Value,
    task: Task,
}

impl Container {
    fn notes(&self) -> String {
        notes(&self.pod)
    }
}

pub fn run(archive: &Path) -> Result<()> {
    let started = Instant::now();
    println!("# Starting a control plane, and installing with kubectl apply -k config/");
    let lab = Lab::start(Options { install: false, real_kubelet: true, ..Options::default() })?;
    let image = install::apply(&lab)?;
    println!("# Starting containerd and a kubelet");
    let node = Node::start(&lab, archive)?;
    ensure!(node.has_image(&image)?, "config/ names another image than was built; run make e2e IMAGE={image}");
    let scenario = Scenario { node, lab };
    scenario.play().inspect_err(|_| scenario.print_state())?;
    println!("# Every check held, in {:.0?}", started.elapsed());
    Ok(())
}

fn notes(pod: &Value) -> String {
    let notes = fs::read_to_string(Path::new(NOTES).join(pod.name())).unwrap_or_default();
    notes.split_whitespace().collect::<Vec<_>>().join(" ")
}

/// Returns the spec of a pod that writes a note to a file on the node when it starts and when it receives SIGTERM.
/// After the note about SIGTERM, the pod runs the shell command `on_sigterm`.
fn pod_spec(grace_seconds: u32, on_sigterm: &str) -> Value {
    let script = format!(
        "note() {{ echo $1 >>/notes/$POD; }}; trap 'note SIGTERM; {on_sigterm}' TERM; note started
         while :; do /busybox sleep 3600 & wait; done"
    );
    json!({
        "hostNetwork": true,
        "terminationGracePeriodSeconds": grace_seconds,
        "volumes": [{"name": "notes", "hostPath": {"path": NOTES, "type": "DirectoryOrCreate"}}],
        "containers": [{
            "name": "main",
            "image": busybox::IMAGE,
            "command": ["/busybox", "sh", "-c", script],
            "env": [{"name": "POD", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}],
            "volumeMounts": [{"name": "notes", "mountPath": "/notes"}],
        }],
    })
}

impl Scenario {
    fn play(&self) -> Result<()> {
        let controller = self.controller_starts()?;
        self.controller_idles(&controller)?;
        super::rollout::play(&self.lab)?;
        self.machine_is_deleted()?;
        check(controller.task.is_alive(), "the controller, with no other node to go to, was never stopped")?;
        let requests = self.lab.audit(audit::DECANT)?;
        let refused: Vec<_> =
            requests.iter().filter(|request| request.code == 403).map(|request| &request.uri).collect();
        ensure!(refused.is_empty(), "the shipped roles do not allow {refused:?}");
        check(
            requests.iter().any(|request| request.is("delete", "nodes") && request.succeeded()),
            "it acted as its ServiceAccount, and was forbidden nothing",
        )?;
        println!("  measured: {:.1} MiB resident at the peak", controller.task.mebibytes("VmHWM")?);
        Ok(())
    }

    fn controller_starts(&self) -> Result<Container> {
        let pod = wait::until("the controller to be Ready", || {
            Ok(self.lab.api.list(install::PODS)?.into_iter().find(|pod| pod.is("Ready")))
        })?;
        let task = self.node.task(&pod)?;
        check(task.status("Uid")? == "65532", "the controller runs as user 65532")?;
        let files = task.mapped_files()?;
        check(files.len() == 1 && files[0].ends_with("/decant"), "it has loaded no library")?;
        Ok(Container { pod, task })
    }

    /// Checks that the controller passes its probes, and prints the memory and CPU time that the controller uses while
    /// idle. The measurement runs from the kubelet's first successful liveness probe to its fourth.
    fn controller_idles(&self, Container { pod, task }: &Container) -> Result<()> {
        let probes = |kind, result| self.node.probes(pod, kind, result);
        let await_liveness =
            |count| wait::until("liveness probes", || Ok((probes("Liveness", "successful")? >= count).then_some(())));
        await_liveness(1)?;
        let (since, used) = (Instant::now(), task.cpu_time()?);
        await_liveness(4)?;
        let (elapsed, used) = (since.elapsed(), task.cpu_time()? - used);
        check(
            probes("Liveness", "failed")? == 0 && probes("Readiness", "successful")? > 1,
            "it passes its liveness and readiness probes",
        )?;
        let memory = task.mebibytes("VmRSS")?;
        println!("  measured: idle, {memory:.1} MiB resident, and {used:?} of CPU in {elapsed:.0?}");
        Ok(())
    }

    fn await_containers(&self, app: &str, count: usize) -> Result<Vec<Container>> {
        let pods = wait::until(&format!("{app} to start"), || {
            let mut pods = self.lab.api.list(&format!("{WORKLOADS}?labelSelector=app%3D{app}"))?;
            pods.retain(|pod| pod.is("Ready") && notes(pod) == "started");
            Ok((pods.len() == count).then_some(pods))
        })?;
        pods.into_iter().map(|pod| Ok(Container { task: self.node.task(&pod)?, pod })).collect()
    }

    fn machine_is_deleted(&self) -> Result<()> {
        println!("# Deleting the Machine of a node with a Deployment, a pod that ignores SIGTERM, and a DaemonSet");
        let api = &self.lab.api;
        let template = json!({"spec": {"template": {"spec": pod_spec(30, STOP_SLOWLY)}}});
        api.create(&objects::workload("Deployment", "default", "web", Some(2)).with(template.clone()))?;
        api.create(&objects::workload("DaemonSet", "default", "agent", None).with(template))?;
        api.create(&objects::pod("default", "stubborn", node::NAME).with(json!({"spec": pod_spec(4, KEEP_RUNNING)})))?;
        let web = self.await_containers("web", 2)?;
        let agent = self.await_containers("agent", 1)?.remove(0);
        let stubborn = self.await_containers("stubborn", 1)?.remove(0);
        check(web.iter().chain([&agent, &stubborn]).all(|each| each.task.is_alive()), "their four processes run")?;

        // The pre-terminate hook pauses the Machine's deletion after the drain, so that the test can inspect the node
        // as the drain left it.
        let hook = |owner: Option<&str>| json!({"metadata": {"annotations": {HOOK: owner}}});
        // The cluster has no other node. Under `Auto`, the second replica would wait minutes for the first's replacement.
        let evict = json!({"spec": {"drain": {"defaultAction": "Evict"}}});
        let machine = api.create(&objects::machine(node::NAME).with(hook(Some("e2e"))).with(evict))?.path();
        let await_condition = |name| wait::until(name, || Ok(api.get(&machine)?.filter(|machine| machine.is(name))));
        await_condition("NodeLinked")?;
        let since = Instant::now();
        api.delete(&machine)?;
        await_condition("Drained")?;
        check(
            !web.iter().chain([&stubborn]).any(|each| each.task.is_alive()),
            "when the Machine said Drained, the evicted processes had ended",
        )?;
        println!("  measured: drained in {:.1?}, 4s of it the stubborn pod's grace", since.elapsed());
        check(
            web.iter().all(|each| each.notes() == "started SIGTERM finished"),
            "the Deployment's containers got SIGTERM, and the time to finish",
        )?;
        check(stubborn.notes() == "started SIGTERM", "the stubborn container got SIGTERM before it was killed")?;
        let node = format!("{NODES}/{}", node::NAME);
        check(api.get(&node)?.is_some_and(|node| node.is_cordoned()), "the Node is cordoned, and waits for the hook")?;

        api.patch(&machine, &hook(None))?;
        wait::until("the Machine to go", || Ok(api.get(&machine)?.is_none().then_some(())))?;
        check(api.get(&node)?.is_none(), "without the hook, the Node and the Machine are gone")?;
        let is_kept = api.get(&agent.pod.path())?.is_some_and(|pod| !pod.is_deleting());
        check(is_kept && agent.task.is_alive() && agent.notes() == "started", "the DaemonSet's pod was left alone")
    }

    fn print_state(&self) {
        self.node.print_logs();
        for kinds in ["nodes,machines.decant.dev,nodedrains.decant.dev", "pods", "events"] {
            let table = self.lab.kubectl(&["get", kinds, "--all-namespaces", "--output=wide"]);
            eprintln!("--- {kinds}\n{}", table.unwrap_or_else(|error| error.to_string()));
        }
    }
}
