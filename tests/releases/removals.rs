//! The removals that a release left halfway come to their ends.

use std::collections::BTreeSet;

use decant_lab::{
    foreign::{DRAINED_BY, HOLD_HOST},
    release::FOREIGN,
};

use super::recording::{Recording, annotation, get, is_as_new, unblock};
use crate::support::*;

pub fn foreign_machines_are_handed_over(s: &Scene, stored: &Recording) {
    let machines = objects::collection_of(&FOREIGN.machine("default", "any"));
    let [draining, served] = ["foreign", "served"].map(|name| get(s, &machines, name));
    assert!([&draining, &served].iter().all(|machine| fleet::has_hook(machine)));
    let pod = stored.pods.iter().find(|pod| pod.name() == "foreign").unwrap();
    assert!(s.is_untouched(pod));
    unblock(s, "foreign");
    s.delete(&served);
    for machine in [&draining, &served] {
        let node = get(s, NODES, machine.name());
        let passed = s.until(machine, |machine| annotation(machine, DRAINED_BY).is_string());
        assert_eq!(annotation(&passed, DRAINED_BY), "excluded", "{passed:#}");
        assert!(s.now(&node).is_cordoned() && s.find(pod).is_none());
        let drain = s.drain_of(&node);
        s.patch(machine, annotated(HOLD_HOST, Value::Null));
        s.gone(machine);
        s.gone(&drain);
    }

    let is_its = |drain: &&Value| drain["kind"] == "NodeDrain" && drain["spec"]["nodeName"] == "foreign";
    let changes = s.history.changes().unwrap();
    let ever: BTreeSet<_> = changes.iter().map(|change| &*change.object).filter(is_its).map(Object::uid).collect();
    assert_eq!(
        ever,
        stored.drains.iter().filter(is_its).map(Object::uid).collect(),
        "the stored drain is the only one"
    );
}

pub fn the_undo_finishes_with_its_hooks(s: &Scene) {
    let copy = get(s, MACHINES, "undone-undo");
    assert_eq!(s.lab.api.get(&format!("{MACHINES}/undone")).unwrap(), None);
    s.decant(&["undo", "undone"]).ok();
    s.gone(&copy);
    let machine = s.until(&get(s, MACHINES, "undone"), |machine| machine.is("NodeLinked"));
    assert_eq!(annotation(&machine, "pre-drain.hook.decant.dev/backup"), "ops");
    assert_eq!(machine["spec"]["lifecycleHooks"]["preTerminate"], json!([{"name": "wipe", "owner": "ops"}]));
    assert!(!machine.is_deleting() && annotation(&machine, KEEP_NODE).is_null(), "{machine:#}");
    assert!(is_as_new(&get(s, NODES, "undone")));
}

pub fn the_volume_is_protected_until_its_loss_is_allowed(s: &Scene) {
    let (machine, node) = (get(s, MACHINES, "storing"), get(s, NODES, "storing"));
    assert_eq!(get(s, POLICIES, "storage")["spec"]["protectLocalVolumes"], true);
    s.queued(&machine, "default-data");
    assert!(!node.is_cordoned());
    s.patch(&machine, annotated("decant.dev/allow-data-loss", "true"));
    s.gone(&machine);
    assert!(s.find(&node).is_none());
}
