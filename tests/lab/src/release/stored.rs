//! A cluster as etcd has it: one object to a line.

use anyhow::{Context, Result};
use chrono::{DateTime, SecondsFormat, TimeDelta, Utc};
use serde_json::{Value, json};

use crate::{
    Lab,
    objects::{self, DRAINS, MACHINES, NODES, Object, PODS, POLICIES, RECORDS, ROLLOUTS},
    wait,
};

/// Each collection, and its folder in etcd.
const COLLECTIONS: [(&str, &str); 18] = [
    ("/api/v1/namespaces", "namespaces"),
    (NODES, "minions"),
    (PODS, "pods"),
    ("/api/v1/persistentvolumes", "persistentvolumes"),
    ("/api/v1/persistentvolumeclaims", "persistentvolumeclaims"),
    ("/apis/apps/v1/deployments", "deployments"),
    ("/apis/apps/v1/replicasets", "replicasets"),
    ("/apis/apps/v1/daemonsets", "daemonsets"),
    ("/apis/apps/v1/controllerrevisions", "controllerrevisions"),
    ("/apis/batch/v1/jobs", "jobs"),
    ("/apis/policy/v1/poddisruptionbudgets", "poddisruptionbudgets"),
    ("/apis/coordination.k8s.io/v1/leases", "leases"),
    (POLICIES, "decant.dev/drainpolicies"),
    (MACHINES, "decant.dev/machines"),
    (DRAINS, "decant.dev/nodedrains"),
    (ROLLOUTS, "decant.dev/noderollouts"),
    (RECORDS, "decant.dev/drainrecords"),
    ("/apis/machine.openshift.io/v1beta1/machines", "machine.openshift.io/machines"),
];

/// The lab and the install make the Namespaces, and the API server its own Lease. Of those, only `kube-system` is
/// recorded, since a foreign Machine's NodeDrain names its cluster by that UID.
fn is_recorded(object: &Value) -> bool {
    match object.text("/kind") {
        "Namespace" => object.name() == "kube-system",
        _ => object.text("/metadata/namespace") != "kube-system",
    }
}

pub fn dump(lab: &Lab) -> Result<String> {
    let mut lines = String::new();
    for (collection, _) in COLLECTIONS {
        for object in lab.api.list(collection)?.into_iter().filter(is_recorded) {
            lines +=
                &format!("{}\n", object.with(json!({"metadata": {"managedFields": null, "resourceVersion": null}})));
        }
    }
    Ok(lines)
}

/// Writes the objects straight to etcd, since the API server would give them new UIDs. Their times are moved, so that
/// the first was made just now: decant takes a deletion from before its CRD was made for an uninstall.
pub fn load(lab: &Lab, lines: &str) -> Result<()> {
    let mut objects = lines.lines().map(serde_json::from_str).collect::<Result<Vec<Value>, _>>()?;
    let made = objects.iter().map(|object| object.text("/metadata/creationTimestamp").parse());
    let made = made.collect::<Result<Vec<DateTime<Utc>>, _>>()?;
    let (first, last) = made.iter().min().zip(made.iter().max()).context("no objects")?;
    let age = TimeDelta::seconds((Utc::now() - first).num_seconds());
    lab.stop_api_server();
    for object in &mut objects {
        move_times(object, age);
        let own = objects::collection_of(&json!({"apiVersion": object["apiVersion"], "kind": object["kind"]}));
        let (_, folder) = COLLECTIONS.into_iter().find(|(path, _)| *path == own).context("an unknown kind")?;
        let key = ["", "registry", folder, object.text("/metadata/namespace"), object.name()].join("/");
        lab.etcd.put(&key.replace("//", "/"), &object.to_string())?;
    }
    lab.start_api_server()?;
    // Until the clock has caught up, a Job would end before it began, and a pod be ready before its node's attempt.
    wait::until("the last stored time to pass", || Ok((Utc::now() > *last + age).then_some(())))
}

fn move_times(value: &mut Value, by: TimeDelta) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| move_times(item, by)),
        Value::Object(fields) => fields.values_mut().for_each(|field| move_times(field, by)),
        // Some annotations hold JSON, whose times stand between quotes.
        Value::String(text) => *text = text.split('"').map(|part| moved(part, by)).collect::<Vec<_>>().join("\""),
        _ => {}
    }
}

fn moved(text: &str, by: TimeDelta) -> String {
    let Ok(time) = text.parse::<DateTime<Utc>>() else { return text.to_owned() };
    // Only the whole seconds change, so that each time keeps its own precision.
    format!("{}{}", &(time + by).to_rfc3339_opts(SecondsFormat::Secs, true)[..19], &text[19..])
}
