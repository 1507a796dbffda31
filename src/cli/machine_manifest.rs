//! A Machine as someone would apply it.

use decant_api::{Machine, names};
use decant_core::Custom;
use decant_rules::model::kinds;
use decant_runtime::Client;
use kube::api::ObjectMeta;

use super::failure::{Failure, Outcome};

/// The same Machine afresh, with the labels and annotations that a store leaves out.
pub async fn read_whole(client: &Client, machine: &Machine) -> Outcome<Machine> {
    let whole =
        client.get::<Machine>(&kinds::machines(), machine.name()).await?.filter(|whole| whole.id() == machine.id());
    whole.ok_or_else(|| Failure::NotDone(format!("Machine {} has just gone", machine.name())))
}

/// Without its status, and without what the API server and decant have added.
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
