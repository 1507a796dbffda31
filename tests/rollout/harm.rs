//! A rollout stops at harm: to the nodes that it has finished, to workloads, and to the node that it is working on.

use decant_lab::objects::{AFTER_REBOOT, CRASHES_PODS};

use crate::support::*;

fn report_done(s: &Scene, node: &Value) {
    s.asked(node);
    s.patch(node, annotated(WORK, Value::Null));
}

/// No pod becomes ready on the node afterwards.
fn report_done_and_break(s: &Scene, node: &Value) {
    s.asked(node);
    s.patch(node, json!({"metadata": {"annotations": {CRASHES_PODS: "", WORK: null}}}));
}

fn is_finished(s: &Scene, node: &Value) -> bool {
    node["metadata"]["annotations"][format!("rollout.decant.dev/{}", s.id)].is_string()
}

#[test]
fn a_finished_node_that_goes_down_holds_the_rollout_and_fails_if_it_stays_down() {
    let s = Scene::shared();
    let [first, second, third] = ["a", "b", "c"].map(|short| s.node(short));
    let rollout = s.rollout(json!({"maxFailures": 9}));
    report_done(&s, &first);
    s.asked(&second);

    // A blip only takes back the work that nobody has taken up.
    s.set_ready(&first, "Unknown");
    s.listed(
        &rollout,
        "active",
        &second,
        "Working",
        "is not asked for now: nothing new starts while the finished node",
    );
    s.until(&second, |node| node["metadata"]["annotations"][WORK].is_null());
    s.set_ready(&first, "True");
    s.take_up(&rollout, &second);

    s.patch(&rollout, spec(json!({"returnTimeout": "5s"})));
    s.set_ready(&first, "Unknown");
    s.patch(&second, annotated(WORK, Value::Null));
    s.listed(&rollout, "failures", &first, "Soaking", "it stopped being Ready after it was returned to service");
    assert_eq!((s.settles(&rollout, "Halted"), s.now(&rollout).reason("Halted")), ([1, 0, 1], "CanaryFailed"));
    s.until(&first, Value::is_cordoned);
    assert!(s.was_never_cordoned(&third));

    s.decant(&["rollout", "skip", &s.id, first.name()]).ok();
    report_done(&s, &third);
    assert_eq!(s.settles(&rollout, "Complete"), [2, 1, 0]);
}

#[test]
fn a_finished_node_that_goes_down_and_is_then_deleted_has_failed_but_one_that_is_scaled_down_has_not() {
    let s = Scene::shared();
    let [retired, dead, waiting] = ["a", "b", "c"].map(|short| s.node(short));
    let rollout = s.rollout(none());
    [&retired, &dead].into_iter().for_each(|node| report_done(&s, node));
    s.take_up(&rollout, &waiting);
    s.patch(&retired, spec(json!({"taints": [{"key": "ToBeDeletedByClusterAutoscaler", "effect": "NoSchedule"}]})));
    [&retired, &dead].into_iter().for_each(|node| s.set_ready(node, "Unknown"));
    s.until(&rollout, |rollout| rollout.text("/status/unready/0/node") == dead.name());
    [&retired, &dead].into_iter().for_each(|node| s.delete(node));
    s.listed(&rollout, "failures", &dead, "Soaking", "and was then removed");
    assert_eq!(s.now(&rollout)["status"]["nodes"]["failed"], 1);
}

/// The first node is empty, and no pod becomes ready on it once it has had its work. The second runs `replicas` of `web`.
fn break_the_first_node(s: &Scene, replicas: usize, fields: Value) -> [Value; 3] {
    let good = s.node("b");
    s.workload("Deployment", "web", replicas, none());
    let patched = s.node("a");
    let rollout = s.rollout(json!({"returnTimeout": "10s", "maxFailures": 9}).with(fields));
    report_done_and_break(s, &patched);
    [rollout, patched, good]
}

#[test]
fn a_workload_that_does_not_recover_elsewhere_halts_the_rollout_before_the_next_nodes_work() {
    let s = Scene::shared();
    let [rollout, patched, good] = break_the_first_node(&s, 1, json!({"returnTimeout": "30m", "drain": evicting()}));
    s.listed(&rollout, "active", &good, "Draining", "CrashLoopBackOff");
    s.patch(&rollout, spec(json!({"returnTimeout": "10s"})));
    let failure = s.listed(&rollout, "failures", &good, "Draining", "a workload did not recover within 10s");
    assert_contains(failure.text("/message"), &format!("is not ready on node {} (CrashLoopBackOff)", patched.name()));
    assert_eq!((s.settles(&rollout, "Halted"), s.now(&rollout).reason("Halted")), ([1, 0, 1], "WorkloadNotRecovered"));
    s.until(&good, |node| !node.is_cordoned());

    // A retry is no way past the workload.
    s.decant(&["rollout", "retry", &s.id]).ok();
    s.listed(&rollout, "failures", &good, "Draining", "a workload did not recover");
    assert!(s.versions(&good).iter().all(|(_, node)| node["metadata"]["annotations"][WORK].is_null()));
    s.patch(&patched, annotated(CRASHES_PODS, Value::Null));
    s.pods("web").iter().for_each(|pod| s.delete(pod));
    s.ready_pods("web", 1);
    s.patch(&rollout, spec(json!({"returnTimeout": "30m"})));
    s.decant(&["rollout", "retry", &s.id]).ok();
    report_done(&s, &good);
    assert_eq!(s.settles(&rollout, "Complete"), [2, 0, 0]);
}

