//! What a fit verdict goes by: the whole cluster, slimmed.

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
    /// The nodes whose pods have been looked at for `departures`. A verdict can be given for any of these.
    pub examined: HashSet<String>,
    /// The pods that a drain of their node would take off it, by their index in `pods`.
    pub departures: HashMap<usize, Departure>,
    /// By the `namespace/name` of their claims. Empty if no departing pod has a claim.
    pub volumes: HashMap<String, BoundVolume>,
    pub namespaces: HashMap<String, Labels>,
    /// The extended resources that a DeviceClass provides. Nodes need not list these among their allocatable resources.
    pub device_resources: HashSet<String>,
}

pub enum Departure {
    /// Nothing will make it again.
    Final,
    /// It is a placeholder, whose replacement takes room only if there is some to spare.
    Spare,
    Replaced(Box<Replacement>),
}

/// The pod that will be made in a departing pod's place, taken to be just like it.
pub struct Replacement {
    pub pod: PodRef,
    pub placement: Placement,
    pub needs: PodNeeds,
    /// Whether its template has `spec.nodeName`.
    pub names_its_node: bool,
    /// The claims that it mounts again. Those of ephemeral volumes are made anew, wherever it goes.
    pub lasting_claims: Vec<String>,
}

impl Departure {
    /// `None` for a pod that stays.
    pub fn of(pod: &Pod, needs: PodNeeds, action: PodAction) -> Option<Self> {
        let is_replaced = match action {
            PodAction::Stay(_) => return None,
            PodAction::WaitCompleted if pod.is_of_a_job() => false,
            _ if pod.owning_pod().is_some() => false,
            // Only a StatefulSet waits for a pod to be gone. The others have made its replacement already.
            _ if pod.meta.is_deleting() => pod.meta.controller().is_some_and(|owner| owner.kind == "StatefulSet"),
            // A DaemonSet's pod departs only when its DaemonSet is gone, and a surged pod has its replacement.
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

    /// The volumes of `pod` that a CSI driver attaches, each once and with that driver.
    pub(super) fn attachments<'a>(&'a self, pod: &BoundPod) -> HashSet<(&'a str, &'a str)> {
        let volumes = pod.claims.iter().filter_map(|claim| self.volume(pod, claim));
        volumes.filter_map(|volume| Some((volume.name.as_str(), volume.csi_driver.as_deref()?))).collect()
    }
}
