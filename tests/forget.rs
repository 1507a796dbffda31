//! `decant forget` does the controller's work only while it has the leader's Lease.

use std::path::Path;

use crate::support::*;

fn blocked_machine(s: &Scene, short: &str) -> (Value, Value) {
    let node = s.node(short);
    s.guarded_pod(short, &node);
    let machine = s.machine(&node, none());
    s.delete(&machine);
    s.reports(&machine, "Blocked");
    (node, machine)
}

fn writes_by_operator(s: &Scene, resource: &str) -> Vec<Request> {
    let requests = s.lab.audit("operator").unwrap().into_iter();
    requests.filter(|request| request.is_write() && request.succeeded() && request.resource == resource).collect()
}

#[test]
fn a_live_controller_is_not_raced_whatever_its_lease_looks_like() {
    let s = Scene::without_controller();
    // It renews every 12 minutes, so its Lease stays as the test leaves it.
    s.start_controller(&["--lease-duration=1h"]);
    let proxy = s.lab.proxy_as(&s.lab.user_token("operator")).unwrap();
    let kubeconfig = s.lab.kubeconfig_for(&proxy.url, "any").unwrap();
    for (short, namespace) in [("unreadable", "decant-system"), ("elsewhere", "default"), ("skewed", "decant-system")] {
        let (node, machine) = blocked_machine(&s, short);
        proxy.set_rule(move |call| {
            if short == "unreadable" && call.uri.contains("/leases") { Fault::Status(500) } else { Fault::None }
        });
        if short == "skewed" {
            s.lab
                .api
                .patch(&format!("{LEASES}/decant-leader"), &spec(json!({"renewTime": "2001-01-01T00:00:00.000000Z"})))
                .unwrap();
        }
        // A slow controller would lose any race.
        s.controller().signal(Signal::STOP);
        let mut command = s.lab.command(Path::new(DECANT), &kubeconfig);
        let forget = s.lab.sandbox.spawn("forget", command.args(["forget", machine.name(), "-n", namespace])).unwrap();
        s.wait("it to end, or to wait for the controller", || {
            let watches =
                s.lab.audit("operator").unwrap().into_iter().filter(|request| request.is("watch", "nodedrains"));
            let drain = s.drains_of(&node).pop();
            let deleted = writes_by_operator(&s, "nodedrains")
                .into_iter()
                .find(|request| drain.as_ref().is_some_and(|drain| drain.name() == request.name));
            let is_waiting =
                deleted.is_some_and(|deleted| watches.into_iter().any(|watch| watch.received > deleted.received));
            (is_waiting || forget.exit_status().is_some()).then_some(())
        });
        s.controller().signal(Signal::CONT);
        assert!(forget.wait().unwrap().success(), "{}", forget.log());
        assert_eq!(marks(&s.now(&node)), marks(&node));
        assert!(writes_by_operator(&s, "nodes").is_empty() && writes_by_operator(&s, "leases").is_empty(), "{short}");
    }
}

#[test]
fn a_dead_controllers_lease_is_taken_first_and_given_back() {
    let s = Scene::without_controller();
    s.start_controller(&["--lease-duration=6s"]);
    let (node, machine) = blocked_machine(&s, "a");
    s.controller().signal(Signal::KILL);
    s.decant(&["forget", machine.name()]).ok();
    assert_eq!(marks(&s.now(&node)), marks(&node));
    let (leases, nodes) = (writes_by_operator(&s, "leases"), writes_by_operator(&s, "nodes"));
    assert!(leases[0].received < nodes[0].received);
    assert!(s.lab.api.get(&format!("{LEASES}/decant-leader")).unwrap().unwrap()["spec"]["holderIdentity"].is_null());
}
