//! Turns a live Machine into a manifest that can be applied. `decant adopt --existing` prints such manifests, and
//! `decant undo` recreates a Machine from its manifest.

use decant_api::{Machine, names};
use decant_core::Custom;
use decant_rules::model::kinds;
use decant_runtime::Client;
use kube::api::ObjectMeta;

use super::failure::{Failure, Outcome};

/// Reads the Machine again from the API server, because the copy in a store (a local cache) leaves out some labels and
/// annotations. Fails if the Machine is gone or has been replaced.
pub async fn read_whole(client: &Client, machine: &Machine) -> Outcome<Machine> {
    let whole =
        client.get::<Machine>(&kinds::machines(), machine.name()).await?.filter(|whole| whole.id() == machine.id());
    whole.ok_or_else(|| Failure::NotDone(format!("Machine {} has just gone", machine.name())))
}

/// Returns the Machine's name, labels, annotations and spec. The status and all other metadata, including finalizers
/// and ownerReferences, are left out, as are decant's annotations about a refused status write and about who asked for
/// the removal.
pub fn of(whole: &Machine) -> Machine {
    let mut annotations = whole.metadata.annotations.clone().unwrap_or_default();
    annotations.retain(|key, _| ![names::STATUS_REFUSED, names::USER].contains(&key.as_str()));
    let metadata = ObjectMeta {
        name: whole.metadata.name.clone(),
        labels: whole.metadata.labels.clone(),
        annotations: Some(annotations).filter(|annotations| !annotations.is_empty()),
        ..ObjectMeta::default()
    };
    Machine { metadata, spec: whole.spec.clone(), status: None }
}