#[test]
fn a_drain_whose_replacement_does_not_become_ready_takes_no_further_pod_and_halts_the_rollout() {
    for (action, fewest) in [("Stagger", 2), ("Surge", 3), ("Auto", 3)] {
        let s = Scene::shared();
        let [rollout, _, good] = break_the_first_node(&s, 3, json!({"drain": {"defaultAction": action}}));
        let before = s.pods("web");
        s.listed(&rollout, "failures", &good, "Draining", "a workload did not recover");
        s.until(&good, |node| !node.is_cordoned());
        assert!(
            before.iter().filter(|pod| pod["spec"]["nodeName"] == good.name() && s.is_untouched(pod)).count() >= fewest,
            "{action}"
        );
    }
}

#[test]
fn a_workload_that_can_only_run_on_the_node_is_waited_for_once_the_node_is_back() {
    let s = Scene::shared();
    let [first, second, untouched] = ["a", "b", "c"].map(|short| s.node(short));
    for (app, node) in [("one", &first), ("two", &second)] {
        s.workload(
            "StatefulSet",
            app,
            1,
            template(spec(json!({"nodeSelector": {"kubernetes.io/hostname": node.name()}}))),
        );
    }
    let rollout = s.rollout(json!({"maxFailures": 9}));
    report_done(&s, &first);
    report_done_and_break(&s, &second);
    s.times_out(&rollout, &second, "Soaking", &format!("StatefulSet {}/two has 0 ready pods", s.id));
    assert_eq!(s.settles(&rollout, "Halted"), [1, 0, 1]);
    assert!(s.was_never_cordoned(&untouched));
}

#[test]
fn a_workload_that_was_broken_before_or_is_scaled_down_holds_nothing_up() {
    let s = Scene::shared();
    let node = s.node("a");
    s.crashing_deployment("broken", 1);
    let shrinking = s.workload("Deployment", "web", 1, none());
    let spare = s.node_with("b", annotated(CRASHES_PODS, "").with(labelled("spare", "")));
    let others = json!({"matchExpressions": [{"key": "spare", "operator": "DoesNotExist"}]});
    let rollout =
        s.create(objects::rollout(&s.id, json!({"scene": s.id}), json!({"nodeSelector": others, "drain": evicting()})));
    s.listed(
        &rollout,
        "active",
        &node,
        "Draining",
        &format!("waiting for a workload to recover: Deployment {}/web", s.id),
    );
    s.patch(&shrinking, spec(json!({"replicas": 0})));
    report_done(&s, &node);
    assert_eq!(s.settles(&rollout, "Complete"), [1, 0, 0]);
    s.delete(&spare);
}

#[test]
fn a_canary_that_never_comes_back_and_is_removed_has_failed() {
    let s = Scene::shared();
    let (canary, next) = (s.node_with("a", annotated(AFTER_REBOOT, "never")), s.node("b"));
    let machine = s.machine(&canary, none());
    let rollout = s.rollout(json!({"reboot": true, "work": step("reboot")}));
    s.listed(&rollout, "active", &canary, "Returning", "it is not Ready");
    let running = format!("/api/v1/pods?fieldSelector=spec.nodeName={},status.phase=Running", canary.name());
    let is_work_running = !s.lab.api.list(&running).unwrap().is_empty();
    s.delete(&machine);
    s.listed(&rollout, "failures", &canary, "Returning", "its removal began before it was back");
    // Unless the kubelet reported its end, the pod of the work never ends on a host that never returns, and must not hold
    // the removal for ever. Without that pod, the removal may be over before the rollout's next reconcile.
    if is_work_running {
        s.set_ready_since(&canary, "Unknown", 295);
    }
    s.gone(&machine);
    s.give_it_time();
    assert!(s.was_never_cordoned(&next));
    assert_eq!((s.settles(&rollout, "Halted"), s.now(&rollout).reason("Halted")), ([0, 0, 1], "CanaryFailed"));
}

