//! The part of a node's proof that its DaemonSets give: each that had a ready pod on the node has one again.

use std::{collections::BTreeSet, sync::Arc};

use super::Decider;
use crate::{api::RolloutNode, model::Pod, text};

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
    pub(super) fn missing_daemon_sets(&self, entry: &RolloutNode) -> Option<String> {
        let has = |digests: &str, digest: &str| digests.split_whitespace().any(|one| one == digest);
        // After a quick reboot, a kubelet may report its Node before it corrects what its pods say.
        let pods = self.seen.pods.get(&entry.node).into_iter().flatten();
        let believed = pods.filter(|pod| !has(&entry.earlier_readiness, &readiness_digest(pod)));
        let ready: Vec<_> = believed.filter_map(|pod| daemon_set_served_by(pod)).collect();
        let missing = self.seen.daemon_sets.iter().map(|set| &set.meta).filter(|set| {
            let digest = digest(&[&set.namespace, &set.name]);
            has(&entry.daemon_sets, &digest) && !ready.contains(&digest) && !set.is_deleting()
        });
        let names = text::list(missing.map(|set| format!("{}/{}", set.namespace, set.name)), 3);
        (!names.is_empty()).then(|| format!("it has no ready pod of DaemonSet {names}"))
    }
}
