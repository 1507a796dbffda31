//! The gates of a DrainPolicy.

use decant_lab::prometheus::Prometheus;

use crate::support::*;

fn apply_sample(s: &Scene, name: &str) -> Value {
    s.lab.kubectl(&["apply", "-f", &format!("config/samples/policy-{name}.yaml")]).unwrap();
    s.lab.api.get(&format!("{POLICIES}/{name}")).unwrap().unwrap()
}

fn on_a_config_map(s: &Scene, expression: &str) -> Value {
    let object =
        json!({"apiVersion": "v1", "kind": "ConfigMap", "namespace": s.id, "name": "health", "expression": expression});
    json!({"gates": [{"name": "healthy", "object": object}]})
}

fn health(s: &Scene, state: &str) -> Value {
    objects::object("v1", "ConfigMap", &s.id, "health").with(json!({"data": {"state": state}}))
}

fn allow_config_maps(s: &Scene) {
    let rules = json!({"rules": [{"apiGroups": [""], "resources": ["configmaps"], "verbs": ["get"]}]});
    let role = objects::object("rbac.authorization.k8s.io/v1", "ClusterRole", "", &s.name("gate"));
    s.create(role.with(labelled("decant.dev/aggregate-to-gates", "true")).with(rules));
}

#[test]
fn the_prometheus_gate_is_closed_while_prometheus_is_down_hung_or_firing() {
    let s = Scene::without_controller();
    let mut prometheus = Prometheus::new(&s.lab).unwrap();
    let flags = [
        format!("--prometheus-url={}", prometheus.url),
        format!("--prometheus-ca-file={}", prometheus.ca_file.display()),
    ];
    let flags = flags.each_ref().map(String::as_str);
    s.start_controller(&flags);
    let policy = apply_sample(&s, "no-critical-alert");
    s.patch(&policy, spec(json!({"nodeSelector": {"matchLabels": {"scene": s.id}}})));
    let (node, dead) = (s.node("a"), s.node("b"));
    let drain = s.drain(&node, none());
    s.queued(
        &drain,
        "DrainPolicy no-critical-alert has its gate quiet closed: no answer from Prometheus: Connection refused",
    );

    prometheus.set_firing(true).unwrap();
    s.patch(&policy, spec(json!({"paused": true})));
    s.queued(&drain, "is paused");
    prometheus.start().unwrap();
    let alert = r#"its query found ALERTS{alertname="DiskOnFire",alertstate="firing",severity="critical"}"#;
    let plan = |flags: &[&str]| s.decant(&[&["plan", node.name()], flags].concat()).ok();
    s.wait("the alert to fire", || plan(&flags).contains(alert).then_some(()));
    assert_contains(&plan(&[]), "Gate quiet of DrainPolicy no-critical-alert is Unknown: it needs --prometheus-url");
    assert_contains(&plan(&flags[..1]), "is Closed: no answer from Prometheus: invalid peer certificate");
    s.patch(&policy, spec(json!({"paused": false})));
    s.queued(&drain, alert);
    s.gate(&policy, "Closed", alert);
    s.set_dead(&dead);
    s.reports(&s.drain(&dead, none()), "Drained");

    prometheus.signal(Signal::STOP);
    s.queued(&drain, "no answer from Prometheus within 5s");
    s.give_it_time();
    assert!(!s.versions(&node).iter().any(|(_, node)| node.is_cordoned()));
    prometheus.signal(Signal::CONT);
    prometheus.set_firing(false).unwrap();
    // The lab's Prometheus scrapes nothing, and the sample does not take its silence for health.
    s.queued(&drain, "has its gate scraping closed: its query found");
    s.patch(&policy, spec(json!({"gates": [policy["spec"]["gates"][0]]})));
    s.reports(&drain, "Drained");
    s.gate(&policy, "Open", "");

    for (query, words) in
        [("up{", "Prometheus says: invalid parameter"), ("1", "must give an instant vector, and gives a scalar")]
    {
        s.patch(&policy, spec(json!({"gates": [{"name": "quiet", "prometheus": {"query": query}}]})));
        s.gate(&policy, "Closed", words);
    }
    prometheus.stop();
}

