//! The label that takes a Node out of its load balancers.

use crate::support::*;

fn is_excluded(node: &Value) -> bool {
    !node["metadata"]["labels"][LOAD_BALANCER_LABEL].is_null()
}

#[test]
fn a_node_keeps_its_traffic_for_as_long_as_its_pods_serve() {
    let s = Scene::shared();
    let node = s.node("a");
    let (pod, budget) = s.guarded_pod("db", &node);
    s.decant(&["drain", node.name(), "--target=Cordoned"]).ok();
    s.decant(&["drain", node.name(), "--no-wait"]).ok();
    let drain = s.reports(&s.drain_of(&node), "Blocked");
    s.delete(&budget);
    s.reports(&drain, "Drained");
    assert!([s.went(&pod), s.first(&node, is_excluded), s.first(&drain, |drain| drain.is("Drained"))].is_sorted());
    s.remove(&drain);
    assert_eq!(marks(&s.now(&node)), marks(&node));
}

#[test]
fn an_eviction_delay_runs_from_when_the_node_leaves_its_load_balancers() {
    let s = Scene::shared();
    let delay = json!({"nodeSelector": {"matchLabels": {"scene": s.id}}, "evictionDelay": "2s"});
    s.until(&s.create(objects::object("decant.dev/v1", "DrainPolicy", "", &s.id).with(spec(delay))), |policy| {
        policy.is("Valid")
    });
    let (direct, held) = (s.node("a"), s.node("b"));
    let pods = [s.pod("a", &direct, none()), s.pod("b", &held, none())];
    let hold = s.reports(&s.drain(&held, json!({"target": "Cordoned"})), "CordonOnly");
    s.reports(&s.drain(&direct, none()), "Drained");
    assert_eq!(s.first(&direct, is_excluded), s.first(&direct, Value::is_cordoned));
    assert!(!is_excluded(&s.now(&held)), "a mere cordon drains no connections");

    // The cordon is older than the delay by now.
    s.patch(&hold, spec(json!({"target": "Drained"})));
    s.reports(&hold, "Drained");
    let since: chrono::DateTime<chrono::Utc> =
        s.now(&held)["metadata"]["annotations"]["decant.dev/delay-since"].as_str().unwrap().parse().unwrap();
    assert!(
        s.first(&held, is_excluded) < s.went(&pods[1])
            && (s.evictions(&pods[1], 1)[0].received - since).num_seconds() >= 2
    );
    s.remove(&hold);
    assert_eq!(marks(&s.now(&held)), marks(&held));
}
