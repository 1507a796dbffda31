//! The result of a decision about a NodeRollout: the new status, and the changes to make in the cluster once that
//! status is stored. A [`Step`] here is one such change. It is not one of the rollout's `prepare`, `work` and `verify`
//! steps, which run as Jobs.
//!
//! The work is what the rollout does to each drained node, such as an upgrade or a reboot.

use std::{collections::HashMap, sync::Arc};

use decant_api::{NodeDrain, OnRelease, RequestResult, RolloutStatus, Time};
use decant_rules::{
    booking::Booking,
    model::{Event, Job, Node, Pod},
};
use serde_json::Value;

use super::inputs::PassedOver;
use crate::controllers::{
    requesters::{conclusion::RequestForNode, request::Request},
    rollout::{jobs::StepJob, marks::NodeResult, protection::Protection},
};

/// The message of a node whose drain needs no explaining.
pub const DRAINING: &str = "draining";

pub struct Decision {
    /// The rollout's new status, which is stored before any step is taken.
    pub status: RolloutStatus,
    pub steps: Vec<Step>,
    /// The Events to record on the rollout once the status is stored.
    pub events: Vec<Event>,
    /// The nodes that could not be drained yet, and gave up their turn so that other nodes could start. The next
    /// decision gets them in its snapshot.
    pub passed_over: HashMap<String, PassedOver>,
    /// When to reconcile again even if no object changes, because a timeout expires or something has to be polled.
    pub next: Option<Time>,
}

/// One change to make in the cluster.
#[derive(strum::IntoStaticStr)]
pub enum Step {
    /// Create this NodeDrain, or update the existing one to match.
    ApplyDrain(Request),
    /// Delete this NodeDrain, and either uncordon its node or leave the cordon in place.
    DeleteDrain(Arc<NodeDrain>, OnRelease),
    /// Create this Job for the named node.
    CreateJob(String, StepJob),
    /// Resume the suspended Job of the named node, which starts the work.
    StartJob(String, Arc<Job>),
    /// Suspend the named node's Job again, because the Job cannot get a pod onto a node. The last field says why.
    RetractJob(String, Arc<Job>, String),
    /// Have the kubelet end the pod of the named node's work, because its container cannot start. The last field says
    /// why. The pod is not deleted, so its final status remains to show whether the container started after all.
    RetractPod(String, Arc<Pod>, String),
    DeleteJob(Arc<Job>),
    /// Set or remove the annotations that ask a worker outside the controller for the work. The patch applies only if
    /// the Node is unchanged since it was read. A worker that starts the work at the same moment therefore either sees
    /// the change or prevents it.
    SetWork(Arc<Node>, Value),
    /// Set the labels and annotations that tell autoscalers and health checks to leave the node alone.
    Protect(Arc<Node>, Protection),
    /// Record in the Node's annotation that the node is done or skipped.
    Record(Arc<Node>, NodeResult),
    /// Record in the history how the rollout's request for a node ended, with this explanation.
    Conclude(Box<RequestForNode>, RequestResult, &'static str),
    /// Remove from the Node the annotations that are null in this JSON object.
    RemoveAnnotations(Arc<Node>, Value),
    /// Add the `MaintenanceInProgress` condition to the Node.
    AddCondition(Arc<Node>),
    RemoveCondition(Arc<Node>),
    /// Tell the node's pods of this booking and set the Node's `MaintenancePlanned` condition, or remove the condition.
    ShowBooking(Arc<Node>, Option<Booking>),
    /// Remove the rollout's retry and skip annotations, which have been handled.
    ClearRequests,
    RemoveFinalizer,
}

impl Step {
    /// Returns the node that cannot advance until this step succeeds, if there is one. An error of the step is shown in
    /// that node's message.
    pub fn node(&self) -> Option<&str> {
        match self {
            Self::ApplyDrain(request) => Some(&request.spec.node_name),
            Self::DeleteDrain(drain, _) => Some(&drain.spec.node_name),
            Self::CreateJob(node, _)
            | Self::StartJob(node, _)
            | Self::RetractJob(node, ..)
            | Self::RetractPod(node, ..) => Some(node),
            Self::SetWork(node, _) | Self::Record(node, _) => Some(node.name()),
            _ => None,
        }
    }
}
