//! Which of a drained node's volumes are still to detach.

use crate::{
    api::NodeDrain,
    cluster::{
        Caches, Query, Result,
        objects::{Claim, Node, Pod, Volume, index},
    },
    pods::{Cutoff, Subject},
    policy::Policies,
};

/// Sorted names. The volumes of pods that stay are left out, since they never will detach.
pub async fn attached(caches: &Caches, node: &Node, drain: Option<&NodeDrain>) -> Result<Vec<String>> {
    let mut attachments = caches.attachments.find(index::node(node.name()));
    let mut reported: Vec<_> = node.status.volumes_attached.iter().map(|volume| volume.name.clone()).collect();
    if attachments.is_empty() && reported.is_empty() {
        return Ok(Vec::new());
    }
    let policies = Policies::new(caches);
    for pod in caches.cluster.list::<Pod>(Query::pods_on(node.name())).await? {
        if pod.is_finished() || pod.meta.is_deleting() || pod.claims().next().is_none() {
            continue;
        }
        caches.look_up_context(&pod).await?;
        if Subject::new(pod.clone(), node, caches, &policies).must_go(drain.and_then(|drain| Cutoff::of(drain, node))) {
            continue;
        }
        for claim in pod.claims() {
            let claim = caches.cluster.get::<Claim>(&Query::CLAIMS.within(&pod.meta.namespace), &claim).await?;
            let Some(name) = claim.and_then(|claim| claim.spec.volume_name) else { continue };
            attachments.retain(|attachment| attachment.spec.source.persistent_volume_name.as_ref() != Some(&name));
            if let Some(volume) = caches.cluster.get::<Volume>(&Query::VOLUMES, &name).await? {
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
