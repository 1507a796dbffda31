//! Installs what the drain controller needs in a Cluster API workload cluster that has no decant of its own: the
//! namespace for its Leases, and the CRDs of NodeDrain, DrainPolicy and DrainRecord. The drain controller for such a
//! cluster runs in the management cluster.

use std::collections::BTreeSet;

use decant_api::{DrainPolicy, DrainRecord, NodeDrain, names};
use decant_core::{Crd, Metadata, Result};
use decant_rules::model::kinds;
use decant_runtime::{Client, Store};
use kube::CustomResourceExt;
use serde::Deserialize;
use serde_json::{Value, json};
use tracing::info;

/// Creates the namespace and the CRDs if they are missing. An existing CRD is upgraded only if this build's is newer,
/// so that a CRD is never downgraded.
pub async fn apply(client: &Client) -> Result<()> {
    let (namespaces, name) = (Store::<Metadata>::new(client, kinds::namespaces()), names::DEFAULT_NAMESPACE);
    if namespaces.refresh(name).await?.is_none() {
        namespaces.create(name, &json!({"metadata": {"name": name}})).await?;
    }
    let crds = Store::<Metadata>::new(client, Crd::query());
    let wanted = [
        (DrainRecord::crd_name(), json!(DrainRecord::crd())),
        (DrainPolicy::crd_name(), json!(DrainPolicy::crd())),
        (NodeDrain::crd_name(), json!(NodeDrain::crd())),
    ];
    for (name, own) in wanted {
        match client.get_json(&Crd::query(), name).await? {
            None => crds.create(name, &own).await?,
            Some(found) if is_newer(&own, &found) => {
                crds.patch(&Metadata::deserialize(&found)?, json!({"spec": own["spec"]})).await?;
            }
            Some(_) => continue,
        }
        info!(name, "applied a CustomResourceDefinition");
    }
    Ok(())
}

/// Whether the CRD `own` is from a later release than `found`. A later release has every version, field and enum value
/// of an earlier release, and at least one more.
fn is_newer(own: &Value, found: &Value) -> bool {
    let (own, found) = (names_in(own), names_in(found));
    own.is_superset(&found) && own != found
}

/// Returns the path of every field in the CRD's schemas, and `path=value` for every enum value.
fn names_in(crd: &Value) -> BTreeSet<String> {
    fn collect(schema: &Value, path: &str, names: &mut BTreeSet<String>) {
        names.insert(path.to_owned());
        names.extend(
            schema["enum"]
                .as_array()
                .into_iter()
                .flatten()
                .filter_map(Value::as_str)
                .map(|choice| format!("{path}={choice}")),
        );
        for (name, field) in schema["properties"].as_object().into_iter().flatten() {
            collect(field, &format!("{path}.{name}"), names);
        }
        if let Some(items) = schema.get("items") {
            collect(items, path, names);
        }
    }
    let mut names = BTreeSet::new();
    for version in crd["spec"]["versions"].as_array().into_iter().flatten() {
        collect(&version["schema"]["openAPIV3Schema"], version["name"].as_str().unwrap_or_default(), &mut names);
    }
    names
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_schema_that_lacks_something_and_has_nothing_more_is_replaced() {
        let own = json!(NodeDrain::crd());
        for (fields, expected) in [
            (json!({}), false),
            (json!({"rules": null}), true),
            (json!({"target": {"enum": ["Drained"]}}), true),
            (json!({"later": {"type": "string"}}), false),
            (json!({"rules": null, "later": {"type": "string"}}), false),
            (json!({"rules": {"items": {"properties": {"action": {"enum": ["Later"]}}}}}), false),
        ] {
            let mut found = own.clone();
            let spec = found.pointer_mut("/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties").unwrap();
            decant_rules::fixtures::merge(spec, &fields);
            assert_eq!(is_newer(&own, &found), expected, "{fields}");
        }
    }
}
