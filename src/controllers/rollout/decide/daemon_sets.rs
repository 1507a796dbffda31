//! Checks that a node's DaemonSet pods are back after the node's work in a NodeRollout. Each DaemonSet that had a ready
//! pod on the node before the work must have one again, unless the DaemonSet is no longer meant to run there. The node
//! stays cordoned until then. The DaemonSets are noted in the rollout's status as short digests.
//!
//! The work is what the rollout does to each drained node, such as an upgrade or a reboot. An `entry` is the record, in
//! the rollout's status, of one attempt (one try on one node). `longest_blip` is how long a problem may last and still
//! count as brief: one minute, or `spec.returnTimeout` if that is shorter.

use std::{collections::BTreeSet, sync::Arc};

use decant_api::RolloutNode;
use decant_core::{Cached, Metadata, text};
use decant_rules::model::{Node, Pod};

use super::{Decider, Read, inputs::known};

/// Returns a digest that takes few bytes of the status, and only has to be unique among the pods of one node.
fn digest(parts: &[&str]) -> String {
    text::digest(parts)[..6].to_owned()
}

/// Returns the digest of the DaemonSet that owns `pod`, if the pod has such an owner and is ready.
fn daemon_set_served_by(pod: &Pod) -> Option<String> {
    Some(digest(&[&pod.meta.namespace, &pod.daemon_set().filter(|_| pod.serves())?.name]))
}

/// Returns a digest that changes each time the pod becomes ready anew. Comparing digests, and not times, means that
/// decant's clock need not agree with the kubelet's.
fn readiness_digest(pod: &Pod) -> String {
    digest(&[pod.meta.uid.as_str(), &pod.ready_since().unwrap_or_default().to_string()])
}

/// Notes in `entry` which DaemonSets have a ready pod among the node's `pods`, before the work begins. If the node is
/// to reboot, this also notes the [`readiness_digest`] of each such pod.
pub(super) fn note_before_work(entry: &mut RolloutNode, pods: &[Arc<Pod>]) {
    // The DaemonSets that an earlier try on this node noted are kept, since its work may have broken their pods.
    let earlier = entry.daemon_sets.split_whitespace().map(str::to_owned);
    let all: BTreeSet<_> = earlier.chain(pods.iter().filter_map(|pod| daemon_set_served_by(pod))).collect();
    entry.daemon_sets = Vec::from_iter(all).join(" ");
    let before_a_reboot = pods.iter().filter(|pod| entry.boot_id.is_some() && daemon_set_served_by(pod).is_some());
    let readiness: BTreeSet<_> = before_a_reboot.map(|pod| readiness_digest(pod)).collect();
    entry.earlier_readiness = Vec::from_iter(readiness).join(" ");
}

impl Decider<'_> {
    /// Returns a message that names the DaemonSets whose pods are not back on the node, or `None` if all are back.
    pub(super) fn missing_daemon_sets(&mut self, entry: &mut RolloutNode, node: &Node) -> Result<Option<String>, Read> {
        let has = |digests: &str, digest: &str| digests.split_whitespace().any(|one| one == digest);
        // After a quick reboot, a kubelet may report its Node before it corrects the status of its pods. A pod whose
        // readiness dates from before the reboot therefore does not count.
        let pods = self.seen.pods.get(&entry.node).into_iter().flatten();
        let believed = pods.filter(|pod| !has(&entry.earlier_readiness, &readiness_digest(pod)));
        let ready: Vec<_> = believed.filter_map(|pod| daemon_set_served_by(pod)).collect();
        let mut missing = Vec::new();
        for set in self.seen.daemon_sets {
            let digest = digest(&[&set.meta.namespace, &set.meta.name]);
            let lacks_its_pod = has(&entry.daemon_sets, &digest) && !ready.contains(&digest) && !set.meta.is_deleting();
            if lacks_its_pod && !self.has_left_the_node(set, entry, node)? {
                missing.push(format!("{}/{}", set.meta.namespace, set.meta.name));
            }
        }
        Ok((!missing.is_empty()).then(|| format!("it has no ready pod of DaemonSet {}", text::list(missing, 3))))
    }

    /// Whether the DaemonSet no longer makes a pod for the node, because the work changed the node's labels or taints,
    /// or because somebody changed the DaemonSet.
    fn has_left_the_node(&mut self, set: &Metadata, entry: &mut RolloutNode, node: &Node) -> Result<bool, Read> {
        let is_its_pod = |pod: &Arc<Pod>| pod.daemon_set().is_some_and(|owner| owner.uid == set.meta.uid);
        // The DaemonSet counts as staying while it has a pod on the node, or while the node's pods are not known.
        if self.seen.pods.get(&entry.node).is_none_or(|pods| pods.iter().any(is_its_pod)) {
            return Ok(false);
        }
        // This has to poll, because a change of the DaemonSet's template does not enqueue the rollout.
        self.check_again_soon(String::new());
        // `known(..)?` ends the decision so that the caller reads the DaemonSet's pod template and decides again. If
        // that read fails (`Err`) or finds no DaemonSet (`Ok(None)`), the node keeps waiting.
        let placement = known(self.facts.placements.get(&set.object_ref()), || Read::Placement(set.object_ref()))?;
        let Ok(Some(placement)) = placement else { return Ok(false) };
        // A node may be tainted while it starts, and a new Node gets some of its labels only from other controllers.
        // Taints, and the labels of a new Node, therefore count only after a wait.
        let has_settled = self.has_passed(*entry.back_since.get_or_insert(self.now_as_stored), self.longest_blip());
        let is_a_new_node = node.meta.created() > entry.started_at;
        Ok((!placement.selects(node) && (has_settled || !is_a_new_node))
            || (placement.is_tainted_off(node) && has_settled))
    }
}
