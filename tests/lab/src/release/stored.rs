//! A cluster with every kind of work under way, as etcd has it: one object to a line.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use chrono::{DateTime, SecondsFormat, TimeDelta, Utc};
use serde_json::{Value, json};

use crate::{
    Lab,
    objects::{self, DRAINS, LEASES, MACHINES, NODES, Object, PODS, POLICIES},
    wait,
};

/// Each collection, and its folder in etcd.
const COLLECTIONS: [(&str, &str, &str); 9] = [
    ("Node", NODES, "minions"),
    ("Pod", PODS, "pods"),
    ("Deployment", "/apis/apps/v1/deployments", "deployments"),
    ("ReplicaSet", "/apis/apps/v1/replicasets", "replicasets"),
    ("PodDisruptionBudget", "/apis/policy/v1/poddisruptionbudgets", "poddisruptionbudgets"),
    ("Lease", LEASES, "leases"),
    ("DrainPolicy", POLICIES, "decant.dev/drainpolicies"),
    ("Machine", MACHINES, "decant.dev/machines"),
    ("NodeDrain", DRAINS, "decant.dev/nodedrains"),
];

/// Each Node is named for what is under way on it.
pub fn bring_about(lab: &Lab, decant: &Path) -> Result<()> {
    let api = &lab.api;
    let until = |path: &str, holds: &dyn Fn(&Value) -> bool| wait::until(path, || Ok(api.get(path)?.filter(holds)));
    let metadata = |field: &str, values: Value| json!({"metadata": {field: values}});
    let rules =
        json!({"maxUnavailable": "100%", "rules": [{"selector": {"matchLabels": {"app": "agent"}}, "action": "Skip"}]});
    api.create(&objects::object("decant.dev/v1", "DrainPolicy", "", "all").with(json!({"spec": rules})))?;

    api.create(&objects::node("surging").with(metadata("labels", json!({"pool": "web"}))))?;
    let template = json!({"spec": {"template": {"spec": {"nodeSelector": {"pool": "web"}}}}});
    api.create(&objects::workload("Deployment", "default", "web", Some(1)).with(template))?;
    let mut budgets = vec![api.create(&objects::budget("default", "web", json!({"minAvailable": 1})))?];
    for name in ["blocked", "deleting", "openshift", "deckhouse"] {
        api.create(&objects::node(name).with(metadata("labels", json!({"node.deckhouse.io/group": "worker"}))))?;
        api.create(&objects::pod("default", name, name))?;
        budgets.push(api.create(&objects::budget("default", name, json!({"minAvailable": 1})))?);
    }
    for budget in budgets {
        until(&budget.path(), &|budget| budget["status"]["currentHealthy"] == 1)?;
    }
    // A node that starts nothing, so that the surge's replacement stays unready.
    let unready = |status| json!({"status": {"conditions": [objects::ready(status)]}});
    api.create(&objects::node("spare").with(metadata("labels", json!({"pool": "web"}))).with(unready("Unknown")))?;
    api.create(&objects::node("preserved").with(unready("False")))?;
    api.create_all(["cordoned", "answered"].map(objects::node))?;
    api.create_all(["locked", "waiting", "third"].map(objects::control_plane_node))?;
    api.create(&objects::pod("default", "agent", "blocked"))?;

    let preserve = json!({"spec": {"failureTimeout": "1s", "preserveOnFailure": "72h"}});
    api.create(&objects::machine("preserved").with(preserve))?;
    for name in ["deleting", "locked"] {
        let hook = metadata("annotations", json!({"pre-terminate.hook.decant.dev/wipe": "ops"}));
        let machine = api.create(&objects::machine(name).with(hook))?;
        until(&machine.path(), &|machine| machine.is("NodeLinked"))?;
        api.delete(&machine.path())?;
    }
    until(&format!("{MACHINES}/locked"), &|machine| machine.reason("Terminable") == "HookPresent")?;
    for arguments in [
        "blocked --timeout=1s --reason=firmware",
        "surging --surge",
        "cordoned --target=Cordoned --cordon=Taint",
        "waiting",
        "openshift --via=openshift --id=1",
        "answered --via=openshift --id=1",
    ] {
        let asked =
            lab.command(decant, &lab.kubeconfig).args(["drain", "--no-wait"]).args(arguments.split(' ')).output()?;
        ensure!(asked.status.success(), "{asked:?}");
    }
    api.patch(
        &format!("{NODES}/deckhouse"),
        &metadata("annotations", json!({"update.node.deckhouse.io/draining": "bashible"})),
    )?;

    for (node, reason, blockers) in [
        ("blocked", "TimedOut", 1),
        ("deleting", "Blocked", 1),
        ("openshift", "Blocked", 1),
        ("deckhouse", "Blocked", 1),
        ("surging", "Draining", 1),
        ("cordoned", "CordonOnly", 0),
        ("waiting", "ControlPlaneBusy", 0),
        ("answered", "Drained", 0),
        ("preserved", "Drained", 0),
    ] {
        let is_there = |drain: &Value| {
            drain["spec"]["nodeName"] == node
                && drain.reason("Drained") == reason
                && drain.each("/status/blockers").len() == blockers
        };
        wait::until(node, || Ok(api.list(DRAINS)?.into_iter().find(is_there)))?;
    }
    let applied = "machineconfiguration.openshift.io/lastAppliedDrain";
    until(&format!("{NODES}/answered"), &|node| node["metadata"]["annotations"][applied].is_string()).map(drop)
}

pub fn dump(lab: &Lab) -> Result<String> {
    let mut lines = String::new();
    for (_, collection, _) in COLLECTIONS {
        for object in lab.api.list(collection)? {
            lines +=
                &format!("{}\n", object.with(json!({"metadata": {"managedFields": null, "resourceVersion": null}})));
        }
    }
    Ok(lines)
}

/// Writes the objects straight to etcd, since the API server would give them new UIDs. Their times are moved, so that
/// the first was made just now.
pub fn load(lab: &Lab, lines: &str) -> Result<()> {
    let mut objects = lines.lines().map(serde_json::from_str).collect::<Result<Vec<Value>, _>>()?;
    let first = objects.iter().map(|object| object.text("/metadata/creationTimestamp")).min().context("no objects")?;
    let age = TimeDelta::seconds((Utc::now() - first.parse::<DateTime<Utc>>()?).num_seconds());
    lab.stop_api_server();
    for object in &mut objects {
        move_times(object, age);
        let (.., folder) =
            COLLECTIONS.into_iter().find(|(kind, ..)| object["kind"] == *kind).context("an unknown kind")?;
        let key = ["", "registry", folder, object.text("/metadata/namespace"), object.name()].join("/");
        lab.etcd.put(&key.replace("//", "/"), &object.to_string())?;
    }
    lab.start_api_server()
}

fn move_times(value: &mut Value, by: TimeDelta) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| move_times(item, by)),
        Value::Object(fields) => fields.values_mut().for_each(|field| move_times(field, by)),
        Value::String(text) => {
            if let Ok(time) = text.parse::<DateTime<Utc>>() {
                // Only the whole seconds change, so that each time keeps its own precision.
                text.replace_range(..19, &(time + by).to_rfc3339_opts(SecondsFormat::Secs, true)[..19]);
            }
        }
        _ => {}
    }
}