#[test]
fn a_query_carries_the_token_and_only_a_whole_bounded_answer_opens_the_gate() {
    let s = Scene::shared();
    let node = s.node("a");
    let server = s.lab.serve_https(|request| {
        let vector =
            |result: Vec<Value>| json!({"status": "success", "data": {"resultType": "vector", "result": result}});
        let query = request.uri().to_string().strip_prefix("/prefix/api/v1/query?query=")?.to_owned();
        (request.headers().get("authorization")? == "Bearer secret").then(|| match query.split('&').next() {
            Some("quiet") => vector(Vec::new()),
            Some("partial") => vector(Vec::new()).with(json!({"warnings": ["a store is down"]})),
            Some("huge") => vector(vec![json!({"metric": {"a": "x".repeat(1000)}}); 2000]),
            _ => json!({"hello": "world"}),
        })
    });
    let (server, token) = (server.unwrap(), s.lab.sandbox.write(&s.name("token"), "secret\n").unwrap());
    let gates =
        ["quiet", "partial", "huge", "other"].map(|query| json!({"name": query, "prometheus": {"query": query}}));
    s.policy(json!({"gates": gates}));
    let mut plan = s.command(&["plan", node.name(), "-o=json", &format!("--prometheus-url={}/prefix/", server.url)]);
    plan.arg("--prometheus-token-file").arg(token).arg("--prometheus-ca-file").arg(s.lab.sandbox.path("ca.crt"));
    let plan: Value = serde_json::from_str(&Ran::from(plan.output().unwrap()).ok()).unwrap();
    let expected =
        [("Open", ""), ("Closed", "a store is down"), ("Closed", "more than 1 MiB"), ("Closed", "is not Prometheus's")];
    for (index, (state, words)) in expected.into_iter().enumerate() {
        let gate = &plan["nodes"][0]["gates"][index];
        assert!(gate["state"] == state && gate.text("/message").contains(words), "{gate}");
    }
    s.decant(&["plan", node.name(), "--prometheus-url=http://127.0.0.1:1", "--prometheus-ca-file=/dev/null"])
        .fails(2, "it has no certificate");
}

#[test]
fn no_node_starts_on_an_answer_from_before_the_last_release() {
    let s = Scene::without_controller();
    let proxy = s.lab.proxy().unwrap();
    s.spawn_replica(&proxy.url, &[]).await_log("watching").unwrap();
    allow_config_maps(&s);
    let config_map = s.create(health(&s, "well"));
    let idle = json!({"name": "idle", "pods": {"selector": {"matchLabels": {"app": "job"}}}});
    let mut fields = on_a_config_map(&s, "object.data.state == 'well'");
    fields["gates"].as_array_mut().unwrap().push(idle);
    let policy = s.policy(fields.with(json!({"maxUnavailable": 2})));
    s.gate(&policy, "Open", "");
    let [first, second, busy, last] = ["a", "b", "c", "d"].map(|short| s.node(short));
    let job = s.pod("job", &busy, none());
    let first = s.reports(&s.drain(&first, none()), "Drained");
    // This one has passed the first gate, and waits for the other.
    let at_a_gate = s.queued(&s.drain(&busy, none()), "has its gate idle closed");

    // Each time, the gate was open a moment ago, and the read that would show otherwise gets no answer for now.
    let falls_ill_at_the_release_of = |released: &Value| {
        proxy.set_rule(|call| if call.uri.contains("/configmaps/") { Fault::Stall } else { Fault::None });
        s.patch(&config_map, json!({"data": {"state": "recovering"}}));
        s.remove(released);
    };
    let starts_only_once_well = |drain: &Value, node: &Value| {
        s.queued(drain, "its gate healthy");
        // A slow gate holds no node that it does not govern, such as the one that this drains.
        s.give_it_time();
        proxy.set_rule(|_| Fault::None);
        s.queued(drain, "object.data.state is \"recovering\"");
        assert!(!s.versions(node).iter().any(|(_, node)| node.is_cordoned()));
        s.patch(&config_map, json!({"data": {"state": "well"}}));
        s.reports(drain, "Drained");
    };
    falls_ill_at_the_release_of(&first);
    s.remove(&job);
    starts_only_once_well(&at_a_gate, &busy);

    s.reports(&s.drain(&second, none()), "Drained");
    let at_the_limit = s.queued(&s.drain(&last, none()), "maxUnavailable");
    falls_ill_at_the_release_of(&at_a_gate);
    starts_only_once_well(&at_the_limit, &last);
}

