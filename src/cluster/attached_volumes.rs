//! Finds the volumes that have yet to detach from a drained node. Until a volume has detached, its pod cannot start on
//! another node, so decant waits for the volumes before the node is rebooted or removed.

use std::sync::Arc;

use decant_api::NodeDrain;
use decant_core::Result;
use decant_rules::{
    model::{Attachment, Claim, Node, Pod, Volume, kinds},
    pods::LatePodRule,
};

use super::stores::Cluster;

impl Cluster {
    /// Returns the sorted names of the volumes that have yet to detach, according to the Node's status and its
    /// VolumeAttachments, `attachments`. The volumes of pods that the drain leaves on the node are not included, since
    /// they will never detach.
    pub async fn attached_volumes(
        &self,
        node: &Node,
        drain: Option<&NodeDrain>,
        mut attachments: Vec<Arc<Attachment>>,
    ) -> Result<Vec<String>> {
        // Only the kubelet removes a volume from `volumesInUse`, so that list is ignored on a node that is not Ready,
        // where it might never empty.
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
            // This puts the pod's DaemonSet and namespace into the stores if they are missing, for the snapshot below.
            self.read_context(&pod).await?;
            let late_pod_rule = drain.and_then(|drain| LatePodRule::of(drain, node));
            if self.snapshot(node, std::slice::from_ref(&pod)).must_leave(&pod, late_pod_rule) {
                continue;
            }
            // The pod stays on the node, so its volumes are taken off both lists.
            for claim in pod.claims() {
                let claim = self.client.get::<Claim>(&kinds::claims().within(&pod.meta.namespace), &claim).await?;
                let Some(name) = claim.and_then(|claim| claim.spec.volume_name) else { continue };
                attachments.retain(|attachment| attachment.spec.source.persistent_volume_name.as_ref() != Some(&name));
                if let Some(volume) = self.client.get::<Volume>(&kinds::volumes(), &name).await? {
                    reported.retain(|unique_name| !volume.is_attached_as(unique_name));
                }
            }
        }
        // Most volumes are in both lists. The VolumeAttachments are preferred because they have the name of the
        // PersistentVolume, which people recognise.
        let named = attachments
            .iter()
            .map(|attachment| attachment.spec.source.persistent_volume_name.as_ref().unwrap_or(&attachment.meta.name));
        let mut names: Vec<_> = if attachments.is_empty() { reported } else { named.cloned().collect() };
        names.sort();
        names.dedup();
        Ok(names)
    }
}
