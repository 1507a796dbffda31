//! A node that is not Ready relaxes a rule only once it is taken for dead.

use crate::support::*;

fn held(s: &Scene, nodes: &[Value]) -> usize {
    nodes.iter().filter(|node| !s.was_never_cordoned(node)).count()
}

#[test]
fn a_blip_of_every_node_admits_no_queued_drain_and_nor_does_a_long_outage() {
    let s = Scene::shared();
    let nodes = ["a", "b", "c", "d", "e", "f", "g", "h"].map(|short| s.node(short));
    s.policy(json!({"maxUnavailable": 1, "minAvailable": 7}));
    s.reports(&s.drain(&nodes[0], none()), "Drained");
    let drains: Vec<_> = nodes[1..].iter().map(|node| s.queued(&s.drain(node, none()), "maxUnavailable")).collect();
    for unready_for in [0, 3600] {
        nodes[1..].iter().for_each(|node| s.set_ready(node, "Unknown"));
        nodes[1..].iter().for_each(|node| s.set_ready_since(node, "Unknown", unready_for));
        s.give_it_time();
        assert_eq!(held(&s, &nodes), 1);
        s.queued(&drains[0], "so are most of the policy's nodes");
    }
    s.patch(&drains[0], spec(json!({"urgent": true})));
    s.reports(&drains[0], "Drained");
}

#[test]
fn one_dead_host_is_excused_from_limits_and_gates_when_its_five_minutes_are_up() {
    let s = Scene::shared();
    let [busy, dying, ..] = ["a", "b", "c", "d"].map(|short| s.node(short));
    s.reports(&s.drain(&busy, none()), "Drained");
    s.pod("job", &dying, none());
    s.policy(json!({"maxUnavailable": 1, "gates": [{"name": "idle", "pods": {"selector": {"matchLabels": {"app": "job"}}}}]}));
    let drain = s.queued(&s.drain(&dying, none()), "maxUnavailable");
    s.set_ready_since(&dying, "Unknown", 260);
    s.queued(&drain, "is exempt once that has lasted 5 minutes");
    s.reports(&drain, "Unreachable");
}

#[test]
fn a_kubelet_whose_clock_is_behind_does_not_make_its_node_dead() {
    let s = Scene::shared();
    let [busy, slow, _] = ["a", "b", "c"].map(|short| s.node(short));
    s.policy(json!({"maxUnavailable": 1}));
    s.reports(&s.drain(&busy, none()), "Drained");
    let times = json!({"lastTransitionTime": minutes_ago(60), "lastHeartbeatTime": minutes_ago(60)});
    s.patch_status(&slow, json!({"conditions": [objects::ready("False").with(times)]}));
    s.queued(&s.drain(&slow, none()), "is exempt once");
}

#[test]
fn a_pool_that_was_cordoned_as_a_whole_is_drained_one_node_at_a_time() {
    let s = Scene::shared();
    let nodes = ["a", "b", "c"].map(|short| s.node_with(short, spec(json!({"unschedulable": true}))));
    s.policy(json!({"maxUnavailable": 1}));
    let first = s.reports(&s.drain(&nodes[0], none()), "Drained");
    let [second, third] = [&nodes[1], &nodes[2]].map(|node| s.queued(&s.drain(node, none()), "maxUnavailable"));
    s.remove(&first);
    s.reports(&second, "Drained");
    s.queued(&third, "maxUnavailable");
}

#[test]
fn a_blip_does_not_let_staggered_pods_go_together() {
    let s = Scene::shared();
    let node = s.node("a");
    s.workload("Deployment", "web", 3, none());
    let (pods, spare) = (s.pods("web"), s.node_with("b", annotated(objects::CRASHES_PODS, "")));
    let drain = s.drain(&node, json!({"defaultAction": "Stagger"}));
    s.blocker(&drain, "Staggered");
    s.wait("the first eviction", || pods.iter().any(|pod| !s.is_untouched(pod)).then_some(()));
    s.set_ready(&node, "Unknown");
    let left: Vec<_> = pods.iter().filter(|pod| s.is_untouched(pod)).collect();
    left.iter().for_each(|pod| s.patch_status(pod, json!({"conditions": [objects::ready("False")]})));
    s.give_it_time();
    assert!(left.len() == 2 && left.iter().all(|pod| s.is_untouched(pod)));
    // The kubelet reports its Node before its pods.
    s.set_ready(&node, "True");
    s.give_it_time();
    assert!(left.iter().all(|pod| s.is_untouched(pod)));
    s.set_dead(&node);
    s.reports(&drain, "Unreachable");
    s.delete(&spare);
}

#[test]
fn etcd_nodes_go_one_at_a_time_and_the_last_is_protected() {
    let s = Scene::own();
    s.allow_steps();
    s.create(objects::control_plane_node("api-server"));
    let members = ["a", "b", "c"].map(|short| s.node_with(short, labelled("node-role.kubernetes.io/etcd", "true")));
    let rollout = s.rollout(json!({"reboot": true, "work": step("reboot"), "maxParallel": 2, "canaries": 0}));
    assert_eq!(s.settles(&rollout, "Complete"), [3, 0, 0]);
    assert_eq!(s.most(|world| world.all("Node").filter(|node| node.is_cordoned()).count()), 1);

    members[..2].iter().for_each(|member| s.remove(&s.machine(member, none())));
    let last = s.machine(&members[2], none());
    s.delete(&last);
    assert_contains(s.reports(&last, "LastControlPlane").message("Drained"), "is the last etcd node");
}

#[test]
fn a_blip_lets_no_control_plane_node_past_its_peers_and_no_worker_past_the_control_plane() {
    let s = Scene::own();
    let members = ["x", "y", "z"].map(|short| s.node_with(short, labelled(objects::CONTROL_PLANE, "")));
    let worker = s.node("a");
    members.iter().for_each(|member| s.set_ready(member, "Unknown"));
    let drain = s.drain(&members[0], none());
    s.rollout(json!({"controlPlane": "First"}));
    s.give_it_time();
    assert_eq!(s.now(&drain).reason("Drained"), "ControlPlaneBusy");
    assert!(held(&s, &members) == 0 && s.was_never_cordoned(&worker));
}
