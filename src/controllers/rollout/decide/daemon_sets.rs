//! The part of a node's proof that its DaemonSets give: each that had a ready pod on the node has one again,
//! unless it is no longer meant to run there.

use std::{collections::BTreeSet, sync::Arc};

use decant_api::RolloutNode;
use decant_core::{Cached, Metadata, text};
use decant_rules::model::{Node, Pod};

use super::{Decider, Read, inputs::known};

/// Tells a thing from the others on its node in few bytes of the status.
fn digest(parts: &[&str]) -> String {
    text::digest(parts)[..6].to_owned()
}

/// The digest of the DaemonSet, if `pod` is a ready one of it.
fn daemon_set_served_by(pod: &Pod) -> Option<String> {
    Some(digest(&[&pod.meta.namespace, &pod.daemon_set().filter(|_| pod.serves())?.name]))
}

/// It changes whenever the pod becomes ready anew. Comparing it needs no clock to agree with the kubelet's.
fn readiness_digest(pod: &Pod) -> String {
    digest(&[pod.meta.uid.as_str(), &pod.ready_since().unwrap_or_default().to_string()])
}

/// Notes in `entry` how the DaemonSets stand among the node's `pods`, before its work has begun.
pub(super) fn note_before_work(entry: &mut RolloutNode, pods: &[Arc<Pod>]) {
    // Those that an earlier attempt broke must come back too.
    let earlier = entry.daemon_sets.split_whitespace().map(str::to_owned);
    let all: BTreeSet<_> = earlier.chain(pods.iter().filter_map(|pod| daemon_set_served_by(pod))).collect();
    entry.daemon_sets = Vec::from_iter(all).join(" ");
    let before_a_reboot = pods.iter().filter(|pod| entry.boot_id.is_some() && daemon_set_served_by(pod).is_some());
    let readiness: BTreeSet<_> = before_a_reboot.map(|pod| readiness_digest(pod)).collect();
    entry.earlier_readiness = Vec::from_iter(readiness).join(" ");
}

impl Decider<'_> {
    pub(super) fn missing_daemon_sets(&mut self, entry: &mut RolloutNode, node: &Node) -> Result<Option<String>, Read> {
        let has = |digests: &str, digest: &str| digests.split_whitespace().any(|one| one == digest);
        // After a quick reboot, a kubelet may report its Node before it corrects what its pods say.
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

    /// Whether the DaemonSet no longer makes a pod for the node, because the work changed the node's labels or taints, or
    /// because somebody changed the DaemonSet.
    fn has_left_the_node(&mut self, set: &Metadata, entry: &mut RolloutNode, node: &Node) -> Result<bool, Read> {
        let is_its_pod = |pod: &Arc<Pod>| pod.daemon_set().is_some_and(|owner| owner.uid == set.meta.uid);
        if self.seen.pods.get(&entry.node).is_none_or(|pods| pods.iter().any(is_its_pod)) {
            return Ok(false);
        }
        // A change of the DaemonSet's template does not enqueue the rollout.
        self.poll(String::new());
        let placement = known(self.facts.placements.get(&set.object_ref()), || Read::Placement(set.object_ref()))?;
        let Ok(Some(placement)) = placement else { return Ok(false) };
        // A node may be tainted while it starts, and a new Node gets some of its labels only from other controllers.
        let has_settled = self.has_passed(*entry.back_since.get_or_insert(self.second), self.longest_blip());
        let is_a_new_node = node.meta.created() > entry.started_at;
        Ok((!placement.selects(node) && (has_settled || !is_a_new_node))
            || (placement.is_tainted_off(node) && has_settled))
    }
}
