//! The order in which a node's pods go.

use crate::support::*;

#[test]
fn a_wave_starts_when_the_one_before_is_gone_even_if_that_is_slow() {
    let s = Scene::shared();
    let node = s.node("a");
    let slow = s.pod("slow", &node, annotated(STOP_MS, "22000"));
    let dns = s.pod("dns", &node, critical());
    let drain = s.drain(&node, none());
    s.reports(&drain, "Drained");
    assert!(s.went(&slow) < s.first(&dns, Value::is_deleting));
    assert!(s.went(&dns) < s.first(&drain, |drain| drain.is("Drained")));
}

#[test]
fn a_budget_that_is_lifted_once_a_critical_pod_has_left_does_not_hold_that_pod() {
    let s = Scene::shared();
    let node = s.node("a");
    let (_, budget) = s.guarded_pod("volume", &node);
    let storage = s.pod("storage", &node, critical());
    let drain = s.drain(&node, none());
    s.gone(&storage);
    s.delete(&budget);
    s.reports(&drain, "Drained");
}

#[test]
fn a_critical_pod_does_not_wait_for_a_job_to_complete() {
    let s = Scene::shared();
    let node = s.node("a");
    let job = s.pod("job", &node, labelled("decant.dev/drain", "wait-completed"));
    let dns = s.pod("dns", &node, critical());
    let drain = s.drain(&node, none());
    s.gone(&dns);
    assert_eq!(s.blocker(&drain, "WaitingForCompletion")["pod"]["name"], "job");
    s.patch_status(&job, json!({"phase": "Succeeded"}));
    s.reports(&drain, "Drained");
    assert!(s.is_untouched(&job));
}

#[test]
fn an_order_that_a_rule_sets_is_kept_and_the_pods_that_it_holds_back_are_named() {
    let s = Scene::shared();
    let node = s.node("a");
    let (_, budget) = s.guarded_pod("db", &node);
    let (proxy, dns) = (s.pod("proxy", &node, none()), s.pod("dns", &node, critical()));
    let rule = json!({"selector": {"matchLabels": {"app": "proxy"}}, "action": "Evict", "order": 2000});
    let rules = spec(json!({"nodeSelector": {"matchLabels": {"scene": s.id}}, "rules": [rule]}));
    s.until(&s.create(objects::object("decant.dev/v1", "DrainPolicy", "", &s.id).with(rules)), |policy| {
        policy.is("Valid")
    });
    let plan = s.decant(&["plan", node.name()]).stdout;
    let orders: Vec<_> =
        plan.lines().filter(|line| line.contains(" Evict")).filter_map(|line| line.split(' ').next()).collect();
    assert_eq!(orders, ["0", "1000", "2000"], "{plan}");

    let drain = s.drain(&node, none());
    s.gone(&dns);
    s.give_it_time();
    assert_eq!(s.blocker(&drain, "HeldBack")["pod"]["name"], "proxy");
    assert!(s.is_untouched(&proxy));
    s.delete(&budget);
    s.reports(&drain, "Drained");
}

#[test]
fn decants_own_pod_goes_last_and_stays_if_no_other_node_could_run_it() {
    let s = Scene::shared();
    let own_pod = |node: &Value| {
        let restricted = json!({"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}, "runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}});
        let containers = json!([{"name": "decant", "image": "decant", "securityContext": restricted}]);
        let fields = json!({"metadata": {"namespace": "decant-system"}, "spec": {"nodeSelector": {"scene": s.id}, "containers": containers}});
        s.pod(node.name(), node, fields.with(labelled("app.kubernetes.io/name", "decant")))
    };
    let (first, last) = (s.node("a"), s.node("b"));
    let (moves, stays) = (own_pod(&first), own_pod(&last));
    let critical = s.pod(
        "dns",
        &first,
        spec(json!({"priorityClassName": "system-node-critical"})).with(annotated(STOP_MS, "300")),
    );
    s.reports(&s.drain(&first, none()), "Drained");
    assert!(s.went(&critical) < s.first(&moves, Value::is_deleting));
    s.reports(&s.drain(&last, none()), "Drained");
    assert!(s.is_untouched(&stays));
    s.node("c");
    s.gone(&stays);
}