#[test]
fn other_controllers_are_told_to_leave_a_node_alone_from_its_work_to_the_end_of_its_soak() {
    const KARPENTER: &str = "karpenter.sh/do-not-disrupt";
    let s = Scene::shared();
    let nodes = [s.node("a"), s.node_with("b", annotated(KARPENTER, "true"))];
    let rollout = s.rollout(json!({"reboot": true, "work": step("reboot"), "soak": "2s"}));
    assert_eq!(s.settles(&rollout, "Complete"), [2, 0, 0]);
    s.remove(&rollout);
    for node in &nodes {
        let versions = s.versions(node).into_iter().map(|(_, version)| version);
        let exposed: Vec<_> = versions
            .skip_while(|node| !node.is("MaintenanceInProgress"))
            .take_while(|node| !is_finished(&s, node))
            .map(|node| node["metadata"].clone())
            .collect();
        assert!(exposed.len() > 3);
        for metadata in exposed {
            let (annotations, labels) = (&metadata["annotations"], &metadata["labels"]);
            let found = json!([
                annotations[KARPENTER],
                annotations["cluster-autoscaler.kubernetes.io/scale-down-disabled"],
                labels["remediation.medik8s.io/exclude-from-remediation"],
                labels["decant.dev/rollout"],
            ]);
            assert_eq!(found, json!(["true", "true", "true", s.id]));
        }
        assert_eq!(marks(&s.now(node)), marks(node));
    }
}

#[test]
fn no_work_begins_and_no_drain_command_succeeds_while_volumes_are_attached() {
    let s = Scene::shared();
    let node = s.node("a");
    let volume = "kubernetes.io/csi/disks.example.com^data";
    s.patch_status(&node, json!({"volumesAttached": [{"name": volume, "devicePath": ""}], "volumesInUse": [volume]}));
    assert_eq!(s.decant(&["drain", node.name(), "--wait-timeout=8s"]).code, Some(1));
    s.decant(&["release", node.name()]).ok();

    let attachment = objects::object("storage.k8s.io/v1", "VolumeAttachment", "", &s.id);
    let source =
        json!({"attacher": objects::CSI_DRIVER, "nodeName": node.name(), "source": {"persistentVolumeName": "data"}});
    let attachment = s.create(attachment.with(spec(source)));
    let rollout = s.rollout(none());
    s.listed(&rollout, "active", &node, "Draining", "waiting for data to detach");
    s.patch_status(&node, json!({"volumesAttached": null, "volumesInUse": null}));
    s.give_it_time();
    assert!(s.now(&node)["metadata"]["annotations"][WORK].is_null());
    s.delete(&attachment);
    s.asked(&node);
}

#[test]
fn a_workload_that_crashes_after_it_had_recovered_halts_the_rollout_until_its_node_is_skipped() {
    let s = Scene::shared();
    let first = s.node("a");
    s.workload("Deployment", "web", 1, none());
    let [second, third] = ["b", "c"].map(|short| s.node(short));
    let others =
        json!({"matchLabels": {"scene": s.id}, "matchExpressions": [{"key": "spare", "operator": "DoesNotExist"}]});
    let spare = s.node_with("spare", labelled("spare", ""));
    [&second, &third]
        .into_iter()
        .for_each(|node| drop(s.patch(node, spec(json!({"taints": [{"key": "other", "effect": "NoSchedule"}]})))));
    let rollout = s.rollout(json!({"nodeSelector": others}));
    report_done(&s, &first);
    s.asked(&second);

    [&first, &spare].into_iter().for_each(|node| drop(s.patch(node, annotated(CRASHES_PODS, ""))));
    s.pods("web").iter().for_each(|pod| s.remove(pod));
    report_done(&s, &second);
    s.times_out(&rollout, &second, "Soaking", &format!("Deployment {}/web has 0 ready pods", s.id));
    assert!(s.was_never_cordoned(&third));
    s.decant(&["rollout", "skip", &s.id, second.name()]).ok();
    report_done(&s, &third);
    s.settles(&rollout, "Complete");
}

#[test]
fn a_pod_that_waits_for_its_node_keeps_its_peers_on_theirs_and_halts_the_rollout_if_that_fails() {
    let s = Scene::shared();
    let nodes = ["a", "b"].map(|short| s.node(short));
    let apart = json!({"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"app": "db"}}});
    let affinity = json!({"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [apart]}});
    s.workload("StatefulSet", "db", 2, template(spec(json!({"affinity": affinity}))));
    let rollout = s.rollout(json!({"canaries": 0, "maxParallel": 2, "maxFailures": 9}));
    let is_asked = |node: &&Value| s.now(node)["metadata"]["annotations"][WORK].is_string();
    let first = s.wait("work to be asked for", || nodes.iter().find(is_asked));
    let second = nodes.iter().find(|node| node.name() != first.name()).unwrap();
    s.listed(&rollout, "active", second, "Draining", "to find a node");
    s.patch(first, annotated("decant.dev/work-failed", "no space left"));
    assert_eq!((s.settles(&rollout, "Halted"), s.now(&rollout).reason("Halted")), ([0, 0, 1], "WorkloadNotRecovered"));
    s.until(second, |node| !node.is_cordoned());
    assert_eq!(s.pods("db").iter().filter(|pod| pod.is("Ready")).count(), 1);
}
