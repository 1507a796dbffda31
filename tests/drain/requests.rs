//! What decant costs the API server. Counts that depend on timing are left to the benchmark.

use decant_lab::audit;

use crate::support::*;

fn count(requests: &[Request], verb: &str, resource: &str) -> usize {
    requests.iter().filter(|request| request.is(verb, resource)).count()
}

#[test]
fn a_plain_drain_takes_one_eviction_a_pod_and_few_reads() {
    let s = Scene::shared();
    let node = s.node("a");
    (0..30).for_each(|n| drop(s.pod(&format!("p{n}"), &node, none())));
    s.reports(&s.drain(&node, json!({"nodeUID": node.uid()})), "Drained");
    let requests = s.requests();
    assert_eq!(
        [
            count(&requests, "create", "pods/eviction"),
            count(&requests, "list", "pods"),
            count(&requests, "patch", "nodes")
        ],
        [30, 2, 2]
    );
    assert!(requests.iter().filter(|request| !request.is_upkeep()).count() <= 55);
}

#[test]
fn a_blocked_drain_sends_nothing_but_its_retries() {
    let s = Scene::shared();
    let node = s.node("a");
    let (pod, _) = s.guarded_pod("db", &node);
    s.reports(&s.drain(&node, none()), "Blocked");
    s.event(&node, "Drain", "");
    s.until(&node, |node| node.is("DrainInProgress"));
    let (settled, tries) = (chrono::Utc::now(), s.evictions(&pod, 1).len());
    s.evictions(&pod, tries.max(2) + 1);
    let later: Vec<_> =
        s.requests().into_iter().filter(|request| request.received > settled && !request.is_upkeep()).collect();
    assert!(later.iter().all(Request::is_eviction), "{later:?}");
}

#[test]
fn heartbeats_and_a_restart_with_nothing_to_do_cause_no_write() {
    let s = Scene::own();
    let (running, held) = (s.node("a"), s.node("b"));
    s.machine(&running, none());
    let policy =
        s.create(objects::object("decant.dev/v1", "DrainPolicy", "", "all").with(spec(json!({"maxUnavailable": 9}))));
    s.pod("web", &held, none());
    s.reports(&s.drain(&held, none()), "Drained");
    s.until(&held, |node| node.is("Drained"));
    s.until(&policy, |policy| policy["status"]["unavailable"] == 1);
    s.kill_controller();

    let since = chrono::Utc::now();
    s.start_controller(&[]);
    for node in [&running, &held] {
        s.edit(node, "/status", |node| {
            let beat = |condition: &Value| condition.clone().with(json!({"lastHeartbeatTime": minutes_ago(-1)}));
            json!({"status": {"conditions": node.each("/status/conditions").iter().map(beat).collect::<Vec<_>>()}})
        });
    }
    let renewals = || {
        s.lab.audit(audit::DECANT).unwrap().into_iter().filter(|request| request.received > since && request.is_write())
    };
    s.wait("two renewals of the Lease", || (renewals().count() >= 3).then_some(()));
    assert_eq!(
        renewals().filter(|request| !request.is_upkeep()).map(|request| request.uri).collect::<Vec<_>>(),
        [""; 0]
    );
}
