//! Which of a drained node's volumes are still to detach.

use crate::{
    api::NodeDrain,
    model::{Claim, Node, Pod, Volume, index, kinds},
    requesters::machine::stores::MachineStores,
    rules::pods::Cutoff,
    runtime::Result,
};

/// Sorted names. The volumes of pods that stay are left out, since they never will detach.
pub async fn attached(stores: &MachineStores, node: &Node, drain: Option<&NodeDrain>) -> Result<Vec<String>> {
    let mut attachments = stores.attachments.find(index::node(node.name()));
    let mut reported: Vec<_> = node.status.volumes_attached.iter().map(|volume| volume.name.clone()).collect();
    if attachments.is_empty() && reported.is_empty() {
        return Ok(Vec::new());
    }
    for pod in stores.cluster.client.list::<Pod>(kinds::pods_on(node.name())).await? {
        let is_ending = pod.is_finished() || pod.meta.is_deleting();
        if is_ending || pod.claims().next().is_none() {
            continue;
        }
        stores.cluster.read_context(&pod).await?;
        if stores
            .cluster
            .snapshot(node, std::slice::from_ref(&pod))
            .must_go(&pod, drain.and_then(|drain| Cutoff::of(drain, node)))
        {
            continue;
        }
        for claim in pod.claims() {
            let claim =
                stores.cluster.client.get::<Claim>(&kinds::claims().within(&pod.meta.namespace), &claim).await?;
            let Some(name) = claim.and_then(|claim| claim.spec.volume_name) else { continue };
            attachments.retain(|attachment| attachment.spec.source.persistent_volume_name.as_ref() != Some(&name));
            if let Some(volume) = stores.cluster.client.get::<Volume>(&kinds::volumes(), &name).await? {
                reported.retain(|unique_name| !volume.is_attached_as(unique_name));
            }
        }
    }
    // Most volumes are in both lists. An attachment has the name that people know.
    let named = attachments
        .iter()
        .map(|attachment| attachment.spec.source.persistent_volume_name.as_ref().unwrap_or(&attachment.meta.name));
    let mut names: Vec<_> = if attachments.is_empty() { reported } else { named.cloned().collect() };
    names.sort();
    Ok(names)
}
