//! The input of the fit check, which predicts whether the pods of drained nodes can be scheduled elsewhere.
//!
//! An [`Inventory`] is a compact copy of the cluster's nodes, pods and volumes. A departure is a pod that a drain would
//! remove from its node.

use std::collections::{HashMap, HashSet};

use decant_api::PodRef;
use decant_core::Labels;

use crate::{
    model::{BoundPod, BoundVolume, NodeCapacity, Placement, Pod, PodNeeds},
    pods::{PodAction, surge},
};

#[derive(Default)]
pub struct Inventory {
    pub nodes: Vec<NodeCapacity>,
    pub pods: Vec<BoundPod>,
    /// The nodes whose pods have been examined to fill `departures`. Only the drain of these nodes can be judged.
    pub examined: HashSet<String>,
    /// The pods that a drain of their node would take off it, by their index in `pods`.
    pub departures: HashMap<usize, Departure>,
    /// The bound volumes, by the `namespace/name` of their claims. Empty if no departing pod has a claim.
    pub volumes: HashMap<String, BoundVolume>,
    pub namespaces: HashMap<String, Labels>,
    /// The extended resources that a DeviceClass provides. Nodes need not list these among their allocatable resources.
    pub device_resources: HashSet<String>,
}

/// What follows when a drain removes a pod from its node.
pub enum Departure {
    /// No new pod will be created in the pod's place.
    Final,
    /// The pod has a negative priority (it is a placeholder), so its replacement takes only capacity that no other pod
    /// needs.
    Spare,
    Replaced(Box<Replacement>),
}

/// The pod that will be created in a departing pod's place. It is assumed to have the same spec.
pub struct Replacement {
    pub pod: PodRef,
    pub placement: Placement,
    pub needs: PodNeeds,
    /// Whether the pod's template sets `spec.nodeName`.
    pub names_its_node: bool,
    /// The claims that the replacement mounts again. Claims of ephemeral volumes are left out, because they are created
    /// anew wherever the replacement runs.
    pub lasting_claims: Vec<String>,
}

impl Departure {
    /// Returns `None` for a pod that the drain leaves on its node.
    pub fn of(pod: &Pod, needs: PodNeeds, action: PodAction) -> Option<Self> {
        let is_replaced = match action {
            PodAction::Stay(_) => return None,
            // A Job does not replace a pod that runs to completion.
            PodAction::WaitCompleted if pod.is_of_a_job() => false,
            // A pod that another pod controls is assumed to end with that pod.
            _ if pod.owning_pod().is_some() => false,
            // Only a StatefulSet waits for a terminating pod to disappear. Other controllers have already created the
            // replacement.
            _ if pod.meta.is_deleting() => pod.meta.controller().is_some_and(|owner| owner.kind == "StatefulSet"),
            // A DaemonSet's pod departs only if the DaemonSet no longer exists. A surged pod's replacement was started
            // ahead of the eviction, so it exists already.
            _ => pod.meta.controller().is_some() && pod.daemon_set().is_none() && surge::SurgeOrigin::of(pod).is_none(),
        };
        let (placement, lasting_claims) = (pod.placement(), pod.lasting_claims().collect());
        let replacement = Replacement {
            pod: pod.reference(),
            placement,
            needs,
            names_its_node: pod.names_its_node(),
            lasting_claims,
        };
        Some(match (is_replaced, pod.is_a_placeholder()) {
            (false, _) => Self::Final,
            (true, true) => Self::Spare,
            (true, false) => Self::Replaced(replacement.into()),
        })
    }
}

impl Inventory {
    pub fn volume(&self, pod: &BoundPod, claim: &str) -> Option<&BoundVolume> {
        self.volumes.get(&format!("{}/{claim}", pod.namespace))
    }

    /// Returns the name and the CSI driver of each CSI volume of `pod`.
    pub(super) fn attachments<'a>(&'a self, pod: &BoundPod) -> HashSet<(&'a str, &'a str)> {
        let volumes = pod.claims.iter().filter_map(|claim| self.volume(pod, claim));
        volumes.filter_map(|volume| Some((volume.name.as_str(), volume.csi_driver.as_deref()?))).collect()
    }
}