#[test]
fn an_error_closes_a_gate_which_is_polled_slowly_however_many_wait() {
    let s = Scene::own();
    let policy = s.policy(on_a_config_map(&s, "object.data.state == 'well' && node.metadata.name != ''"));
    let drains: Vec<_> = (0..20).map(|n| s.drain(&s.node(&format!("n{n}")), none())).collect();
    s.queued(&drains[0], "grant that in a ClusterRole labelled decant.dev/aggregate-to-gates=true");
    allow_config_maps(&s);
    s.queued(&drains[0], "there is no ConfigMap health in the namespace");
    let config_map = s.create(health(&s, "ill"));
    drains.iter().for_each(|drain| drop(s.queued(drain, "object.data.state is \"ill\"")));
    s.gate(&policy, "Closed", "for node");
    let reads: Vec<_> = s.requests().into_iter().filter(|request| request.is("get", "configmaps")).collect();
    assert!(
        reads.len() >= 3 && reads.windows(2).all(|pair| (pair[1].received - pair[0].received).num_seconds() >= 10),
        "{reads:?}"
    );
    s.patch(&config_map, json!({"data": {"state": "well"}}));
    drains.iter().for_each(|drain| drop(s.reports(drain, "Drained")));
}

#[test]
fn an_expression_that_is_bad_or_endless_holds_only_its_own_nodes() {
    let s = Scene::shared();
    let node = s.node("a");
    let gate = |expression: &str| {
        let object = json!({"apiVersion": "v1", "kind": "Node", "name": node.name(), "expression": expression});
        json!({"gates": [{"name": "g", "object": object}]})
    };
    let policy = s.policy(gate("object.status =="));
    assert_contains(policy.message("Valid"), "spec.gates[0].object.expression does not compile at line 1, column 17");
    let drain = s.drain(&node, json!({"urgent": true}));
    s.queued(&drain, "is not valid");
    s.patch(&drain, spec(json!({"urgent": false})));
    s.patch(&policy, spec(gate(&"true && ".repeat(300))));
    s.queued(&drain, "is too long at character 2049");
    let endless =
        format!("{}true{}", "object.status.capacity.all(a, object.metadata.all(b, ".repeat(8), "))".repeat(8));
    s.patch(&policy, spec(gate(&endless)));
    s.queued(&drain, "it takes too long");
    s.give_it_time();
    s.remove(&policy);
    s.reports(&drain, "Drained");
}

#[test]
fn a_pods_gate_holds_only_the_node_that_runs_them() {
    let s = Scene::shared();
    let (busy, idle) = (s.node("a"), s.node("b"));
    let pod = s.pod("training", &busy, labelled("job", &*s.id));
    s.policy(json!({"maxUnavailable": 1, "gates": [{"name": "training", "pods": {"selector": {"matchLabels": {"job": s.id}}}}]}));
    let (older, newer) = (s.drain(&busy, none()), s.drain(&idle, none()));
    s.remove(&s.reports(&newer, "Drained"));
    s.queued(&older, &format!("has its gate training closed: the node runs {}/training", s.id));
    s.patch_status(&pod, json!({"phase": "Succeeded"}));
    s.reports(&older, "Drained");
}

#[test]
fn the_samples_for_ceph_and_for_zones_do_what_they_say() {
    let s = Scene::own();
    let in_zone = |short, zone: &str| s.node_with(short, labelled("topology.kubernetes.io/zone", zone));
    let (north, south, down) = (in_zone("a", "north"), in_zone("b", "south"), in_zone("c", "south"));
    s.set_ready(&down, "Unknown");
    apply_sample(&s, "other-zones-up");
    let waiting = s.drain(&north, none());
    s.queued(&waiting, &format!("for Node {}, `", down.name()));
    s.reports(&s.drain(&south, none()), "Drained");

    apply_sample(&s, "ceph-healthy");
    let storage = s.drain(&s.node_with("osd", labelled("pool", "storage")), none());
    s.queued(&storage, "the cluster serves no kind CephCluster in ceph.rook.io/v1");
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let crd = s.create(objects::object("apiextensions.k8s.io/v1", "CustomResourceDefinition", "", "cephclusters.ceph.rook.io").with(spec(json!({
        "group": "ceph.rook.io", "scope": "Namespaced", "names": {"kind": "CephCluster", "plural": "cephclusters"},
        "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}],
    }))));
    s.until(&crd, |crd| crd.is("Established"));
    s.create(objects::namespace("rook-ceph"));
    let with_health = |health| json!({"status": {"ceph": {"health": health}}});
    let ceph =
        objects::object("ceph.rook.io/v1", "CephCluster", "rook-ceph", "rook-ceph").with(with_health("HEALTH_WARN"));
    let ceph = s.wait("the kind to be served", || s.lab.api.create(&ceph).ok());
    s.queued(&storage, "object.status.ceph.health is \"HEALTH_WARN\"");
    s.patch(&ceph, with_health("HEALTH_OK"));
    s.set_ready(&down, "True");
    s.reports(&storage, "Drained");
    s.reports(&waiting, "Drained");
}
