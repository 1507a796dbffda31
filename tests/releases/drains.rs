//! The stored drains wait for what they waited for, and end once that is out of the way.

use super::recording::{Recording, annotation, get, is_as_new, unblock};
use crate::support::*;

const DESIRED: &str = "machineconfiguration.openshift.io/desiredDrain";
const APPLIED: &str = "machineconfiguration.openshift.io/lastAppliedDrain";

pub fn stay_as_they_were(s: &Scene, stored: &Recording) {
    let identities = |drains: &[Value]| {
        let identity =
            |drain: &Value| json!([drain.uid(), drain["spec"], drain.reason("Drained"), drain["status"]["startedAt"]]);
        drains.iter().map(identity).collect::<Vec<_>>()
    };
    assert_eq!(identities(&s.lab.api.list(DRAINS).unwrap()), identities(&stored.drains));
    for drain in &stored.drains {
        assert_eq!(get(s, NODES, drain.text("/spec/nodeName")).is_cordoned(), drain.is("Cordoned"), "{}", drain.name());
    }
    assert_eq!(get(s, LEASES, "decant-control-plane")["spec"]["holderIdentity"], "locked");
    assert_eq!(s.controller().metric("decant_undecodable_objects{kind=\"NodeDrain\"}").unwrap(), Some(0.));
}

pub fn go_on(s: &Scene) {
    let node = |name| get(s, NODES, name);
    for name in ["blocked", "deleting", "openshift", "deckhouse"] {
        unblock(s, name);
    }
    s.set_ready(&node("spare"), "True");

    for name in ["deleting", "locked"] {
        let (machine, node) = (get(s, MACHINES, name), node(name));
        s.patch(&machine, annotated("pre-terminate.hook.decant.dev/wipe", Value::Null));
        s.gone(&machine);
        assert!(s.find(&node).is_none());
    }
    for name in ["blocked", "surging", "waiting", "cordoned"] {
        let target = if name == "cordoned" { "--target=Cordoned" } else { "--target=Drained" };
        assert_contains(&s.decant(&["drain", name, target]).ok(), "attached to the NodeDrain");
        s.decant(&["release", name]).ok();
        assert!(is_as_new(&node(name)), "{}", node(name));
    }
    let pods = s.lab.api.list(PODS).unwrap();
    let web: Vec<_> =
        pods.iter().filter(|pod| pod.name().starts_with("web-")).map(|pod| pod.text("/spec/nodeName")).collect();
    assert_eq!(web, ["spare"]);
    assert!(pods.iter().any(|pod| pod.name() == "agent" && !pod.is_deleting()), "the stored policy spares it");

    for name in ["openshift", "answered"] {
        s.until(&node(name), |node| annotation(node, APPLIED) == "drain-1");
        s.patch(&node(name), annotated(DESIRED, "uncordon-1"));
        assert!(is_as_new(&s.until(&node(name), |node| annotation(node, APPLIED) == "uncordon-1")));
    }
    assert!(
        s.until(&node("deckhouse"), |node| annotation(node, "update.node.deckhouse.io/drained") == "bashible")
            .is_cordoned()
    );
    s.set_ready(&node("preserved"), "True");
    s.until(&node("preserved"), |node| is_as_new(node) && node["metadata"]["annotations"].is_null());
}
