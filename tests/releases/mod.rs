//! The promises to users: what each release stored is carried on, and none of its names is lost.

#[path = "d484804/library.rs"]
mod d484804;

use std::{collections::BTreeSet, fs, path::Path};

use decant_lab::release;

use crate::support::*;

const DESIRED: &str = "machineconfiguration.openshift.io/desiredDrain";
const APPLIED: &str = "machineconfiguration.openshift.io/lastAppliedDrain";

#[test]
fn what_each_release_left_in_mid_flight_is_carried_on_and_its_names_still_work() {
    let entries = fs::read_dir(release::folder()).unwrap().map(|entry| entry.unwrap().path());
    let releases: Vec<_> = entries.filter(|path| path.is_dir()).collect();
    assert!(!releases.is_empty());
    for folder in releases {
        let read = |file| fs::read_to_string(folder.join(file)).unwrap();
        let s = Scene::without_controller();
        s.allow_surge();
        release::load(&s.lab, &read(release::STORED)).unwrap();
        let stored = s.lab.api.list(DRAINS).unwrap();
        s.start_controller(release::FLAGS);
        let surface = || release::surface(&s.lab, Path::new(DECANT), &s.controller()).unwrap();
        let mut names = surface();
        nothing_moves_by_itself(&s, &stored);
        everything_goes_on(&s);
        // Some counters appear only once they have counted.
        names.extend(surface());
        has_every_name(&names, &read(release::SURFACE));
    }
}

fn get(s: &Scene, collection: &str, name: &str) -> Value {
    s.lab.api.get(&format!("{collection}/{name}")).unwrap().unwrap()
}

fn nothing_moves_by_itself(s: &Scene, stored: &[Value]) {
    s.give_it_time();
    let identities = |drains: &[Value]| {
        let identity =
            |drain: &Value| json!([drain.uid(), drain["spec"], drain.reason("Drained"), drain["status"]["startedAt"]]);
        drains.iter().map(identity).collect::<Vec<_>>()
    };
    assert_eq!(identities(&s.lab.api.list(DRAINS).unwrap()), identities(stored));
    for drain in stored {
        assert_eq!(get(s, NODES, drain.text("/spec/nodeName")).is_cordoned(), drain.is("Cordoned"), "{}", drain.name());
    }
    assert_eq!(get(s, LEASES, "decant-control-plane")["spec"]["holderIdentity"], "locked");
    assert_eq!(s.controller().metric("decant_undecodable_objects{kind=\"NodeDrain\"}").unwrap(), Some(0.));
}

fn everything_goes_on(s: &Scene) {
    let node = |name| get(s, NODES, name);
    let annotation = |node: &Value, key: &str| node["metadata"]["annotations"][key].clone();
    let is_as_new = |node: &Value| {
        !node.is_cordoned()
            && !marks(node).to_string().contains("decant.dev")
            && node["metadata"]["labels"][LOAD_BALANCER_LABEL].is_null()
    };
    for name in ["blocked", "deleting", "openshift", "deckhouse"] {
        s.delete(&get(s, &objects::budgets_in("default"), name));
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
        assert_contains(&s.decant(&["drain", name, target]).ok(), "attached to the hold");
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

fn has_every_name(names: &BTreeSet<String>, released: &str) {
    let released: BTreeSet<_> = released.lines().collect();
    let lost: Vec<_> = released.iter().filter(|name| !name.starts_with("limit ") && !names.contains(**name)).collect();
    assert!(released.len() > 500 && lost.is_empty(), "{lost:#?}");

    let field = |name: &str| name.split(' ').nth(1).map(str::to_owned);
    let released_fields: BTreeSet<_> =
        released.iter().filter(|name| name.starts_with("field ")).map(|name| field(name)).collect();
    let is_new_limit = |name: &&String| name.starts_with("limit ") && !released.contains(name.as_str());
    let tightened: Vec<_> =
        names.iter().filter(is_new_limit).filter(|name| released_fields.contains(&field(name))).collect();
    assert!(tightened.is_empty(), "{tightened:#?}");
}
