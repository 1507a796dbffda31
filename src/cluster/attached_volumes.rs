//! Which of a drained node's volumes are still to detach. Until they have, their pods cannot start on another node.

use std::sync::Arc;

use decant_api::NodeDrain;
use decant_core::Result;
use decant_rules::{
    model::{Attachment, Claim, Node, Pod, Volume, kinds},
    pods::LatePodRule,
};

use super::stores::Cluster;

impl Cluster {
    /// Sorted names, going by the Node's status and by its `attachments`. The volumes of pods that stay are left out, since
    /// they never will detach.
    pub async fn attached_volumes(
        &self,
        node: &Node,
        drain: Option<&NodeDrain>,
        mut attachments: Vec<Arc<Attachment>>,
    ) -> Result<Vec<String>> {
        // Only the kubelet takes a volume off the list of those in use, so an unreachable node's list would never end.
        let in_use = node.status.volumes_in_use.iter().filter(|_| node.is_ready());
        let mut reported: Vec<_> =
            node.status.volumes_attached.iter().map(|volume| &volume.name).chain(in_use).cloned().collect();
        if attachments.is_empty() && reported.is_empty() {
            return Ok(Vec::new());
        }
        for pod in self.client.list::<Pod>(kinds::pods_on(node.name())).await? {
            let is_ending = pod.is_finished() || pod.meta.is_deleting();
            if is_ending || pod.claims().next().is_none() {
                continue;
            }
            self.read_context(&pod).await?;
            let late_pod_rule = drain.and_then(|drain| LatePodRule::of(drain, node));
            if self.snapshot(node, std::slice::from_ref(&pod)).must_go(&pod, late_pod_rule) {
                continue;
            }
            for claim in pod.claims() {
                let claim = self.client.get::<Claim>(&kinds::claims().within(&pod.meta.namespace), &claim).await?;
                let Some(name) = claim.and_then(|claim| claim.spec.volume_name) else { continue };
                attachments.retain(|attachment| attachment.spec.source.persistent_volume_name.as_ref() != Some(&name));
                if let Some(volume) = self.client.get::<Volume>(&kinds::volumes(), &name).await? {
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
        names.dedup();
        Ok(names)
    }
}
