//! Dumps a cluster's objects as they are stored in etcd, with one JSON object on each line, and loads such a dump into
//! another lab.

use anyhow::{Context, Result};
use chrono::{DateTime, SecondsFormat, TimeDelta, Utc};
use serde_json::{Value, json};

use crate::{
    Lab,
    objects::{self, DRAINS, MACHINES, NODES, Object, PODS, POLICIES, RECORDS, ROLLOUTS},
    wait,
};

/// The API path of each recorded collection, paired with the collection's key prefix under `/registry` in etcd.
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

/// Returns whether the object belongs in the dump. Every lab and its install create the Namespaces again, and the API
/// server creates its own Lease in `kube-system`, so those objects are left out. The exception is the Namespace
/// `kube-system` itself, because the NodeDrain for another system's Machine identifies the Machine's cluster by the UID
/// of that Namespace.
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

/// Loads a dump by writing its objects directly to etcd, because the API server would give the objects new UIDs.
///
/// All timestamps are shifted so that the oldest object appears to have been created just now. Without the shift, an
/// object's deletion would predate the creation of its CRD, and decant takes such a deletion for an uninstall.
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
    // The shift puts the later timestamps in the future. Until the clock has caught up with them, a Job would end
    // before it began, and a pod would be ready before the rollout's attempt on its node began.
    wait::until("the last stored time to pass", || Ok((Utc::now() > *last + age).then_some(())))
}

fn move_times(value: &mut Value, by: TimeDelta) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| move_times(item, by)),
        Value::Object(fields) => fields.values_mut().for_each(|field| move_times(field, by)),
        // Some annotations contain JSON, so each string is split at its quotes to find the timestamps inside.
        Value::String(text) => *text = text.split('"').map(|part| moved(part, by)).collect::<Vec<_>>().join("\""),
        _ => {}
    }
}

fn moved(text: &str, by: TimeDelta) -> String {
    let Ok(time) = text.parse::<DateTime<Utc>>() else { return text.to_owned() };
    // Only the part up to the whole seconds is replaced, so that each timestamp keeps its own precision.
    format!("{}{}", &(time + by).to_rfc3339_opts(SecondsFormat::Secs, true)[..19], &text[19..])
}
